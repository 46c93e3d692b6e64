"""The benchmarks' command line: `python -m benchmarks [SUITE...]` prints a Markdown table for each suite."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    Table,
    commands,
    comparisons,
    incremental,
    memory,
    nightly_run,
    pages,
    search,
    serving,
    small_files,
    small_jobs,
)
from benchmarks.night import Shape

SUITES: dict[str, Callable[[Path, Shape], Table]] = {
    "night": comparisons.compare_whole_night,
    "local": comparisons.compare_local_engine,
    "sizes": comparisons.compare_disk_sizes,
    "large": comparisons.compare_large_night,
    "s3": small_files.compare_on_s3,
    "tiny": small_files.compare_tiny_files,
    "ranx": comparisons.compare_with_ranx,
    "audit": nightly_run.time_audit,
    "incremental": incremental.time_incremental_night,
    "dag": nightly_run.time_dag,
    "shapes": nightly_run.time_input_shapes,
    "memory": memory.check_memory_plans,
    "live": small_jobs.time_live_query,
    "export": small_jobs.time_export,
    "retrieve": small_jobs.time_retrieve,
    "commands": commands.time_commands,
    "serving": serving.time_serving,
    "search": search.time_search,
    "texts": serving.time_texts,
    "pages": pages.time_front_page,
}
DEFAULT_SUITES = ["night", "local", "sizes", "s3", "tiny", "ranx", "live", "export", "retrieve", "serving", "search"]

# The number of files grows with the night, so that a file has the same number of rows at every size.
_QUERIES_PER_FILE = 100


def main() -> None:
    """Run the suites that the command line names, one after another."""
    arguments = _parse_arguments()
    shape = Shape(queries=arguments.queries, files=arguments.queries // _QUERIES_PER_FILE)
    with TemporaryDirectory(prefix="nightfuse-bench-") as scratch:
        root = arguments.folder or Path(scratch)
        for name in arguments.suites:
            _print_table(SUITES[name](root.absolute(), shape))


def _parse_arguments() -> Namespace:
    summaries = [f"{name}: {str(suite.__doc__).splitlines()[0]}" for name, suite in SUITES.items()]
    parser = ArgumentParser(description=" ".join(summaries))
    parser.add_argument("suites", nargs="*", default=DEFAULT_SUITES, metavar="SUITE", help="default: %(default)s")
    parser.add_argument("--queries", type=int, default=100_000, help="the night's queries, a multiple of 10,000")
    parser.add_argument("--folder", type=Path, help="keep the generated nights here, to use them again")
    arguments = parser.parse_args()

    unknown = [name for name in arguments.suites if name not in SUITES]
    if unknown:
        parser.error(f"no such suite: {', '.join(unknown)}. Choose from {', '.join(SUITES)}.")
    return arguments


def _print_table(table: Table) -> None:
    """Print each row as soon as it is measured, because a suite can take many minutes."""
    heading = next(table)
    _print_row(heading)
    print("|---" + "|--:" * (len(heading) - 1) + "|", flush=True)
    for row in table:
        _print_row(row)
    print()


def _print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
