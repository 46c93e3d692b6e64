"""The front page, on stores of many nights."""

import statistics
import timeit
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.night import NIGHT, Shape
from benchmarks.suites import Table
from nightfuse.internal.config.loading import load_config
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.operations.runs import run_night
from nightfuse.internal.report import front, render_page
from nightfuse.internal.report.site import SiteLinks
from nightfuse.internal.stages.resolve_night import RunRequest
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store


def pages(root: Path, _: Shape) -> Table:
    """The front page of a store with 400 nights, against one with 60. Nothing is vacuumed. Medians, taken in turns."""
    configs = {}
    for count in (60, 400):
        bench = Bench(root / f"pages-{count}", Shape(queries=40, hits=20, files=4))
        configs[count] = config = load_config(bench.root / "nightfuse.yaml")
        for night in (date.fromisoformat(NIGHT) - timedelta(days=days) for days in reversed(range(count))):
            for link in (folder.with_name(str(night)) for folder in bench.folders.values()):
                if not link.exists():
                    link.symlink_to(NIGHT)
            run_night(config, RunRequest(night=night, engine="local", no_wait=True), EngineProvider(config.spark, root))

    def page(count: int) -> str:
        config = configs[count]
        return render_page(
            "front",
            site=SiteLinks(None, "", {}, ""),
            **front.build_front_context(Snapshot(open_store(config)), config, None),
        )

    rounds = [[timeit.timeit(partial(page, count), number=1) for count in configs] for _ in range(9)]
    seconds = [statistics.median(times) for times in zip(*rounds, strict=True)]
    yield ["The front page", "Seconds", "Times the first"]
    yield from (
        [f"{count} nights", f"{one:.2f}", f"{one / seconds[0]:.2f}"]
        for count, one in zip(configs, seconds, strict=True)
    )
