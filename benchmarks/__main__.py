"""`python -m benchmarks [SUITE...]` prints Markdown tables."""

from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import pages, serving, suites
from benchmarks.night import Shape

SUITES = {
    suite.__name__: suite
    for suite in (
        suites.night,
        suites.sizes,
        suites.live,
        suites.audit,
        suites.ranx,
        serving.serving,
        serving.texts,
        pages.pages,
        suites.dag,
        suites.shapes,
        suites.memory,
        suites.large,
    )
}

parser = ArgumentParser(description="; ".join(f"{name}: {suite.__doc__}" for name, suite in SUITES.items()))
parser.add_argument(
    "suites",
    nargs="*",
    default=["night", "sizes", "ranx", "live", "serving"],
    metavar="SUITE",
    help="default: %(default)s",
)
parser.add_argument("--queries", type=int, default=100_000, help="the night's size; a multiple of 10,000")
parser.add_argument("--folder", type=Path, help="keep the generated nights here, to use them again")
arguments = parser.parse_args()
if unknown := set(arguments.suites) - SUITES.keys():
    parser.error(f"no such suite: {', '.join(unknown)}")

with TemporaryDirectory(prefix="nightfuse-bench-") as scratch:
    shape = Shape(queries=arguments.queries, files=arguments.queries // 100)
    for name in arguments.suites:
        for number, row in enumerate(SUITES[name]((arguments.folder or Path(scratch)).absolute(), shape)):
            print(f"| {' | '.join(row)} |" + ("" if number else "\n|---" + "|--:" * (len(row) - 1) + "|"), flush=True)
        print()
