"""Keep track of the release that a reader or the HTTP server answers from.

A tracker holds one `ServedRelease`, which is one version of a night's rankings. To *refresh* is to read the Delta table
again and swap in the release that it holds now. To *follow* is to do that in a background thread whenever the table has
a new commit. Lookups never wait for a refresh: they use the old release until the new one is ready.

Blocks, which take documents down, must apply even to a reader that never refreshes, so a `BlockWatcher` keeps the block
list up to date separately.
"""

import logging
import os
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Lock, Thread
from typing import TypeVar

from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.internal import files
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.release import catalog
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.serving.local_copy import LocalCopy
from nightfuse.internal.serving.served_release import ServedRelease, ServedState, translate_storage_errors
from nightfuse.internal.serving.unpacked import WarmingRankings
from nightfuse.internal.store.lookup import FileRankings, KnownQueries
from nightfuse.internal.store.other_writers import NightInTable, TableRankings
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_list import BlockList
from nightfuse.internal.takedowns.watcher import BlockWatcher

log = logging.getLogger("nightfuse.reader")
T = TypeVar("T")

# The manual promises that a following reader checks the store twice a second.
_POLL_SECONDS = 0.5
# A new commit is looked for every time. In an object store, where each request costs money, the second request, which
# would show that the whole store has been replaced, is made only this often.
_REMOTE_REPLACEMENT_CHECK_SECONDS = 30


class ReleaseTracker:
    """Holds the release to serve, and replaces it when the table changes. Threads may share it.

    A new tracker has no release until `start` or a later refresh succeeds.

    Args:
        store: The store to read.
        night_or_id: A night, or the id of a release. The default is the live release, that of the newest night.
        corpus: The location of a corpus to read instead of the release's own texts.
        cache: A folder for a local copy of the release. Without one, lookups read the store.

    Attributes:
        last_error: Why the last refresh failed, or None if it succeeded.
    """

    def __init__(
        self, store: Store, *, night_or_id: str | None = None, corpus: str | None = None, cache: str | None = None
    ) -> None:
        self.last_error: str | None = None
        self._store = store
        self._night_or_id = night_or_id
        self._corpus = corpus
        self._copy = LocalCopy(cache, store, night_or_id, corpus) if cache else None
        # We avoid a bound method here, because its reference cycle would delay the end of the `_poll` thread.
        self._block_watcher = BlockWatcher(store, on_change=partial(_save_blocks, self._copy))
        self._release: ServedRelease | None = None
        self._last_commit: _Commit | None = None
        self._replacement_checked_at = time.monotonic()
        self._refresh_lock = Lock()
        self._process_id = os.getpid()
        self._is_following = False

    def start(self) -> None:
        """Load the first release. If the store cannot be read, an intact local copy is used instead.

        Raises:
            NightfuseError: There is no release to serve.
        """
        if self._copy:
            self._release = self._copy.load_last()
        if self._release:
            self._block_watcher.update(self._release.state.blocks)
        try:
            self.refresh()
        except NightfuseError as error:
            if self._release is None:
                raise
            release_id = self._release.manifest.release_id
            log.warning("The refresh failed, so release %s is served from the local copy: %s", release_id, error)

    def get_release(self) -> ServedRelease:
        """Return the release to serve now, with the newest block list.

        Call this once for each request, so that all parts of the answer come from the same release.

        Raises:
            TransientError: Nothing has been loaded yet, or the night has been withdrawn.
            NightfuseError: The process has forked, and the tracker cannot stay up to date in the child.
        """
        if self._is_following:
            # The thread of `follow` does not survive a fork, so the child would serve an old release unnoticed.
            self._require_same_process()
        release = self._release
        if release is None:
            raise TransientError(self.last_error or "The night has been withdrawn.")
        return release.with_block_list(self._block_watcher.current())

    def look_up(self, read: Callable[[ServedRelease], T]) -> T:
        """Read from the release. If an erasure has given it other files since it was opened, read from those."""
        release = self.get_release()
        try:
            return read(release)
        except DamagedError:
            state = release.state
            manifest = self._store.manifest_file(state.manifest.night, state.manifest.name).find_intact()
            if manifest is None or manifest == state.manifest or state.table_version is not None:
                raise
        # An erasure blocks its document first. Without that block, the document would be served with no text.
        self._block_watcher.check_now()
        with self._refresh_lock:
            if self._release and self._release.state.has_same_rows_as(state):
                state = state.model_copy(update={"manifest": manifest})
                self._release = self._open_release(state, FileRankings(self._store, manifest))
        return read(self.get_release())

    def refresh(self) -> bool:
        """Move to the rows that the table holds now, and return whether the answers may have changed.

        Raises:
            NightfuseError: The release cannot be read or is no longer published, or the process has forked.
        """
        self._require_same_process()
        with self._refresh_lock:
            previous_release = self._release
            try:
                self._load_current_release()
            except NightfuseError as error:
                self.last_error = str(error)
                raise
            self.last_error = None
            return self._release is not previous_release

    def follow(self) -> None:
        """Start refreshing in a background thread, which ends when nothing refers to the tracker any more."""
        self._is_following = True
        Thread(target=_poll, args=(weakref.ref(self),), name="nightfuse-follow", daemon=True).start()

    def refresh_if_changed(self) -> None:
        """Refresh if the table has a new commit or the last refresh failed.

        This never raises an error. A failure sets `last_error`, and only the first one in a row is logged.
        """
        previous_error = self.last_error
        try:
            if not previous_error and self._is_table_unchanged():
                # Each block is a commit, so there is no new block either.
                self._block_watcher.mark_checked()
            elif self.refresh():
                manifest = self.get_release().manifest
                log.info("Now serving release %s of %s.", manifest.release_id, manifest.night)
        except Exception as error:  # The thread must survive any error, or it would miss all later changes.
            self.last_error = str(error)
            if previous_error is None:
                log.warning("The reader cannot follow the store, and will keep trying: %s", error)

    def _is_table_unchanged(self) -> bool:
        """Return whether the commit that was loaded last is still the table's newest."""
        commit = self._last_commit
        if commit is None or self._store.has_file(self._store.delta_log(commit.version + 1)):
            return False
        was_checked_recently = time.monotonic() - self._replacement_checked_at < _REMOTE_REPLACEMENT_CHECK_SECONDS
        if files.is_remote(self._store.root) and was_checked_recently:
            return True
        self._replacement_checked_at = time.monotonic()
        return _Commit.read(self._store, commit.version) == commit

    def _require_same_process(self) -> None:
        """Refuse to go on in a forked process, where delta-rs does not work."""
        if os.getpid() != self._process_id:
            raise NightfuseError(
                "This reader was opened before the process forked, so it cannot move to new releases. Open it after "
                "the fork instead, for example in gunicorn's `post_fork` hook or in the application's startup handler."
            )

    @translate_storage_errors
    def _load_current_release(self) -> None:
        """Read the table, and replace the release if its rows have changed."""
        snapshot = Snapshot(self._store)
        last_commit = _Commit.find_last(snapshot)
        # A store without a table may just be unmounted, so it neither lifts blocks nor withdraws a night.
        if snapshot.delta:
            # The blocks come first, so that they apply even if loading the release is slow or fails.
            self._apply_blocks(snapshot)
            if _is_withdrawn(snapshot, self._night_or_id):
                self._release = None
                if self._copy:
                    self._copy.clear()

        manifest = catalog.find_release(snapshot, self._night_or_id)
        # The rows are filtered at each lookup instead of here, because the blocks can change while they are served.
        rankings = NightInTable(snapshot, manifest.night).open_unfiltered_rankings(manifest)
        state = ServedState(
            manifest=manifest,
            published_at=snapshot.published_at(manifest),
            blocks=snapshot.block_list,
            table_version=rankings.table_version,
        )
        if self._release is None or not self._release.state.has_same_rows_as(state):
            self._release = self._open_release(state, rankings)
        self._block_watcher.reset(snapshot.block_list)
        self._last_commit = last_commit

    def _apply_blocks(self, snapshot: Snapshot) -> None:
        """Apply the table's block list to the release that is being served."""
        if self._release and self._release.state.blocks != snapshot.block_list:
            self._block_watcher.update(snapshot.block_list)
            self._release = self._release.with_block_list(snapshot.block_list)
            _save_blocks(self._copy, snapshot.block_list)

    def _open_release(self, state: ServedState, rankings: FileRankings | TableRankings) -> ServedRelease:
        """Prepare a release for lookups, which read the local copy if there is one, and otherwise the store."""
        if self._copy:
            return self._copy.fetch(state, rankings)
        known_queries = KnownQueries(
            self._store, state.manifest, is_changed_by_other_writer=state.table_version is not None
        )
        return ServedRelease(
            state,
            WarmingRankings(rankings) if isinstance(rankings, FileRankings) else rankings,
            known_queries.find_known,
            ReleaseTexts(self._store, state.manifest, self._corpus),
        )


