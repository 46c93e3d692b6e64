"""The `nightfuse` command. Each module parses, calls and prints; heavy imports wait until a command needs them."""

import os
import signal
import sys
from typing import Annotated, Any

import typer

from nightfuse.cli import (
    airflow,
    blocks,
    check,
    diff,
    doctor,
    explain,
    fuse,
    judge,
    nights,
    options,
    output,
    project,
    quality,
    rag,
    read,
    releases,
    serve,
    status,
    verify,
    warm,
)
from nightfuse.errors import NightfuseError
from nightfuse.version import __version__

app = typer.Typer(
    help="Fuse the nightly top-k dumps of several retrievers into one table.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PANELS: dict[str, list[Any]] = {
    "Start": [project.demo, project.init, doctor.doctor, warm.warm],
    "Publish": [nights.run, nights.backfill, releases.sync],
    "Work on files, without Java": [fuse.fuse, check.check],
    "Read": [read.show, explain.explain, read.export, serve.serve],
    "Measure": [quality.evaluate, quality.tune, judge.judge],
    "From documents to answers": [rag.retrieve, rag.ask],
    "Look after the store": [
        status.status,
        releases.releases,
        diff.diff,
        releases.rollback,
        blocks.block,
        blocks.unblock,
        releases.vacuum,
        verify.verify,
        releases.adopt,
    ],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(airflow.app, name="airflow", rich_help_panel="Publish")


def _version(asked: bool) -> None:
    if asked:
        output.line(f"nightfuse {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    from nightfuse.internal.arrays import keep_freed_memory, prevent_pandas_import

    prevent_pandas_import()
    keep_freed_memory()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what we started is stopped too
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for a terminal without UTF-8
    output.show_logs()
    try:
        app()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (NightfuseError, OSError) as error:
        output.say(f"Error: {options.spelled(error)}")
        sys.exit(1)
