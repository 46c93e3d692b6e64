"""The job that stores the texts of a release's hits, so that readers can serve passages without the corpus.

`release.texts` runs it at the end of the `fuse` stage, when the release is still a `Draft` that awaits its audit.

The stored texts are divided into shards by a hash of the document id. The job is a single shuffle, with one receiving
task for each shard. Some tasks send packets (`protocol.Packet`) with the ids of the hits, and others send the corpus.
Each shard then keeps the texts that it has an id for, so no process has to hold the whole corpus.

A shard consists of an index and of packs, which are files of texts that never change. A new shard points into the packs
of earlier releases wherever it can, so an unchanged document is stored once.
"""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError
from nightfuse.internal.arrays import compute_offsets, stable_argsort
from nightfuse.internal.config.texts import CorpusFiles, TextFiles
from nightfuse.internal.dumps.compaction import task_planning
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.engine.protocol import TEXTS_SCHEMA, Engine, Packet, pickle_aligned
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store import table_files
from nightfuse.internal.store.manifest import DataFile, Draft, StoredCorpus, TextShard
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts import stored_texts, text_files

# A task holds one shard in memory, so there is at least one shard for this many bytes of the corpus's files.
_SHARD_BYTES = 16 << 20
# A reading task reads about `_SHARDS_PER_READING_TASK * _SHARD_BYTES` of the corpus.
_SHARDS_PER_READING_TASK = 2
_TEXTS_PER_BATCH = 20_000
# An entry is a text with its metadata (see `stored_texts`).
_ENTRIES_SCHEMA = pa.schema({"key": pa.string(), "entry": pa.binary()})

# A packet holds ids of hits, texts of the corpus, or the message of an error that occurred while reading the corpus.
_HITS_TAG = 0
_CORPUS_TAG = 1
_ERROR_TAG = 2


@dataclass(frozen=True)
class _ShardResult:
    """A shard that has been written, with the numbers of its hits' documents that have a text and that have none."""

    shard: TextShard
    text_count: int
    missing_count: int
    first_missing_id: str | None
    unchanged_ids: list[str]


class StoredTexts(NamedTuple):
    """The result of the job.

    Attributes:
        corpus: The record of the stored texts, which also counts the documents that have no text.
        unchanged_ids: Those of the job's `watched` documents that the corpus has with the same text.
    """

    corpus: StoredCorpus
    unchanged_ids: list[str]


