"""Make a release's rows agree with the block list before they are committed.

A release is one version of a night's rankings, and the block list names the documents that are taken down. The night's
history (`store.history`) says which release the Delta table holds.

Everything that puts rows into the table commits through this module: a run, a rollback, a repair, and a block itself.
The block list is committed to the same Delta log, and a commit lands only on the version that it was decided on. So
either the writer sees a new block, or the block sees what the writer has committed.

A rewritten release keeps its id and gets a new manifest. That manifest also names the files as they were fused, so
that lifting a block can bring the hits back.
"""

import logging
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Self
from uuid import uuid4

import pyarrow as pa

from nightfuse.errors import NightfuseError
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.release import exclusions, rebuild, texts
from nightfuse.internal.store import commits, table_files
from nightfuse.internal.store.history import History
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Finished, run_record_file
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import checks
from nightfuse.internal.takedowns.block_filter import BlockFilter
from nightfuse.internal.takedowns.block_list import BlockList

log = logging.getLogger("nightfuse.block")


class Rewriting(Record):
    """A record that looks like a run in progress, so that vacuum leaves the uncommitted, rewritten files alone."""


def change_night(store: Store, night: date, decide: Callable[[Snapshot], History | None]) -> bool:
    """Commit a new history for a night, after making its current release agree with the block list.

    Args:
        store: The store whose table is changed.
        night: The night to change.
        decide: Returns the new history for a snapshot, or None to commit nothing. Each attempt calls it again.

    Returns:
        Whether a commit was made.
    """
    with BlockAwarePublisher(store, night) as publisher:
        return publisher.change(decide)


class BlockAwarePublisher:
    """Rewrites the releases of one night. Commit inside its `with` block, which protects the new files from vacuum.

    Attributes:
        removed: The ids that it has taken out of rows so far.
    """

    def __init__(self, store: Store, night: date) -> None:
        self._store = store
        self._night = night
        self._run_id = f"block-{uuid4().hex}"
        self._has_begun_writing = False
        # A commit may take several attempts, so results are kept by the manifest's name and the block list's version.
        self._rewritten: dict[tuple[str, int], Manifest] = {}
        self.removed: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_begun_writing:
            run_record_file(self._store, self._night, self._run_id, Finished).save(Finished())

    def change(self, decide: Callable[[Snapshot], History | None]) -> bool:
        """Commit the history that `decide` returns, as the function `change_night` describes."""

        def decide_with_blocks(snapshot: Snapshot) -> History | None:
            history = decide(snapshot)
            if history:
                history = self.apply_blocks(history, snapshot.block_list)
            return None if history == snapshot.effective_history(self._night) else history

        return commits.change_night(self._store, self._night, decide_with_blocks)

    def apply_blocks(self, history: History, block_list: BlockList) -> History:
        """Return the history with a current release that agrees with the block list, without committing it."""
        if not (block_list.entries and history.current) or history.current_index is None:
            return history
        name = history.current.manifest_name
        key = (name, block_list.commit_id)
        if key not in self._rewritten:
            self._rewritten[key] = self._rewrite(self._store.manifest_file(self._night, name).load(), block_list)
        release = self._rewritten[key]
        if release.name == name:
            return history
        # An exclusion is a rollback's ban on publishing the same release or dump again.
        rollback_exclusions = exclusions.read_exclusions(self._store, self._night, history)
        return history.with_rebuilt(history.current_index, release).with_exclusions(rollback_exclusions)

    def _begin_writing(self) -> None:
        self._has_begun_writing = True
        run_record_file(self._store, self._night, self._run_id, Rewriting).save(Rewriting())

    def _rewrite(self, original: Manifest, block_list: BlockList) -> Manifest:
        """Return the same release if it agrees with the block list, and otherwise save and return a new manifest."""
        engine = rebuild.create_local_engine(decoded_bytes=0, job=f"block {self._night}")
        release = original
        if checks.can_restore_unblocked_hits(release, block_list):
            release = self._restore_unblocked(release, block_list, engine)
        release = self._remove_blocked(release, block_list, engine)
        if release is original:
            return original
        release = release.with_new_name()
        self._store.manifest_file(self._night, release.name).save(release)
        return release

    def _restore_unblocked(self, release: Manifest, block_list: BlockList, engine: Engine) -> Manifest:
        """Go back to the release's files as they were fused, and fuse it again if those miss an unblocked document."""
        self._begin_writing()
        release = release.without_block_filtering
        if block_list.has_unblocked_since(release.fusion_block_commit_id) and not release.rerank:
            try:
                fused = rebuild.fuse_again(self._store, release, block_list.filter_for(release), block_list.commit_id)
                return texts.add_missing_texts(fused, self._store, engine)
            except NightfuseError as error:  # This failure must not keep a block from taking effect.
                log.warning("%s is still missing the unblocked documents: %s", self._night, error)
        return release

    def _remove_blocked(self, release: Manifest, block_list: BlockList, engine: Engine) -> Manifest:
        """Return the release with new files in place of those that hold a blocked document."""
        blocked = block_list.filter_for(release)
        # All three values are commit ids of the block list. A release that has seen this version needs no filtering.
        if not blocked or max(release.fusion_block_commit_id, release.filter_block_commit_id) >= block_list.commit_id:
            return release
        tasks = [partial(self._filter_bucket, release, bucket, blocked) for bucket in range(len(release.files))]
        results = engine.map(tasks)
        files = [file for file, _ in results]
        if files == release.files:
            return release
        return release.with_files(
            files,
            unfiltered=release.without_block_filtering.files,
            filter_block_commit_id=block_list.commit_id,
            has_emptied=release.has_emptied or any(has_emptied for _, has_emptied in results),
        )

    def _filter_bucket(self, release: Manifest, bucket: int, blocked: BlockFilter) -> tuple[DataFile, bool]:
        """Return `release.files[bucket]` without blocked documents, and whether a query has lost all its hits."""
        file = release.files[bucket]
        blocked_ids = checks.find_blocked_in_file(self._store, release, file, blocked)
        if not blocked_ids:
            return file, False
        self._begin_writing()
        self.removed |= blocked_ids
        schema = table_files.release_schema(release)
        before = list(table_files.read(self._store, file, schema.names))
        after = list(map(blocked.remove_blocked, before))
        file = table_files.write(
            self._store, self._night, release.release_id, bucket, len(release.files), schema, after
        )
        return file, _count_rankings(after) < _count_rankings(before)


def _count_rankings(batches: list[pa.RecordBatch]) -> int:
    return sum(int((rows["rank"].to_numpy() == 1).sum()) for rows in batches)
