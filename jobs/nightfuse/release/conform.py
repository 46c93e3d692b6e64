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
from nightfuse.fusion.blocked import Blocked
from nightfuse.release import holds, rebuild, texts
from nightfuse.store import table, table_files
from nightfuse.store.blocks import Blocks
from nightfuse.store.history import History
from nightfuse.store.manifest import DataFile, Manifest
from nightfuse.store.records import Record
from nightfuse.store.runs import Finished, note_of
from nightfuse.store.store import Store

log = logging.getLogger("nightfuse.block")


class Rewriting(Record):
    """Keeps vacuum away from files that are yet to be committed, as a run's notes do."""


def lacks_unblocked(release: Manifest, blocks: Blocks) -> bool:
    """Whether `conformed` could bring a document back. Reranking one is left to a run."""
    return blocks.lifted_since(release.filtered_at) or (blocks.lifted_since(release.fused_at) and not release.rerank)


class Conformer:
    def __init__(self, store: Store, night: date) -> None:
        self._store, self._night, self._note = store, night, partial(note_of, store, night, f"block-{uuid4().hex}")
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
            history = history and self.conformed(history, snapshot.blocks)
            return None if history == snapshot.history(self._night) else history

        return table.change(self._store, self._night, conforming)

    def conformed(self, history: History, blocks: Blocks) -> History:
        if not (blocks.entries and history.current) or history.current_index is None:
            return history
        key = (history.current.manifest, blocks.marker)
        if key not in self._done:
            self._done[key] = self._release(self._store.manifest(self._night, key[0]).load(), blocks)
        if self._done[key].name == key[0]:
            return history
        held = holds.of(self._store, self._night, history)
        return history.rebuilt(history.current_index, self._done[key]).holding(held)

    def _begin(self) -> None:
        self._has_begun = True
        self._note(Rewriting).save(Rewriting())

    def _release(self, release: Manifest, blocks: Blocks) -> Manifest:
        engine, start = rebuild.engine_for(0, f"block {self._night}"), release
        if lacks_unblocked(release, blocks):
            self._begin()
            start = release.as_made
            if blocks.lifted_since(release.fused_at) and not release.rerank:
                try:
                    fused = rebuild.fused_again(self._store, start, blocks, blocks.marker)
                    start = texts.completed(fused, self._store, engine)
                except NightfuseError as error:  # it must not keep a block from taking effect
                    log.warning("%s still lacks what was unblocked: %s", self._night, error)
        blocked = blocks.blocked(release.fusion.document)
        if blocked and max(start.fused_at, start.filtered_at) < blocks.marker:
            done = engine.map([partial(self._filtered, start, number, blocked) for number in range(len(start.files))])
            if (files := [file for file, _ in done]) != start.files:
                emptied = start.has_emptied or any(has_emptied for _, has_emptied in done)
                start = start.having(
                    files, unfiltered=start.as_made.files, filtered_at=blocks.marker, has_emptied=emptied
                )
        if start is release:
            return release
        start = start.renamed()
        self._store.manifest(self._night, start.name).save(start)
        return start

    def _filtered(self, release: Manifest, number: int, blocked: Blocked) -> tuple[DataFile, bool]:
        """The bucket's file, and whether a query has lost all its hits."""
        store, file, schema = self._store, release.files[number], table_files.schema_of(release)
        if not (found := table_files.blocked_in(store, release, file, blocked)):
            return file, False
        self._begin()
        self.removed |= found
        before = list(table_files.read(store, file, schema.names))
        after = list(map(Blocked(frozenset(found)).removed_from, before))
        had, has = (sum(int((rows["rank"].to_numpy() == 1).sum()) for rows in batches) for batches in (before, after))
        file = table_files.write(store, self._night, release.release_id, number, len(release.files), schema, after)
        return file, has < had


def change(store: Store, night: date, decide: Callable[[table.Snapshot], History | None]) -> bool:
    with Conformer(store, night) as conformer:
        return conformer.change(decide)