@dataclass(frozen=True)
class StoreTextsJob:
    """The job that stores one release's texts.

    Attributes:
        store: Where the texts are written.
        source: Where the corpus is, and how it is read.
        earlier: The stored texts of other releases, whose packs may be reused.
        inherited: Stored texts that take precedence over the corpus, so that a release keeps the texts that it had.
            They must also be in `earlier`.
        watched: Documents to look for in the corpus on behalf of the audit, each with the checksum of its text.
        fallbacks: Stored texts for the hits that still have none. They must also be in `earlier`.
    """

    store: Store
    source: CorpusFiles
    earlier: list[StoredCorpus]
    inherited: StoredCorpus | None
    watched: Mapping[str, int] = field(default_factory=dict)
    fallbacks: list[StoredCorpus] = field(default_factory=list)

    def run(self, engine: Engine, draft: Draft, corpus: list[DumpFile], corpus_digest: str) -> StoredTexts:
        """Store the text of every document in a release's rankings.

        Args:
            engine: Runs the tasks.
            draft: The release, whose files of rankings have been written.
            corpus: The files of the corpus.
            corpus_digest: The digest of the corpus's files, which the result records as `content_digest`.

        Raises:
            NightfuseError: The corpus cannot be read, or has different texts for the id of a hit.
        """
        text_files.require_metadata(self.source, corpus)
        shard_count = self._choose_shard_count(corpus)
        id_column = draft.fusion.passage_column
        senders = [partial(self._send_hit_ids, file, id_column, shard_count) for file in draft.files]
        # A slice is a whole file, or one task's share of a large file.
        for slices in task_planning.assign_files_to_tasks(corpus, _SHARDS_PER_READING_TASK * _SHARD_BYTES):
            senders.append(partial(_send_corpus, self.source, slices, shard_count))
        results = engine.shuffle(senders, shard_count, partial(self._write_shard, draft.fusion.document))
        missing_ids = [result.first_missing_id for result in results if result.first_missing_id]
        record = StoredCorpus(
            content_digest=corpus_digest,
            shards=[result.shard for result in results],
            texts=sum(result.text_count for result in results),
            lacking=sum(result.missing_count for result in results),
            example_lacking=min(missing_ids, default=None),
        )
        return StoredTexts(record, [doc_id for result in results for doc_id in result.unchanged_ids])

    def _choose_shard_count(self, corpus: list[DumpFile]) -> int:
        """Return a power of two that is large enough for the corpus.

        It is never less than an earlier release's count, so that a new shard's ids are all in one earlier shard.
        """
        corpus_bytes = sum(file.size for file in corpus)
        needed = 1 << (corpus_bytes // _SHARD_BYTES).bit_length()
        return max([needed, *(len(earlier.shards) for earlier in self.earlier)])

    def _send_hit_ids(self, file: DataFile, id_column: str, shard_count: int) -> Iterator[Packet]:
        """Return packets with the distinct document ids in one file of rankings. Their `entry` column is null."""
        id_chunks = [rows[id_column] for rows in table_files.read(self.store, file, [id_column])]
        ids = pa.chunked_array(id_chunks, pa.string()).unique()
        batch = pa.record_batch([ids, pa.nulls(len(ids), pa.binary())], schema=_ENTRIES_SCHEMA)
        return _split_by_shard(batch, _HITS_TAG, shard_count)

    def _write_shard(self, document: str | None, number: int, packets: Iterable[Packet]) -> _ShardResult:
        """Run one shard's task, which picks the texts of the hits from its part of the corpus and stores them."""
        hits, corpus = _decode_packets(packets)
        hit_ids = hits["key"].unique()
        # A release that is repaired or unblocked has hits from before an erasure.
        erased = load_erasures(self.store).filter_documents(document)
        if erased:
            hit_ids = hit_ids.filter(~erased.match_ids(hit_ids))
        unchanged_ids = self._find_unchanged_ids(corpus)
        corpus = corpus.filter(pc.is_in(corpus["key"], hit_ids))
        texts: dict[str, bytes] = {}
        for doc_id, text in zip(corpus["key"].to_pylist(), corpus["entry"].to_pylist(), strict=True):
            text_files.add_unique_text(texts, doc_id, text, self.source.path, bool(self.source.metadata))

        wanted_ids = set(hit_ids.to_pylist())
        if self.inherited:
            inherited_texts = stored_texts.read_shard(self.store, _find_matching_shard(self.inherited, number))
            for doc_id in wanted_ids & inherited_texts.keys():
                texts[doc_id] = inherited_texts[doc_id]
        for fallback in self.fallbacks:
            if wanted_ids - texts.keys():
                fallback_texts = stored_texts.read_shard(self.store, _find_matching_shard(fallback, number))
                texts = {doc_id: fallback_texts[doc_id] for doc_id in wanted_ids & fallback_texts.keys()} | texts

        reusable_packs = [pack for earlier in self.earlier for pack in _find_matching_shard(earlier, number).packs]
        shard = stored_texts.write_shard(self.store, texts, reusable_packs)
        missing_ids = wanted_ids - texts.keys()
        return _ShardResult(shard, len(texts), len(missing_ids), min(missing_ids, default=None), unchanged_ids)

    def _find_unchanged_ids(self, corpus: pa.Table) -> list[str]:
        rows = corpus.filter(pc.is_in(corpus["key"], pa.array(list(self.watched), pa.string()))).to_pylist()
        checksums = {
            row["key"]: stored_texts.compute_checksum(stored_texts.remove_metadata(row["entry"])) for row in rows
        }
        return [doc_id for doc_id, checksum in checksums.items() if checksum == self.watched[doc_id]]


def read_text_batches(
    source: TextFiles, slices: list[FileSlice], batch_size: int, key_prefix: str = ""
) -> Iterator[pa.RecordBatch]:
    """Read files of questions or documents as batches of `TEXTS_SCHEMA`.

    Args:
        source: The settings that say how to read the files.
        slices: The files, or parts of files, to read.
        batch_size: The largest number of texts in a batch.
        key_prefix: The string to put in front of each text's id to make its key.

    Raises:
        NightfuseError: A file is invalid.
    """
    rows = (
        (key_prefix + text_id, text)
        for file_slice in slices
        for text_id, text in text_files.read_text_file(
            source, file_slice.file, file_slice.slice_index, file_slice.slice_count
        )
    )
    while batch_rows := list(islice(rows, batch_size)):
        keys = [key for key, _ in batch_rows]
        texts = [text for _, text in batch_rows]
        yield pa.record_batch([keys, texts], schema=TEXTS_SCHEMA)


def _read_entries(source: CorpusFiles, slices: list[FileSlice]) -> Iterator[tuple[str, bytes]]:
    for part in slices:
        for batch in text_files.read_file_batches(
            source, part.file, part.slice_index, part.slice_count, source.metadata
        ):
            yield from zip(batch.ids, map(stored_texts.encode_entry, batch.texts, batch.metadata), strict=True)


def _send_corpus(source: CorpusFiles, slices: list[FileSlice], shard_count: int) -> Iterator[Packet]:
    """Yield the texts in a part of the corpus as packets for their shards."""
    entries = _read_entries(source, slices)
    try:
        while rows := list(islice(entries, _TEXTS_PER_BATCH)):
            batch = pa.record_batch([[key for key, _ in rows], [entry for _, entry in rows]], schema=_ENTRIES_SCHEMA)
            yield from _split_by_shard(batch, _CORPUS_TAG, shard_count)
    except NightfuseError as error:
        # Shard 0 raises the error. If it were raised here, Spark would retry a task that can never succeed.
        yield Packet(0, _ERROR_TAG, pickle_aligned(str(error)))


def _split_by_shard(batch: pa.RecordBatch, tag: int, shard_count: int) -> Iterator[Packet]:
    """Yield each shard's rows as a packet. A shard without rows gets an empty one, so that its task still runs."""
    shard_of_row = compute_buckets(batch["key"], shard_count)
    sorted_rows = batch.take(stable_argsort(shard_of_row))
    offsets = compute_offsets(np.bincount(shard_of_row, minlength=shard_count))
    for shard, (start, stop) in enumerate(pairwise(offsets)):
        yield Packet(shard, tag, sorted_rows[start:stop].serialize())


def _decode_packets(packets: Iterable[Packet]) -> tuple[pa.Table, pa.Table]:
    """Return the hits and the corpus rows that a shard received, or raise the error that a reading task sent."""
    batches_by_tag: dict[int, list[pa.RecordBatch]] = {_HITS_TAG: [], _CORPUS_TAG: []}
    for packet in packets:
        if packet.tag == _ERROR_TAG:
            raise NightfuseError(pickle.loads(packet.data))
        batches_by_tag[packet.tag].append(pa.ipc.read_record_batch(packet.data, _ENTRIES_SCHEMA))
    hits = pa.Table.from_batches(batches_by_tag[_HITS_TAG], _ENTRIES_SCHEMA)
    corpus = pa.Table.from_batches(batches_by_tag[_CORPUS_TAG], _ENTRIES_SCHEMA)
    return hits, corpus


def _find_matching_shard(earlier: StoredCorpus, number: int) -> TextShard:
    """Return the shard of an earlier release that holds the ids of the new shard `number`."""
    return earlier.shards[number % len(earlier.shards)]
