"""Printing. Results go to standard output; progress and messages go to standard error."""

import json
import logging
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event, Thread


def printable(value: object) -> str:
    """Text with its control characters spelled out, so that an id cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(value))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def line(text: str = "") -> None:
    print(printable(text))


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. No cell is cut or wrapped, so an id can be copied as it stands."""
    from rich.cells import cell_len

    cells = [list(columns), *([printable("-" if cell is None else cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = "warning: " if record.levelno >= logging.WARNING else ""
        say(f"{record.name.rpartition('.')[2]}: {warning}{record.getMessage()}")


def show_logs() -> None:
    logger = logging.getLogger("nightfuse")
    logger.handlers, logger.propagate = [_Messages()], False
    logger.setLevel(logging.INFO)
    # Without a handler, what libraries log lands on the terminal, such as py4j's traceback for Ctrl-C.
    logging.getLogger().addHandler(logging.NullHandler())


@contextmanager
def without_logs(name: str) -> Iterator[None]:
    logging.getLogger(name).disabled = True
    try:
        yield
    finally:
        logging.getLogger(name).disabled = False


@contextmanager
def progress(what: str, asked: Callable[[], tuple[int, int]] | None = None) -> Iterator[Callable[[int, int], None]]:
    """Once work has taken a second, show a bar on a terminal; elsewhere, print a line every half minute.

    The steps done and the steps in all are either `asked` for, or told to the function that this gives.
    """
    finished, told = Event(), deque([(0, 0)], maxlen=1)
    poll = asked or (lambda: told[0])

    def bar() -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TimeElapsedColumn

        columns = (SpinnerColumn(), what, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as shown:
            task = shown.add_task(what, total=None)
            while not finished.wait(0.25):
                done, total = poll()
                shown.update(task, completed=min(done, total - 0.01) if total else 0, total=total or None)

    def watch() -> None:
        if sys.stderr.isatty() and not finished.wait(1):
            bar()
        while not finished.wait(30):
            done, total = poll()
            say(f"{what}: {done / total:.0%}" if total else f"{what} ...")

    watcher = Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield lambda done, total: told.append((done, total))
    finally:
        finished.set()
        watcher.join()
