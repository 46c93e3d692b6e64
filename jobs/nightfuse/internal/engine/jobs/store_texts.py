"""The job that gives a release the texts of its hits. Ids and texts meet in their shard, so none holds the corpus."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import NightfuseError
from nightfuse.internal.arrays import compute_offsets, stable_argsort
from nightfuse.internal.dumps.compaction import task_planning
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.engine.jobs.compaction_shuffle import add_checksum, verify_checksum
from nightfuse.internal.engine.protocol import TEXTS, Engine, Packet
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store import table_files
from nightfuse.internal.store.manifest import DataFile, Draft, StoredCorpus, TextShard
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts import stored_texts, text_files

_SHARD_BYTES, _ROWS_AT_ONCE = 16 << 20, 20_000
_HITS, _CORPUS, _FAULT = range(3)  # the blocks' tags


@dataclass(frozen=True)
class StoreTextsJob:
    store: Store
    location: str
    earlier: list[StoredCorpus]
    """Whose packs may be used again."""
    inherited: StoredCorpus | None
    """Whose texts count, where it has one, and not the corpus's."""

    def run(self, engine: Engine, release: Draft, corpus: list[DumpFile], content: str) -> StoredCorpus:
        needed = 1 << (sum(file.size for file in corpus) // _SHARD_BYTES).bit_length()
        count = max([needed, *(len(other.shards) for other in self.earlier)])
        senders = [partial(self._hits, file, release.fusion.passage_column, count) for file in release.files]
        senders += [
            partial(_corpus, slices, count) for slices in task_planning.assign_files_to_tasks(corpus, 2 * _SHARD_BYTES)
        ]
        shards, found, lacking, examples = zip(*engine.shuffle(senders, count, self._shard), strict=True)
        return StoredCorpus(
            content=content,
            shards=list(shards),
            texts=sum(found),
            lacking=sum(lacking),
            example_lacking=min(filter(None, examples), default=None),
        )

    def _hits(self, file: DataFile, column: str, shards: int) -> Iterator[Packet]:
        ids = pa.chunked_array([rows[column] for rows in table_files.read(self.store, file, [column])], pa.string())
        distinct = ids.unique()
        return _split(pa.record_batch([distinct, pa.nulls(len(distinct), pa.string())], schema=TEXTS), _HITS, shards)

    def _shard(self, number: int, blocks: Iterable[Packet]) -> tuple[TextShard, int, int, str | None]:
        arrived: tuple[list[pa.RecordBatch], ...] = ([], [])
        for block in map(verify_checksum, blocks):
            if block.tag == _FAULT:
                raise NightfuseError(block.data.to_pybytes().decode().rstrip())
            arrived[block.tag].append(pa.ipc.read_record_batch(block.data, TEXTS))
        hits, corpus = (pa.Table.from_batches(batches, TEXTS) for batches in arrived)
        wanted, texts = hits["key"].unique(), dict[str, bytes]()
        corpus = corpus.filter(pc.is_in(corpus["key"], wanted))
        for text_id, text in zip(corpus["key"].to_pylist(), corpus["text"].cast(pa.binary()).to_pylist(), strict=True):
            text_files.add_unique_text(texts, text_id, text, self.location)
        ids = set(wanted.to_pylist())
        if self.inherited:
            before = stored_texts.read_shard(self.store, _holding(self.inherited, number))
            texts |= {text_id: before[text_id] for text_id in ids & before.keys()}
        packs = [file for other in self.earlier for file in _holding(other, number).packs]
        lacking = ids - texts.keys()
        return stored_texts.write_shard(self.store, texts, packs), len(texts), len(lacking), min(lacking, default=None)


def _holding(corpus: StoredCorpus, shard: int) -> TextShard:
    return corpus.shards[shard % len(corpus.shards)]


def _split(batch: pa.RecordBatch, tag: int, shards: int) -> Iterator[Packet]:
    """Every shard gets a block, even an empty one."""
    shard_of = compute_buckets(batch["key"], shards)
    ordered = batch.take(stable_argsort(shard_of))
    for shard, (start, stop) in enumerate(pairwise(compute_offsets(np.bincount(shard_of, minlength=shards)))):
        yield add_checksum(Packet(shard, tag, ordered[start:stop].serialize()))


def _corpus(slices: list[FileSlice], shards: int) -> Iterator[Packet]:
    rows = (row for one in slices for row in text_files.read_text_file(one.file, one.slice_index, one.slice_count))
    try:
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            yield from _split(pa.record_batch(list(map(list, zip(*some, strict=True))), schema=TEXTS), _CORPUS, shards)
    except NightfuseError as error:  # raised here, Spark would retry a bad file
        fault = str(error).encode()
        # The padding keeps the blocks behind this one aligned.
        yield add_checksum(Packet(0, _FAULT, pa.py_buffer(fault.ljust(len(fault) + -len(fault) % 8))))
