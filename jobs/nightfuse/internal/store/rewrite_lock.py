"""Let only one process at a time change the records of releases in place.

Commits need no lock, because they only add files. An erasure, and a vacuum that repacks texts, instead point existing
manifests at new files and delete the old ones. Two of them at once could each delete what the other has just named.

A process writes a claim of its own and then lists all claims. If it sees another, it withdraws. So of two processes, at
least one sees the other. The holder keeps renewing its claim, so that of a killed process soon expires.
"""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from threading import Event, Thread
from uuid import uuid4

from nightfuse.errors import TransientError
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store

log = logging.getLogger("nightfuse.store")

_RENEW_EVERY_SECONDS = 5
_EXPIRES_AFTER = timedelta(seconds=30)
_LONGEST_PAUSE_SECONDS = 2


@contextmanager
def holding_rewrite_lock(store: Store, wait_seconds: float) -> Iterator[None]:
    """Hold the lock for the length of a `with` block.

    Raises:
        TransientError: Another process still held it after `wait_seconds`.
    """
    claim = f"{store.rewrite_claims()}/{uuid4().hex}"
    is_done = Event()
    renewal = Thread(target=_renew, args=(store, claim, is_done), name="nightfuse-lock", daemon=True)
    try:
        _acquire(store, claim, time.monotonic() + wait_seconds)
        renewal.start()
        yield
    finally:
        is_done.set()
        if renewal.is_alive():
            renewal.join()
        store.delete(claim)


def is_rewrite_in_progress(store: Store) -> bool:
    """Return whether some process seems to hold the lock. This writes nothing."""
    claims = store.list_files(store.rewrite_claims())
    return any(info.mtime > now() - _EXPIRES_AFTER for info in claims.values())


def _acquire(store: Store, claim: str, deadline: float) -> None:
    has_waited = False
    while not _try_to_acquire(store, claim):
        store.delete(claim)
        if time.monotonic() >= deadline:
            raise TransientError("Another erasure or vacuum is rewriting the store. Try again when it has finished.")
        if not has_waited:
            log.info("Waiting for another erasure or vacuum. One that was killed is given up after 30 seconds.")
        has_waited = True
        time.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))


def _try_to_acquire(store: Store, claim: str) -> bool:
    store.write(claim, b"")
    claims = store.list_files(store.rewrite_claims())
    # Both times come from the storage, so the clocks of the machines do not matter.
    expired_before = claims.pop(claim).mtime - _EXPIRES_AFTER
    if any(info.mtime > expired_before for info in claims.values()):
        return False
    for name in claims:
        store.delete(name)
    return True


def _renew(store: Store, claim: str, is_done: Event) -> None:
    while not is_done.wait(_RENEW_EVERY_SECONDS):
        with suppress(OSError):  # The next attempt still comes in time.
            store.write(claim, b"")
