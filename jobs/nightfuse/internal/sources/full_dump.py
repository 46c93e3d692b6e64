"""The source of a model whose dump holds all of its lists."""

from typing import Literal

from nightfuse.internal.config.texts import Texts
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.sources.night_texts import TextVersion, read_corpus_keys
from nightfuse.internal.store.list_keys import NO_KEYS, KnownDocuments
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.records import Record, digest
from nightfuse.internal.store.store import Store


class FullDump(Record):
    """A `ListSource` whose lists are exactly those of the dump.

    Attributes:
        corpus: The night's corpus, if the model is incremental. Its documents are recorded with the lists, so that the
            next night can tell which of them have left.
    """

    kind: Literal["full"] = "full"
    corpus: TextVersion | None = None

    @property
    def carried_bytes(self) -> int:
        """The size in memory of the lists that do not come from the dump."""
        return 0

    def compute_lists_id(self, dump_id: str) -> str:
        """Return the id under which the lists are stored."""
        return digest([dump_id, self.corpus.content_digest]) if self.corpus else dump_id

    def build_lists(
        self, engine: Engine, store: Store, folder: str, dump: CompactionResult, texts: Texts
    ) -> CompactionResult:
        """Return the dump's own lists."""
        if not self.corpus:
            return dump
        file = KnownDocuments(read_corpus_keys(engine, store, self.corpus, texts), NO_KEYS).save(store, folder)
        return dump.model_copy(
            update={"documents": file.name, "checksums": dump.checksums | {file.name: file.checksum}}
        )
