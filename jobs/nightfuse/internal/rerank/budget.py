"""The hard cap on remote requests, kept in the store so that it holds across tasks, retries and runs.

The driver reserves an attempt's requests before it hands out work. A task writes down each lot of requests before it
sends them. Both write first and check afterwards, so of two that race, at least one sees the other.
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

_LOT = 8
_SPARE_PER_TASK = 64  # for waiting out a rate limit, and for finding what a server takes


def _counts(store: Store, folder: str) -> dict[str, int]:
    """A file's name ends in its count, so one listing reads them all."""
    counts: dict[str, int] = {}
    for name in store.listing(folder):
        if "=" in name and not name.rpartition("/")[2].startswith("."):
            writer, _, count = name.rpartition("=")
            counts[writer] = max(counts.get(writer, 0), int(count))
    return counts


@dataclass(frozen=True)
class RequestQuota:
    """One task's part of a reservation."""

    store: Store
    folder: str
    reservation: str
    task: int
    requests: int

    def cancel_reservation(self) -> None:
        """Stop every task of this attempt at its next lot."""
        self.store.delete(f"{self.folder}/reserved/{self.reservation}")


class QuotaTracker:
    def __init__(self, grant: RequestQuota) -> None:
        self._grant, self._lock = grant, Lock()
        self._folder = f"{grant.folder}/spent/{grant.reservation.partition('=')[0]}"
        self._name = f"{grant.task}-{uuid4().hex[:8]}"
        self.requests_sent = self._written = self._granted = 0

    def _write(self, count: int) -> None:
        if count != self._written:
            self._grant.store.write(f"{self._folder}/{self._name}={count}", b"")
            self._grant.store.delete(f"{self._folder}/{self._name}={self._written}")
            self._written = count

    def charge_request(self) -> None:
        with self._lock:
            if self.requests_sent == self._granted:
                self._write(self.requests_sent + _LOT)
                grant = self._grant
                # Spark may have run this task before, or be running it twice.
                prefix = f"{grant.task}-"
                others = sum(
                    n
                    for name, n in _counts(grant.store, self._folder).items()
                    if name.startswith(prefix) and name != self._name
                )
                if grant.store.exists(f"{grant.folder}/reserved/{grant.reservation}"):
                    self._granted = min(self._written, grant.requests - others)
                self._granted = max(self._granted, self.requests_sent)
                if self.requests_sent == self._granted:
                    raise TransientError("the requests reserved for this attempt are used up")
            self.requests_sent += 1

    def close(self) -> None:
        self._write(self.requests_sent)


def _used(store: Store, folder: str) -> int:
    # In this order: a reservation that is gone by now can no longer be spent from.
    reserved, spent = _counts(store, f"{folder}/reserved"), Counter[str]()
    for name, count in _counts(store, f"{folder}/spent").items():
        spent[name.partition("/")[0]] += count
    return sum(reserved.get(attempt, spent[attempt]) for attempt in reserved.keys() | spent.keys())


@contextmanager
def reserve_requests(
    store: Store, budget: str, night: date, needs: list[int], cap: int, advice: str
) -> Iterator[list[RequestQuota]]:
    """A grant for each task, with room for retries if the cap leaves any."""
    folder = store.rerank_budget(budget)
    # What an earlier attempt at this night reserved, but had not spent when it died, is free again.
    for name in store.listing(f"{folder}/reserved"):
        if name.startswith(str(night)):
            store.delete(f"{folder}/reserved/{name}")
    needed, left = sum(needs), max(cap - _used(store, folder), 0)
    if needed > left:
        raise NightfuseError(
            f"The night {night} needs {needed:,} requests, but {left:,} of the {cap:,} in `max_requests` are "
            f"left for {budget}. Nothing was sent. {advice}"
        )
    spare = min(left - needed, 3 * needed + _SPARE_PER_TASK * len(needs))
    shares = [need + spare * need // max(needed, 1) for need in needs]
    reservation = f"{night}-{uuid4().hex[:8]}={sum(shares)}"
    store.write(f"{folder}/reserved/{reservation}", b"")
    try:
        if needed and _used(store, folder) > cap:
            raise TransientError(f"Another run has just reserved the requests that were left for {budget}.")
        yield [RequestQuota(store, folder, reservation, task, share) for task, share in enumerate(shares)]
    finally:
        store.delete(f"{folder}/reserved/{reservation}")
