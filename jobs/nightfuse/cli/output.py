"""Print results, messages and progress.

Results go to standard output, so that they can be piped. Progress, logs, warnings and errors go to standard error.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

from nightfuse.errors import IncompleteError, NightfuseError, Remedy

if TYPE_CHECKING:
    import pyarrow as pa

    from nightfuse.internal.operations.writers import OutputFormat
    from nightfuse.results import QueryDifference

# The pattern leaves out tabs and newlines, which are safe to print.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_SECONDS_BEFORE_BAR = 1
_SECONDS_BETWEEN_REDRAWS = 0.25
_SECONDS_BETWEEN_PROGRESS_LINES = 30


# Results


def _escape_control_characters(text: str) -> str:
    """Spell out control characters, so that an id from a dump cannot send commands to the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def print_line(text: str = "") -> None:
    """Print a line of a command's result."""
    print(_escape_control_characters(text))


def print_json(value: object) -> None:
    """Print a result as JSON. Dataclasses and pydantic models become objects, and sets become sorted lists."""
    print(json.dumps(value, indent=2, default=_to_json_value))


def _to_json_value(value: Any) -> Any:
    """Convert a value that `json` does not know. A date, for example, becomes its text."""
    from pydantic import BaseModel
    from pydantic_core import to_jsonable_python

    from nightfuse.internal.stages.outcomes import RunResult

    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, datetime):
        return to_jsonable_python(value)  # This is the format that times have inside a pydantic model.
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, RunResult):
            del fields["error"]  # The field `detail` already has its message.
        return fields
    if isinstance(value, set | frozenset):
        return sorted(value)
    return str(value)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, showing None as a dash. No cell is cut or wrapped, so that an id can be copied whole."""
    from rich.cells import cell_len

    lines = [list(header)]
    for row in rows:
        lines.append(["-" if cell is None else _escape_control_characters(str(cell)) for cell in row])
    # `cell_len` counts terminal columns, of which a Chinese character takes two.
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        padded = [cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        print("  ".join(padded).rstrip())


def print_query_differences(header: Sequence[str], differences: Sequence[QueryDifference]) -> None:
    """Print a table of queries with two systems' scores for each, or nothing if there are no queries."""
    if differences:
        print_line()
        print_table(header, [[query.query_id, f"{query.ours:.4f}", f"{query.theirs:.4f}"] for query in differences])


def format_number(number: float | None, format_spec: str) -> str | None:
    """Format a number for a table, and leave a missing one as None."""
    return None if number is None else format(number, format_spec)


def write_rows(file: str | None, format: OutputFormat, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write rows to a file, or to standard output if `file` is None. After an error, nothing has been written."""
    from nightfuse.internal.operations import destinations, writers

    with destinations.open_destination(file) as stream, show_progress("Writing"):
        writers.write_rows(stream, format, schema, batches)
    if file:
        print_message(f"Wrote {file}.")


@contextmanager
def print_result_if_incomplete(print_result: Callable[[Any], None]) -> Iterator[None]:
    """Print the result that an `IncompleteError` carries, and then let the error end the command.

    Such an error means that the operation did take effect. For example, a night is published, but PostgreSQL failed
    to load it.
    """
    try:
        yield
    except IncompleteError as error:
        if error.result is not None:
            print_result(error.result)
        raise


# Messages


def print_message(message: str) -> None:
    """Print a line that is not part of the result."""
    print(_escape_control_characters(message), file=sys.stderr)


def print_warning(message: str) -> None:
    """Print a message about something that does not make the command fail."""
    print_message(f"warning: {message}")


def print_error(message: str) -> None:
    """Print a message about something that makes the command fail."""
    print_message(f"Error: {message}")


def format_error(error: Exception, model: str | None = None) -> str:
    """Return an error's message, with the settings that it suggests written as command-line options.

    Args:
        error: Any error.
        model: The model that the error is about, if its dump was named on the command line. Its read options are then
            suggested as `--set` and `--scores`. Otherwise they are written as in the config.

    Example:
        >>> format_error(NightfuseError("Use ", Remedy("order", "score"), "."), model="e5")
        'Use --set e5.order=score.'
    """
    if isinstance(error, NightfuseError):
        return error.format_message(partial(_format_remedy, model=model))
    return str(error)


def _format_remedy(remedy: Remedy, model: str | None) -> str:
    if remedy.value is True:
        return remedy.flag
    if remedy.setting == "engine":
        return f"--engine {remedy.value}, or {remedy} in the config"
    if model is None:
        return str(remedy)
    if remedy.setting == "scores":
        return "--scores " + shlex.quote(f"{model}={remedy.value}")
    return "--set " + shlex.quote(f"{model}.{remedy.setting}={remedy.value or 'VALUE'}")


class _LogPrinter(logging.Handler):
    """Prints a log record after the last part of its logger's name, as in `fuse: ...`."""

    def emit(self, record: logging.LogRecord) -> None:
        source = record.name.rpartition(".")[2]
        level = "warning: " if record.levelno >= logging.WARNING else ""
        print_message(f"{source}: {level}{record.getMessage()}")


def show_logs() -> None:
    """Print nightfuse's log from now on, and no other library's."""
    logger = logging.getLogger("nightfuse")
    logger.handlers = [_LogPrinter()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    # Without any handler, Python prints what libraries log, such as py4j's traceback after Ctrl-C.
    logging.getLogger().addHandler(logging.NullHandler())


@contextmanager
def silence_logger(name: str) -> Iterator[None]:
    """Drop what one logger says inside the `with` block."""
    logging.getLogger(name).disabled = True
    try:
        yield
    finally:
        logging.getLogger(name).disabled = False


# Progress


@contextmanager
def show_progress(activity: str) -> Iterator[Callable[[int, int], None]]:
    """Show that the `with` block is at work.

    A terminal gets a bar once the work has taken a second. A log file or a pipe gets a line every half minute.

    Args:
        activity: What to call the work, such as "Reading".

    Yields:
        A function to call with the number of steps done and the total number of steps. If it is never called, no
        percentage is shown.
    """
    display = _ProgressDisplay(activity)
    thread = Thread(target=display.show_until_finished, daemon=True)
    thread.start()
    try:
        yield display.update
    finally:
        display.finished.set()
        thread.join()


class _ProgressDisplay:
    """Shows the latest progress from a thread of its own, so that reporting progress never slows the work."""

    def __init__(self, activity: str) -> None:
        self.finished = Event()
        self._activity = activity
        # `done` and `total` are replaced as one tuple, so that the thread never sees half of an update.
        self._done_and_total = (0, 0)

    def update(self, done: int, total: int) -> None:
        self._done_and_total = (done, total)

    def show_until_finished(self) -> None:
        if not sys.stderr.isatty():
            self._print_lines()
        elif not self.finished.wait(_SECONDS_BEFORE_BAR):
            self._draw_bar()

    def _print_lines(self) -> None:
        while not self.finished.wait(_SECONDS_BETWEEN_PROGRESS_LINES):
            done, total = self._done_and_total
            print_message(f"{self._activity}: {done / total:.0%}" if total else f"{self._activity} ...")

    def _draw_bar(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TimeElapsedColumn

        columns = (SpinnerColumn(), self._activity, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(self._activity, total=None)
            while not self.finished.wait(_SECONDS_BETWEEN_REDRAWS):
                done, total = self._done_and_total
                # Rich stops the spinner and the clock at 100%, but another stage may follow.
                completed = min(done, total - 0.01) if total else 0
                bar.update(task, completed=completed, total=total or None)
