"""Bring a release's rows into line with the blocks. Whatever puts rows into the table commits through here.

Blocks are committed to the same log, and a commit lands only on the version that it was decided on. So either a
writer sees a block, or the block sees what the writer committed.
"""

import logging
from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Self
from uuid import uuid4

from nightfuse.errors import NightfuseError
from nightfuse.internal.release import exclusions, rebuild, texts
from nightfuse.internal.store import table, table_files
from nightfuse.internal.store.history import History
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Finished, run_record_file
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_filter import BlockFilter
from nightfuse.internal.takedowns.block_list import BlockList

log = logging.getLogger("nightfuse.block")


class Rewriting(Record):
    """Keeps vacuum away from files that are yet to be committed, as a run's notes do."""


def is_missing_unblocked_hits(release: Manifest, blocks: BlockList) -> bool:
    """Whether `conformed` could bring a document back. Reranking one is left to a run."""
    return blocks.has_unblocked_since(release.filtered_at) or (
        blocks.has_unblocked_since(release.fused_at) and not release.rerank
    )


class BlockAwarePublisher:
    def __init__(self, store: Store, night: date) -> None:
        self._store, self._night, self._note = (
            store,
            night,
            partial(run_record_file, store, night, f"block-{uuid4().hex}"),
        )
        self._has_begun, self._done = False, dict[tuple[str, int], Manifest]()
        self.removed: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_begun:
            self._note(Finished).save(Finished())

    def change(self, decide: Callable[[table.Snapshot], History | None]) -> bool:
        def conforming(snapshot: table.Snapshot) -> History | None:
            history = decide(snapshot)
            history = history and self.apply_blocks(history, snapshot.block_list)
            return None if history == snapshot.history(self._night) else history

        return table.change_night(self._store, self._night, conforming)

    def apply_blocks(self, history: History, blocks: BlockList) -> History:
        if not (blocks.entries and history.current) or history.current_index is None:
            return history
        key = (history.current.manifest, blocks.marker)
        if key not in self._done:
            self._done[key] = self._release(self._store.manifest_file(self._night, key[0]).load(), blocks)
        if self._done[key].name == key[0]:
            return history
        held = exclusions.exclusions_in(self._store, self._night, history)
        return history.with_rebuilt(history.current_index, self._done[key]).with_exclusions(held)

    def _begin(self) -> None:
        self._has_begun = True
        self._note(Rewriting).save(Rewriting())

    def _release(self, release: Manifest, blocks: BlockList) -> Manifest:
        engine, start = rebuild.create_local_engine(0, f"block {self._night}"), release
        if is_missing_unblocked_hits(release, blocks):
            self._begin()
            start = release.without_block_filtering
            if blocks.has_unblocked_since(release.fused_at) and not release.rerank:
                try:
                    fused = rebuild.fuse_again(self._store, start, blocks, blocks.marker)
                    start = texts.add_missing_texts(fused, self._store, engine)
                except NightfuseError as error:  # it must not keep a block from taking effect
                    log.warning("%s still lacks what was unblocked: %s", self._night, error)
        blocked = blocks.build_filter(release.fusion.document)
        if blocked and max(start.fused_at, start.filtered_at) < blocks.marker:
            done = engine.map([partial(self._filtered, start, number, blocked) for number in range(len(start.files))])
            if (files := [file for file, _ in done]) != start.files:
                emptied = start.has_emptied or any(has_emptied for _, has_emptied in done)
                start = start.with_files(
                    files,
                    unfiltered=start.without_block_filtering.files,
                    filtered_at=blocks.marker,
                    has_emptied=emptied,
                )
        if start is release:
            return release
        start = start.with_new_name()
        self._store.manifest_file(self._night, start.name).save(start)
        return start

    def _filtered(self, release: Manifest, number: int, blocked: BlockFilter) -> tuple[DataFile, bool]:
        """The bucket's file, and whether a query has lost all its hits."""
        store, file, schema = self._store, release.files[number], table_files.release_schema(release)
        if not (found := table_files.find_blocked_ids(store, release, file, blocked)):
            return file, False
        self._begin()
        self.removed |= found
        before = list(table_files.read(store, file, schema.names))
        after = list(map(BlockFilter(frozenset(found)).remove_blocked, before))
        had, has = (sum(int((rows["rank"].to_numpy() == 1).sum()) for rows in batches) for batches in (before, after))
        file = table_files.write(store, self._night, release.release_id, number, len(release.files), schema, after)
        return file, has < had


def change_night(store: Store, night: date, decide: Callable[[table.Snapshot], History | None]) -> bool:
    with BlockAwarePublisher(store, night) as conformer:
        return conformer.change(decide)
