"""The first half of compaction: cut partial lists into a block for each bucket."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import factorize_strings_sorted, mark_run_starts, stable_argsort
from nightfuse.internal.dumps.compaction.partial_lists import ORIGIN
from nightfuse.internal.lists import flat
from nightfuse.internal.lists.buckets import compute_buckets

_BLOCK = pa.schema([*flat.SCHEMA, *ORIGIN.items()])


def choose_buffer_bytes(buckets: int) -> int:
    """How much is read before it is cut into blocks: enough that a block is worth its fixed cost."""
    return min(max(8 << 20, buckets << 18), 128 << 20)


def split_into_packets(partials: Iterable[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, pa.Buffer]]:
    """Each bucket's share of the partial lists, as Arrow blocks, a few megabytes at a time."""
    held, size = [], 0
    for batch in partials:
        held.append(flat.to_flat(batch))
        size += batch.get_total_buffer_size()
        if size >= choose_buffer_bytes(buckets):
            yield from _blocks(held, buckets)
            held, size = [], 0
    if held:
        yield from _blocks(held, buckets)


def _blocks(held: list[pa.RecordBatch], buckets: int) -> Iterator[tuple[int, pa.Buffer]]:
    partials = pa.concat_batches(held)
    # By query too, so that where rows come in no order, a bucket gathers its lists from neighbouring bytes.
    query_ids, query = factorize_strings_sorted(partials["query_id"])
    bucket = compute_buckets(query_ids, buckets)[query]
    order = stable_argsort(bucket * len(query_ids) + query)
    starts = np.flatnonzero(mark_run_starts(bucket[order]))
    partials = partials.take(order)
    for start, stop in pairwise([*starts, len(order)]):
        yield int(bucket[order[start]]), partials[start:stop].serialize()


def decode_packet(block: pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.read_record_batch(block, _BLOCK)
