"""Keep a reader's copy of the block list up to date, whether or not the reader is ever refreshed.

The block list names the documents that are taken down, and `serving.tracker` asks for it at every lookup. The lookups
themselves trigger the checks. An idle reader therefore sends no requests, and a reader that was frozen or forked needs
no background thread to have survived.
"""

import logging
import os
import time
from collections.abc import Callable
from threading import Event, Thread

from nightfuse.errors import NightfuseError
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_list import BlockList

log = logging.getLogger("nightfuse.reader")

# A lookup that finds the list older than this starts a check in the background, and does not wait for it.
_CHECK_AFTER_SECONDS = 1
# A lookup that finds the list older than this waits for the check. The manual promises 5 seconds.
_WAIT_AFTER_SECONDS = 4
# A store that does not answer holds up lookups for this long after the check began.
_LONGEST_WAIT_SECONDS = 3


class BlockWatcher:
    """The newest block list that a reader knows. Threads may share it.

    Args:
        store: The store to watch.
        on_change: Called in a background thread with each newer list that a check finds.
    """

    def __init__(self, store: Store, on_change: Callable[[BlockList], None]) -> None:
        self._store = store
        self._on_change = on_change
        self._blocks = BlockList()
        self._checked_at = time.monotonic()
        self._check: _Check | None = None
        self._is_failing = False
        self._process_id = os.getpid()

    def current(self) -> BlockList:
        """Return the block list as it was a few seconds ago at most, or the last known one during an outage.

        Raises:
            NightfuseError: The process was forked, and the child cannot reach the store.
        """
        age = time.monotonic() - self._checked_at
        if age > _CHECK_AFTER_SECONDS:
            check = self._check
            if check is None or not check.is_running():
                check = self._check = _Check(self._run_check)
            if age > _WAIT_AFTER_SECONDS:
                check.wait()
        if self._is_failing and os.getpid() != self._process_id:
            raise NightfuseError(
                "This reader was opened before the process forked, and cannot check the store for blocked documents. "
                "Open the reader after the fork."
            )
        return self._blocks

    def update(self, blocks: BlockList) -> None:
        """Take a list that was just read from the store, unless a newer one is known."""
        if blocks.commit_id > self._blocks.commit_id:
            self._blocks = blocks

    def reset(self, blocks: BlockList) -> None:
        """Start again from this list, even if it is older, because the store may have been replaced by another."""
        self._blocks = self._read_if_newer(blocks)
        self.mark_checked()

    def check_now(self) -> None:
        """Read the store's list without waiting for the next check. An outage leaves the last known one in force."""
        self._run_check(Event())

    def mark_checked(self) -> None:
        """Record that the store has no newer list at this moment."""
        self._checked_at = time.monotonic()

    def _read_if_newer(self, known: BlockList) -> BlockList:
        # This reads plain files and not the Delta log, because delta-rs does not work in a forked process.
        committed = [commit_id for commit_id, has_landed in self._store.block_list_commits().items() if has_landed]
        newest = max(committed, default=0)
        return self._store.load_block_list(newest) if newest > known.commit_id else known

    def _run_check(self, done: Event) -> None:
        before = self._blocks
        try:
            self.update(self._read_if_newer(before))
            self._is_failing = False
        except BaseException as error:  # A panic in a Rust library is not an `Exception`.
            if not self._is_failing:
                log.warning("The reader cannot check the store for newly blocked documents: %s", error)
            self._is_failing = True
        self.mark_checked()
        done.set()
        if self._blocks is not before:
            self._on_change(self._blocks)


class _Check:
    """One look at the store, in a thread of its own so that a lookup can stop waiting for it."""

    def __init__(self, run: Callable[[Event], None]) -> None:
        self._deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        self._done = Event()
        self._thread = Thread(target=run, args=(self._done,), name="nightfuse-blocks", daemon=False)
        self._thread.start()

    def is_running(self) -> bool:
        # After a fork the event is never set, but the thread counts as dead.
        return self._thread.is_alive() and not self._done.is_set()

    def wait(self) -> None:
        self._done.wait(self._deadline - time.monotonic())