@dataclass(frozen=True)
class _Commit:
    """A commit in the Delta log, with which a tracker can tell that nothing has changed without reading the log.

    Attributes:
        version: The version of the table that the commit made.
        size: The size of the commit's file.
        modified_at: When that file was written, in nanoseconds. Together with the size, this reveals a store that was
            replaced by another with just as many commits.
    """

    version: int
    size: int | None
    modified_at: int | None

    @classmethod
    def read(cls, store: Store, version: int) -> "_Commit":
        file = files.info(store.locate(store.delta_log(version)))
        return cls(version, file.size, file.mtime_ns)

    @classmethod
    def find_last(cls, snapshot: Snapshot) -> "_Commit | None":
        return cls.read(snapshot.store, snapshot.delta.version()) if snapshot.delta else None


def _is_withdrawn(snapshot: Snapshot, night_or_id: str | None) -> bool:
    """Return whether the tracked night, or for the live release every night, was taken out of the table on purpose.

    Raises:
        DamagedError: The night is missing because the Delta log has lost commits.
    """
    if not night_or_id:
        is_missing = not snapshot.files_by_night
    elif catalog.looks_like_night(night_or_id):
        is_missing = parse_night(night_or_id) not in snapshot.files_by_night
    else:
        # A release that is named by its id can be read whether or not the table holds it.
        is_missing = False
    if not is_missing:
        return False
    for night in snapshot.store.nights():
        snapshot.require_no_lost_commit(night)
    # A store without any history has withdrawn nothing. It is a new one, made where the real store is not mounted.
    return snapshot.store.has_history()


def _save_blocks(copy: LocalCopy | None, blocks: BlockList) -> None:
    """Record the blocks in the local copy, so that they still apply after a restart during an outage."""
    if copy:
        try:
            copy.save_blocks(blocks)
        except OSError as error:
            log.warning("The new blocks apply, but cannot be saved in the local copy: %s", error)


def _poll(reference: "weakref.ref[ReleaseTracker]") -> None:
    """Keep a tracker up to date until it is garbage collected."""
    while tracker := reference():
        tracker.refresh_if_changed()
        # Holding the tracker during the sleep would keep it alive for ever.
        del tracker
        time.sleep(_POLL_SECONDS)
