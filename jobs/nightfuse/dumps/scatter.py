"""The first half of compaction: cut partial lists into a block for each bucket."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from nightfuse.arrays import changes, sorted_codes, stable_order
from nightfuse.dumps.partial_lists import ORIGIN
from nightfuse.lists import flat
from nightfuse.lists.buckets import bucket_of

_BLOCK = pa.schema([*flat.SCHEMA, *ORIGIN.items()])


def buffer_bytes(buckets: int) -> int:
    """How much is read before it is cut into blocks: enough that a block is worth its fixed cost."""
    return min(max(8 << 20, buckets << 18), 128 << 20)


def scatter(partials: Iterable[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, pa.Buffer]]:
    """Each bucket's share of the partial lists, as Arrow blocks, a few megabytes at a time."""
    held, size = [], 0
    for batch in partials:
        held.append(flat.flat_of(batch))
        size += batch.get_total_buffer_size()
        if size >= buffer_bytes(buckets):
            yield from _blocks(held, buckets)
            held, size = [], 0
    if held:
        yield from _blocks(held, buckets)


def _blocks(held: list[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, pa.Buffer]]:
    partials = pa.concat_batches(held)
    # By query too, so that where rows come in no order, a bucket gathers its lists from neighbouring bytes.
    query_ids, query = sorted_codes(partials["query_id"])
    bucket = bucket_of(query_ids, buckets)[query]
    order = stable_order(bucket * len(query_ids) + query)
    starts = np.flatnonzero(changes(bucket[order]))
    partials = partials.take(order)
    for start, stop in pairwise([*starts, len(order)]):
        yield int(bucket[order[start]]), partials[start:stop].serialize()


def decode(block: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.read_record_batch(block, _BLOCK)
