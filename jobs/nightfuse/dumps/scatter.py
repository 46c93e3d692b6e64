"""The first half of compaction: cut partial lists into a block for each bucket."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from nightfuse.arrays import changes, stable_order
from nightfuse.dumps.partial_lists import ORIGIN, SCHEMA
from nightfuse.lists import packed
from nightfuse.lists.buckets import bucket_of

_BLOCK = pa.schema([*packed.NARROW, *ORIGIN.items()])


def buffer_bytes(buckets: int) -> int:
    """How much is read before it is cut into blocks: enough that a block is worth its fixed cost."""
    return min(max(8 << 20, buckets << 18), 128 << 20)


def scatter(partials: Iterable[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, pa.Buffer]]:
    """Each bucket's share of the partial lists, as Arrow blocks, a few megabytes at a time."""
    held, size = [], 0
    for batch in partials:
        held.append(batch)
        size += batch.nbytes
        if size >= buffer_bytes(buckets):
            yield from _blocks(held, buckets)
            held, size = [], 0
    if held:
        yield from _blocks(held, buckets)


def _blocks(held: list[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, pa.Buffer]]:
    partials = packed.joined(held)
    partials = pa.record_batch(
        [*packed.narrowed(partials).columns, *partials.select(list(ORIGIN)).columns], schema=_BLOCK
    )
    bucket = bucket_of(partials["query_id"], buckets)
    order = stable_order(bucket)
    starts = np.flatnonzero(changes(bucket[order]))
    partials = packed.taken(partials, order)
    for start, stop in pairwise([*starts, len(order)]):
        yield int(bucket[order[start]]), partials[start:stop].serialize()


def decode(block: pa.Buffer) -> pa.RecordBatch:
    partials = pa.ipc.read_record_batch(block, _BLOCK)
    return pa.record_batch([*packed.widened(partials).columns, *partials.select(list(ORIGIN)).columns], schema=SCHEMA)
