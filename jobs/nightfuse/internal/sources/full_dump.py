"""The source of a model whose dump holds all of its lists."""

from collections import Counter
from typing import Literal

import numpy as np

from nightfuse.internal.config.texts import Texts
from nightfuse.internal.engine.jobs.carrying import CarryJob
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.sources.night_texts import TextVersion, read_corpus_keys
from nightfuse.internal.store.list_keys import NO_KEYS, KnownDocuments
from nightfuse.internal.store.lists import CompactionResult, Shortened
from nightfuse.internal.store.records import Record, StoredFile, digest
from nightfuse.internal.store.store import Store


class FullDump(Record):
    """A `ListSource` whose lists all come from the dump.

    Attributes:
        corpus: The night's corpus, if the model is incremental. Its documents are recorded with the lists, so that the
            next night can tell which of them have left.
        known: The file of the `KnownDocuments` so far, if there is one. An index that lags still returns deleted
            documents, which would otherwise come back and be carried on.
    """

    kind: Literal["full"] = "full"
    corpus: TextVersion | None = None
    known: StoredFile | None = None

    @property
    def carried_bytes(self) -> int:
        """The size in memory of the lists that do not come from the dump."""
        return 0

    def compute_lists_id(self, dump_id: str) -> str:
        """Return the id under which the lists are stored. It leaves `known` out, which vacuum may remove."""
        return digest([dump_id, self.corpus.content_digest]) if self.corpus else dump_id

    def build_lists(
        self, engine: Engine, store: Store, folder: str, dump: CompactionResult, texts: Texts
    ) -> CompactionResult:
        """Return the dump's own lists, without any documents that are known to have left the corpus."""
        if not self.corpus:
            return dump
        earlier = KnownDocuments.load(store, self.known) if self.known else KnownDocuments(NO_KEYS, NO_KEYS)
        documents = earlier.after(read_corpus_keys(engine, store, self.corpus, texts))
        lists = _remove_documents(engine, store, folder, dump, documents.gone) if len(documents.gone) else dump
        file = documents.save(store, folder)
        return lists.model_copy(
            update={"documents": file.name, "checksums": lists.checksums | {file.name: file.checksum}}
        )


def _remove_documents(
    engine: Engine, store: Store, folder: str, dump: CompactionResult, gone: np.ndarray
) -> CompactionResult:
    """Write a dump's lists again without the documents that have these sorted keys, and delete the first files."""
    job = CarryJob(store, folder, earlier=dump, fresh=None, gone=gone, newly_gone=gone)
    buckets = job.run(engine, new_ids={})
    store.require_visible_to_driver(bucket.file for bucket in buckets)
    counts = sum((bucket.counts for bucket in buckets), Counter[str]())
    for name in dump.buckets:
        store.delete(name)

    checksums = {name: checksum for name, checksum in dump.checksums.items() if name not in dump.buckets}
    checksums |= {bucket.file.name: str(bucket.file.checksum) for bucket in buckets}
    lists = dump.model_copy(update={"buckets": [bucket.file.name for bucket in buckets], "checksums": checksums})
    removed_hits = counts["removed_hits"]
    if not removed_hits:
        return lists
    dropped = dump.summary.dropped | {"deleted": removed_hits}
    summary_update = {"queries": counts["queries"], "rows_kept": counts["hits"], "dropped": dropped}
    update = {
        "summary": dump.summary.model_copy(update=summary_update),
        "content_digest": job.compute_content_digest(buckets, dump.summary.scores),
        "shortened": Shortened(dump_digest=str(dump.content_digest), removed_hits=removed_hits),
    }
    return lists.model_copy(update=update)
