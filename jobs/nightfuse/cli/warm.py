"""`nightfuse warm`."""

from typing import Annotated

from typer import Option

from nightfuse.cli import output


def warm(spark: Annotated[bool, Option(help="Also archive Spark's classes, for local mode.")] = True) -> None:
    """Make later runs on this machine start sooner. Run it once, and after an upgrade."""
    from importlib.util import find_spec

    from nightfuse.internal.engine import warm_up

    warm_up.compile_loops()
    output.line("The loops are compiled.")
    if spark and find_spec("pyspark"):
        output.line(f"Wrote {warm_up.archive_jvm_classes()}")
