"""The suite that checks that a table's front page, which lists its nights, stays fast as the store gains nights."""

import statistics
import timeit
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks import Table
from benchmarks.night import NIGHT, Shape
from benchmarks.project import BenchProject
from nightfuse import Project
from nightfuse.internal.pages.front import render_front_page
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.site import SiteLinks

# Both stores have more nights than one page shows, so that the two pages are equally full.
_NIGHT_COUNTS = (60, 400)
_ROUNDS = 9
# The page reads no rows, so the nights can be tiny.
_TINY_NIGHT = Shape(queries=40, hits=20, files=4)


def time_front_page(root: Path, _shape: Shape) -> Table:
    """Time the front page of a store with 400 nights against one with 60. Nothing is vacuumed."""
    config_paths = {count: _publish_nights(root / f"pages-{count}", count) for count in _NIGHT_COUNTS}

    # The stores take turns, so that a busy moment on the machine slows both.
    timings: dict[int, list[float]] = {count: [] for count in _NIGHT_COUNTS}
    for _round in range(_ROUNDS):
        for count, config_path in config_paths.items():
            timings[count].append(timeit.timeit(partial(_render_front_page, config_path), number=1))

    medians = {count: statistics.median(seconds) for count, seconds in timings.items()}
    baseline = medians[_NIGHT_COUNTS[0]]
    yield ["The front page", "Seconds", "Times the first"]
    for count, seconds in medians.items():
        yield [f"{count} nights", f"{seconds:.2f}", f"{seconds / baseline:.2f}"]


def _publish_nights(folder: Path, night_count: int) -> Path:
    """Create a project that publishes the same dumps on consecutive nights, and return the path of its config."""
    bench_project = BenchProject(folder, _TINY_NIGHT)
    project = Project(bench_project.config_path)
    for days_ago in reversed(range(night_count)):
        night = date.fromisoformat(NIGHT) - timedelta(days=days_ago)
        for dump_folder in bench_project.dump_folders.values():
            link = dump_folder.with_name(str(night))
            if not link.exists():
                link.symlink_to(NIGHT)
        project.run(night, engine="local", no_wait=True)
    return bench_project.config_path


def _render_front_page(config_path: Path) -> str:
    """Render the page from a new project, as each request does."""
    site = SiteLinks(table_name=None, root="", roots_by_table={}, dag_url="")
    return render_front_page(PinnedProject(config_path), site)
