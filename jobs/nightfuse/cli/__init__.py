"""The `nightfuse` command.

A command parses its arguments, calls `Project` or a function in `internal.operations`, and prints the result. The
commands are grouped into modules by the panels of `nightfuse --help`, as `_COMMANDS_BY_PANEL` shows. The modules
`options` and `dump_arguments` parse what several commands share, and `output` does all the printing.

A command's docstring is its help, and is rendered as Markdown. Whatever loads pydantic, Arrow or Delta is imported
inside the function that needs it, so that `--help` and quick commands start fast.
"""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from nightfuse.cli import (
    airflow,
    dump_files,
    measure,
    options,
    output,
    publish,
    rag,
    read,
    start,
    store_changes,
    store_reports,
)
from nightfuse.errors import NightfuseError
from nightfuse.version import __version__

_OBJECTS_BETWEEN_COLLECTIONS = 50_000

_COMMANDS_BY_PANEL: dict[str, list[Callable[..., None]]] = {
    "Start": [start.demo, start.init, start.doctor, start.warm],
    "Publish": [publish.run, publish.backfill, publish.sync],
    "Work on files, without Java": [dump_files.fuse, dump_files.check],
    "Read": [read.show, read.explain, read.export, read.serve, read.misses],
    "Measure": [measure.evaluate, measure.tune, measure.judge],
    "From documents to answers": [rag.retrieve, rag.ask],
    "Look after the store": [
        store_reports.status,
        store_reports.releases,
        store_reports.diff,
        store_changes.rollback,
        store_changes.block,
        store_changes.unblock,
        store_changes.erase,
        store_changes.vacuum,
        store_changes.verify,
        store_changes.adopt,
    ],
}


def _hide_flag_types(parameters: list[Any]) -> list[Any]:
    """Stop Typer from showing a flag as `--dry-run <bool>`, which reads as if the flag took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


# `get_params` is the only place that also sees the `--help` flag, which Typer adds by itself.
class _Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_flag_types(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, options.complete_skip_audit(args))


class _Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _hide_flag_types(super().get_params(ctx))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        output.print_line(f"nightfuse {__version__}")
        raise typer.Exit


def _prepare_process(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Tune the process before any command. The library must not do this to a program that imports it."""
    from nightfuse.internal.arrays import keep_freed_memory, prevent_pandas_import

    prevent_pandas_import()
    keep_freed_memory()


def _build_app() -> typer.Typer:
    root = typer.Typer(
        cls=_Group,
        callback=_prepare_process,
        help="Fuse the nightly top-k dumps of several retrievers into one table of rankings.\n\n"
        "To see it work, try `nightfuse demo`. To learn about a command, add `--help` to it.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
    )
    for panel, commands in _COMMANDS_BY_PANEL.items():
        for command in commands:
            root.command(cls=_Command, rich_help_panel=panel)(command)

    airflow_group = typer.Typer(cls=_Group, help=airflow.GROUP_HELP, no_args_is_help=True)
    for command in (airflow.up, airflow.install, airflow.uninstall):
        airflow_group.command(cls=_Command)(command)
    root.add_typer(airflow_group, name="airflow", rich_help_panel="Publish")
    return root


app = _build_app()


def main() -> None:
    """Run the command line. An error that the user can act on becomes a message and the exit code 1."""
    # SIGTERM is handled like Ctrl-C, so that any Spark or Airflow that the command started is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # An id that the terminal's encoding cannot show is escaped, and does not end the command.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    output.show_logs()
    # Imports create many objects and little garbage. By default, Python would search them after every 700 new ones.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Python would also search them all several times as it exits.
    atexit.register(gc.freeze)
    try:
        app()
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would fail again when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (NightfuseError, OSError) as error:
        output.print_error(output.format_error(error))
        sys.exit(1)
