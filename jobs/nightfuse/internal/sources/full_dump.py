"""The source of a model whose dump holds all of its lists."""

from typing import Literal

from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store


class FullDump(Record):
    """A `ListSource` whose lists are exactly those of the dump."""

    kind: Literal["full"] = "full"

    def compute_lists_id(self, dump_id: str) -> str:
        """Return the id under which the lists are stored."""
        return dump_id

    def build_lists(self, engine: Engine, store: Store, folder: str, dump: CompactionResult) -> CompactionResult:
        """Return the dump's own lists."""
        return dump
