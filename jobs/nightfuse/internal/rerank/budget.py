"""Enforces `max_requests`, the hard cap on requests to a remote model, across tasks, retries and runs.

The `rerank` stage and `nightfuse judge` use it. A *budget* is the name of what one cap covers, such as a night or a
backfill. Before the driver hands out work, it *reserves* the requests for that attempt and gives each task a *quota*. A
task records its requests a few at a time, before it sends them, so even a task that is killed has never sent more than
it recorded.

The counts are empty files in the budget's folder in the store. A file's name ends in its count, so that one listing
reads them all:

    reserved/2026-12-30-1a2b3c4d=400            An attempt at this night may send 400 requests.
    spent/2026-12-30-1a2b3c4d/0-5e6f7a8b=24     Task 0 of that attempt has sent at most 24.

An attempt counts against the cap with its whole reservation while it runs, and afterwards with what it spent. There is
no lock. Drivers and tasks write their count first and read the others' afterwards, so if two of them race, at least one
sees the other.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from threading import Lock
from uuid import uuid4

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.store.store import Store

# A task records this many requests at a time, which saves a write to the store for each request.
_REQUESTS_PER_CLAIM = 8
# If the cap allows it, a reservation has room to retry each request this often.
_RETRIES_PER_REQUEST = 3
# It also has room for each task to wait out a rate limit, and to find out which parameters the server accepts.
_SPARE_REQUESTS_PER_TASK = 64


@dataclass(frozen=True)
class RequestQuota:
    """One task's part of a reservation. The driver sends it to the task, which spends it through a `QuotaTracker`.

    Attributes:
        store: The store that holds the counts.
        folder: The budget's folder in the store.
        attempt: The id of the attempt that made the reservation.
        reservation_file: The reservation's file in the store. The quota is valid only while this file exists.
        task: The task's number within the attempt.
        requests: The most requests that the task may send, including retries.
    """

    store: Store
    folder: str
    attempt: str
    reservation_file: str
    task: int
    requests: int

    def cancel_reservation(self) -> None:
        """Stop every task of this attempt, as soon as it has sent the few requests that it has already recorded."""
        self.store.delete(self.reservation_file)


class QuotaTracker:
    """Counts one task's requests against its quota. Several threads may share it.

    Args:
        quota: The task's quota.

    Attributes:
        requests_sent: How many requests have been charged so far.
    """

    def __init__(self, quota: RequestQuota) -> None:
        self.requests_sent = 0
        self._quota = quota
        self._lock = Lock()
        self._spent_folder = f"{quota.folder}/spent/{quota.attempt}"
        # Spark may run a task again, or twice at the same time, so each execution has a counter of its own.
        self._counter_name = f"{quota.task}-{uuid4().hex[:8]}"
        self._requests_recorded = 0
        self._requests_allowed = 0

    def charge_request(self) -> None:
        """Count one request that is about to be sent.

        Raises:
            TransientError: The quota is used up or the reservation was cancelled, so the request must not be sent.
        """
        with self._lock:
            if self.requests_sent >= self._requests_allowed:
                self._claim_more_requests()
            if self.requests_sent >= self._requests_allowed:
                raise TransientError("the requests reserved for this attempt are used up")
            self.requests_sent += 1

    def close(self) -> None:
        """Record the exact number of requests, which returns the rest of the last claim to the budget."""
        self._record_count(self.requests_sent)

    def _claim_more_requests(self) -> None:
        """Record a few more requests in the store, and then allow as many of them as the quota still has room for."""
        self._record_count(self.requests_sent + _REQUESTS_PER_CLAIM)
        quota = self._quota
        spent_by_other_executions = sum(
            count
            for name, count in _read_counts(quota.store, self._spent_folder).items()
            if name.startswith(f"{quota.task}-") and name != self._counter_name
        )
        if quota.store.exists(quota.reservation_file):
            self._requests_allowed = min(self._requests_recorded, quota.requests - spent_by_other_executions)

    def _record_count(self, count: int) -> None:
        if count == self._requests_recorded:
            return
        # The new file is written before the old one is deleted, so that a reader never finds the counter missing.
        counter = f"{self._spent_folder}/{self._counter_name}"
        self._quota.store.write(f"{counter}={count}", b"")
        self._quota.store.delete(f"{counter}={self._requests_recorded}")
        self._requests_recorded = count


@contextmanager
def reserve_requests(
    store: Store, budget: str, night: date, requests_per_task: list[int], cap: int, advice: str
) -> Iterator[list[RequestQuota]]:
    """Reserve the requests for one attempt at a night, and on leaving release those that were not sent.

    Args:
        store: The store that holds the counts.
        budget: The name of the budget. All attempts under one name share the cap.
        night: The night that the requests are for.
        requests_per_task: How many requests each task will send if none fails.
        cap: The value of `max_requests`.
        advice: A sentence for the error message, which tells the user what to do if the cap is too low.

    Yields:
        A quota for each task, with room for retries if the cap leaves any.

    Raises:
        NightfuseError: The tasks need more requests than are left.
        TransientError: Another run reserved the remaining requests at the same time.
    """
    folder = store.rerank_budget(budget)
    _release_earlier_reservations(store, folder, night)
    needed = sum(requests_per_task)
    available = max(cap - _count_used_requests(store, folder), 0)
    if needed > available:
        raise NightfuseError(
            f"The night {night} needs {needed:,} requests, but only {available:,} of the {cap:,} in `max_requests` are "
            f"left for the budget {budget}. Nothing was sent. {advice}"
        )

    wanted_spare = _RETRIES_PER_REQUEST * needed + _SPARE_REQUESTS_PER_TASK * len(requests_per_task)
    spare = min(available - needed, wanted_spare)
    # The spare requests are shared out in proportion to each task's need.
    shares = [need + spare * need // max(needed, 1) for need in requests_per_task]
    attempt = f"{night}-{uuid4().hex[:8]}"
    reservation_file = f"{folder}/reserved/{attempt}={sum(shares)}"
    store.write(reservation_file, b"")
    try:
        # Counting again after the write finds any run that reserved at the same time.
        if needed and _count_used_requests(store, folder) > cap:
            raise TransientError(f"Another run has just reserved the requests that were left for the budget {budget}.")
        yield [RequestQuota(store, folder, attempt, reservation_file, task, share) for task, share in enumerate(shares)]
    finally:
        store.delete(reservation_file)


def _release_earlier_reservations(store: Store, folder: str, night: date) -> None:
    """Free the requests that an earlier attempt at this night had reserved, but not spent, when it died."""
    for name in store.listing(f"{folder}/reserved"):
        if name.startswith(str(night)):
            store.delete(f"{folder}/reserved/{name}")


def _count_used_requests(store: Store, folder: str) -> int:
    """Return the requests that running attempts have reserved, plus those that finished attempts have spent."""
    # The reservations must be read first. If one is gone by then, its attempt can claim nothing more, so the spending
    # that is read afterwards is complete.
    reserved = _read_counts(store, f"{folder}/reserved")
    spent = Counter[str]()
    for name, count in _read_counts(store, f"{folder}/spent").items():
        attempt = name.partition("/")[0]
        spent[attempt] += count
    spent_by_finished_attempts = sum(count for attempt, count in spent.items() if attempt not in reserved)
    return sum(reserved.values()) + spent_by_finished_attempts


def _read_counts(store: Store, folder: str) -> dict[str, int]:
    """Return the count in each file name of the form `name=count` under a folder, ignoring hidden files."""
    counts: dict[str, int] = {}
    for path in store.listing(folder):
        is_hidden = path.rpartition("/")[2].startswith(".")
        if "=" in path and not is_hidden:
            name, _, count = path.rpartition("=")
            # A counter has two files while it is being updated, and the higher count is the safe one.
            counts[name] = max(counts.get(name, 0), int(count))
    return counts
