"""Call a retriever or a reranker in a thread, and stop waiting for it at a deadline.

Python cannot stop a thread. So every call gets a thread of its own, and never waits in a pool behind calls that hang.
To bound the number of threads, a function is not called again while too many of its earlier calls are overdue.
"""

import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")

MAX_OVERDUE_CALLS = 32
LATE = "was late"


class LeftOutError(Exception):
    """A retriever or a reranker gave no usable answer. The message says why, and is safe to show and to log."""


def run_in_thread(function: Callable[[], T]) -> Future[T]:
    """Start a function in a new thread, which has the caller's context variables and does not delay the exit."""
    future = Future[T]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:  # Otherwise `sys.exit` in a user's function would leave the caller waiting.
            future.set_exception(error)

    Thread(target=copy_context().run, args=(run,), name="nightfuse-search", daemon=True).start()
    return future


def compute_seconds_left(deadline: float | None) -> float | None:
    """Return the time until a value of `time.monotonic()`, or None if there is no deadline."""
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def describe_failure(error: BaseException) -> str:
    """Say why a call failed. A foreign exception's text is left out, because it may hold a key or the question."""
    if isinstance(error, LeftOutError):
        return str(error)
    return f"raised {type(error).__name__}"


def describe_origin(error: BaseException) -> str:
    """Return a phrase for the log that names the line which raised a foreign exception."""
    if isinstance(error, LeftOutError):
        return ""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f" at {frame.filename}, line {frame.lineno}"


class Calls:
    """Starts calls under the names of their functions, and remembers those that are overdue. Threads may share it."""

    def __init__(self) -> None:
        self._overdue = defaultdict[str, set[Future[Any]]](set)

    def start(self, name: str, function: Callable[[], T]) -> Future[T]:
        """Start a call, or return one that has failed if the function is still busy with too many overdue ones."""
        if len(self._overdue[name]) < MAX_OVERDUE_CALLS:
            return run_in_thread(function)
        refused = Future[T]()
        refused.set_exception(LeftOutError(f"was not called, because {MAX_OVERDUE_CALLS} late calls have not ended"))
        return refused

    def finish(self, name: str, call: Future[T], deadline: float | None) -> T:
        """Wait for a call and return its result, or raise its error.

        Raises:
            LeftOutError: The deadline has passed.
        """
        wait([call], compute_seconds_left(deadline))
        if not call.done():
            self._overdue[name].add(call)
            call.add_done_callback(self._overdue[name].discard)
            raise LeftOutError(LATE)
        return call.result()
