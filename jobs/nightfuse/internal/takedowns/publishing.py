"""Make a release's rows agree with the block list before they are committed.

A release is one version of a night's rankings, and the block list names the documents that are taken down. The night's
history (`store.history`) says which release the Delta table holds.

Everything that puts rows into the table commits through this module: a run, a rollback, a repair, and a block itself.
The block list is committed to the same Delta log, and a commit lands only on the version that it was decided on. So
either the writer sees a new block, or the block sees what the writer has committed.

A release that `rewriting` has changed keeps its id, and gets a new manifest.
"""

from collections.abc import Callable
from datetime import date
from threading import Lock
from typing import Self
from uuid import uuid4

from nightfuse.internal.release import exclusions
from nightfuse.internal.store import commits
from nightfuse.internal.store.history import History
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Finished, run_record_file
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import rewriting


class Rewriting(Record):
    """A record that looks like a run in progress, so that vacuum leaves the uncommitted, rewritten files alone."""


def change_night(
    store: Store, night: date, decide: Callable[[Snapshot], History | None], newest: Snapshot | None = None
) -> bool:
    """Commit a new history for a night, after making its current release agree with the block list.

    Args:
        store: The store whose table is changed.
        night: The night to change.
        decide: Returns the new history for a snapshot, or None to commit nothing. Each attempt calls it again.
        newest: As in `commits.change_night`.

    Returns:
        Whether a commit was made.
    """
    with BlockAwarePublisher(store, night) as publisher:
        return publisher.change(decide, newest)


class BlockAwarePublisher:
    """Rewrites the releases of one night. Commit inside its `with` block, which protects the new files from vacuum.

    Attributes:
        removed: The ids that it has taken out of rows so far.
        has_changed_rows: Whether it has given a release other files, and not only a new manifest.
    """

    def __init__(self, store: Store, night: date) -> None:
        self._store = store
        self._night = night
        self._run_id = f"block-{uuid4().hex}"
        self._has_begun_writing = False
        self._lock = Lock()
        # A commit may take several attempts, so results are kept by the manifest's name and the block list's version.
        self._rewritten: dict[tuple[str, int], tuple[Manifest, Manifest]] = {}
        self.removed: set[str] = set()
        self.has_changed_rows = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_begun_writing:
            run_record_file(self._store, self._night, self._run_id, Finished).save(Finished())

    def change(self, decide: Callable[[Snapshot], History | None], newest: Snapshot | None = None) -> bool:
        """Commit the history that `decide` returns, as the function `change_night` describes."""

        def decide_with_blocks(snapshot: Snapshot) -> History | None:
            history = decide(snapshot)
            if history:
                history = self.apply_blocks(history, snapshot)
            return None if history == snapshot.effective_history(self._night) else history

        return commits.change_night(self._store, self._night, decide_with_blocks, newest)

    def apply_blocks(self, history: History, snapshot: Snapshot) -> History:
        """Return the history with a current release that agrees with the block list, without committing it."""
        if not (snapshot.block_list.entries and history.current) or history.current_index is None:
            return history
        name = history.current.manifest_name
        release = self.rewrite(snapshot.load_manifest(self._night, name), snapshot)
        if release.name == name:
            return history
        # An exclusion is a rollback's ban on publishing the same release or dump again.
        rollback_exclusions = exclusions.read_exclusions(self._store, self._night, history)
        return history.with_rebuilt(history.current_index, release).with_exclusions(rollback_exclusions)

    def rewrite(self, original: Manifest, snapshot: Snapshot) -> Manifest:
        """Return the same release if it agrees with the block list, and otherwise save and return a new manifest."""
        key = (original.name, snapshot.block_list.commit_id)
        if key in self._rewritten:
            earlier_original, release = self._rewritten[key]
            if earlier_original == original:
                return release
            # An erasure or a vacuum has changed the manifest since the last attempt, whose result names deleted files.
            if release.name != original.name:
                abandoned = self._store.manifest_file(self._night, release.name)
                abandoned.backup.delete()
                abandoned.delete()
        release, removed = rewriting.rewrite_release(snapshot, original, self._begin_writing)
        self.removed |= removed
        if release != original:
            self._begin_writing()
            self.has_changed_rows |= release.files != original.files
            release = release.with_new_name()
            self._store.manifest_file(self._night, release.name).save(release)
        self._rewritten[key] = (original, release)
        return release

    def _begin_writing(self) -> None:
        with self._lock:  # No bucket's thread may go on to write until the record is saved.
            if not self._has_begun_writing:
                run_record_file(self._store, self._night, self._run_id, Rewriting).save(Rewriting())
                self._has_begun_writing = True
