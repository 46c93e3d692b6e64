"""The job that gives a release the texts of its hits. Ids and texts meet in their shard, so none holds the corpus."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.arrays import offsets_of, stable_order
from nightfuse.dumps import tasks
from nightfuse.dumps.listing import DumpFile
from nightfuse.dumps.partial_lists import FileSlice
from nightfuse.engine.exchange import add_checksum, verify_checksum
from nightfuse.engine.protocol import TEXTS, Block, Engine
from nightfuse.errors import NightfuseError
from nightfuse.lists.buckets import bucket_of
from nightfuse.store import table_files
from nightfuse.store.manifest import DataFile, Draft, KeptCorpus, TextShard
from nightfuse.store.store import Store
from nightfuse.texts import kept, text_files

_SHARD_BYTES, _ROWS_AT_ONCE = 16 << 20, 20_000
_HITS, _CORPUS, _FAULT = range(3)  # the blocks' tags


@dataclass(frozen=True)
class Keeping:
    store: Store
    location: str
    earlier: list[KeptCorpus]
    """Whose packs may be used again."""
    inherited: KeptCorpus | None
    """Whose texts count, where it has one, and not the corpus's."""

    def keep(self, engine: Engine, release: Draft, corpus: list[DumpFile], content: str) -> KeptCorpus:
        needed = 1 << (sum(file.size for file in corpus) // _SHARD_BYTES).bit_length()
        count = max([needed, *(len(other.shards) for other in self.earlier)])
        senders = [partial(self._hits, file, release.fusion.passage_column, count) for file in release.files]
        senders += [partial(_corpus, slices, count) for slices in tasks.share_out(corpus, 2 * _SHARD_BYTES)]
        shards, found, lacking, examples = zip(*engine.shuffle(senders, count, self._shard), strict=True)
        return KeptCorpus(
            content=content,
            shards=list(shards),
            texts=sum(found),
            lacking=sum(lacking),
            example_lacking=min(filter(None, examples), default=None),
        )

    def _hits(self, file: DataFile, column: str, shards: int) -> Iterator[Block]:
        ids = pa.chunked_array([rows[column] for rows in table_files.read(self.store, file, [column])], pa.string())
        distinct = ids.unique()
        return _split(pa.record_batch([distinct, pa.nulls(len(distinct), pa.string())], schema=TEXTS), _HITS, shards)

    def _shard(self, number: int, blocks: Iterable[Block]) -> tuple[TextShard, int, int, str | None]:
        arrived: tuple[list[pa.RecordBatch], ...] = ([], [])
        for block in map(verify_checksum, blocks):
            if block.tag == _FAULT:
                raise NightfuseError(block.data.to_pybytes().decode().rstrip())
            arrived[block.tag].append(pa.ipc.read_record_batch(block.data, TEXTS))
        hits, corpus = (pa.Table.from_batches(batches, TEXTS) for batches in arrived)
        wanted, texts = hits["key"].unique(), dict[str, bytes]()
        corpus = corpus.filter(pc.is_in(corpus["key"], wanted))
        for text_id, text in zip(corpus["key"].to_pylist(), corpus["text"].cast(pa.binary()).to_pylist(), strict=True):
            text_files.keep(texts, text_id, text, self.location)
        ids = set(wanted.to_pylist())
        if self.inherited:
            before = kept.texts_of(self.store, _holding(self.inherited, number))
            texts |= {text_id: before[text_id] for text_id in ids & before.keys()}
        packs = [file for other in self.earlier for file in _holding(other, number).packs]
        lacking = ids - texts.keys()
        return kept.write(self.store, texts, packs), len(texts), len(lacking), min(lacking, default=None)


def _holding(corpus: KeptCorpus, shard: int) -> TextShard:
    return corpus.shards[shard % len(corpus.shards)]


def _split(batch: pa.RecordBatch, tag: int, shards: int) -> Iterator[Block]:
    """Every shard gets a block, even an empty one."""
    shard_of = bucket_of(batch["key"], shards)
    ordered = batch.take(stable_order(shard_of))
    for shard, (start, stop) in enumerate(pairwise(offsets_of(np.bincount(shard_of, minlength=shards)))):
        yield add_checksum(Block(shard, tag, ordered[start:stop].serialize()))


def _corpus(slices: list[FileSlice], shards: int) -> Iterator[Block]:
    rows = (row for one in slices for row in text_files.read(one.file, one.index, one.of))
    try:
        while some := list(islice(rows, _ROWS_AT_ONCE)):
            yield from _split(pa.record_batch(list(map(list, zip(*some, strict=True))), schema=TEXTS), _CORPUS, shards)
    except NightfuseError as error:  # raised here, Spark would retry a bad file
        fault = str(error).encode()
        # The padding keeps the blocks behind this one aligned.
        yield add_checksum(Block(0, _FAULT, pa.py_buffer(fault.ljust(len(fault) + -len(fault) % 8))))
