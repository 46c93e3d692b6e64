"""Decide where a request's work runs, so that no request stalls the others.

The event loop only receives bodies. Parsing and answering happen in threads, and each kind of slow work has its own
limit on them, so that lookups always find a free thread.
"""

import sys
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

T = TypeVar("T")

# Four lists of 100 hits with scores take about a third of this, and a few milliseconds to parse.
_LARGE_BODY_BYTES = 64 << 10
_MAX_LIVE_SEARCHES = 64
_SWITCH_INTERVAL_SECONDS = 0.0005


class Workers:
    """The limits on the threads of one application."""

    def __init__(self) -> None:
        # Python runs one thread at a time, so several large requests at once would only leave less for the small ones.
        self._large_bodies = CapacityLimiter(1)
        self._live_searches = CapacityLimiter(_MAX_LIVE_SEARCHES)

    async def compute(self, body: bytes, function: Callable[[], T]) -> T:
        """Run a function whose work grows with the size of a request's body."""
        limiter = self._large_bodies if len(body) > _LARGE_BODY_BYTES else None
        return await to_thread.run_sync(function, limiter=limiter)

    async def search_live(self, body: bytes, function: Callable[[], T]) -> T:
        """Run a function that mostly waits for retrievers and a reranker, unless the request's body is large."""
        limiter = self._large_bodies if len(body) > _LARGE_BODY_BYTES else self._live_searches
        return await to_thread.run_sync(function, limiter=limiter)


def shorten_thread_turns() -> None:
    """Have Python switch threads sooner. By default a busy thread delays each step of the event loop by 5 ms."""
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
