"""Split a task's partial lists into packets for the shuffle, and decode a packet on the other side.

`engine.jobs.compaction` shuffles a dump's hits so that each query's hits reach one task. A partial list is some of one
query's hits. A packet is a serialized Arrow batch of partial lists whose queries are all in the same bucket, which is a
hash partition of the query ids. The lists travel in the compact form that `lists.flat` defines, unless they are very
short. If a dump's rows are in random order, each hit is a partial list of its own, and it travels packed.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_offsets, deserialize_batch, serialize_batch, stable_argsort
from nightfuse.internal.lists import flat
from nightfuse.internal.lists.buckets import compute_buckets

# The flat form saves time for each hit but costs some for each list, so it pays only for lists of this mean length.
_MIN_HITS_PER_FLAT_LIST = 2

# Each packet has a fixed cost, so a task buffers enough to make packets of a useful size, within a bound on its memory.
_BUFFER_BYTES_PER_BUCKET = 256 << 10
_MIN_BUFFER_BYTES = 8 << 20
_MAX_BUFFER_BYTES = 128 << 20


def choose_buffer_bytes(bucket_count: int) -> int:
    """Return how many bytes of lists a task collects before splitting them: 256 KiB per bucket, within 8 to 128 MiB."""
    return min(max(bucket_count * _BUFFER_BYTES_PER_BUCKET, _MIN_BUFFER_BYTES), _MAX_BUFFER_BYTES)


def split_into_packets(partials: Iterable[pa.RecordBatch], bucket_count: int) -> Iterator[tuple[int, pa.Buffer]]:
    """Split partial lists by bucket, one buffer at a time.

    Args:
        partials: Batches of partial lists, as the module `partial_lists` produces them.
        bucket_count: The number of buckets.

    Yields:
        A bucket's number and a packet for it. A bucket may get many packets, or none.
    """
    buffered = []
    buffered_bytes = 0
    for batch in partials:
        is_worth_flattening = len(batch["doc_ids"].values) >= _MIN_HITS_PER_FLAT_LIST * len(batch)
        buffered.append(flat.to_flat(batch) if is_worth_flattening else batch)
        buffered_bytes += batch.get_total_buffer_size()
        if buffered_bytes >= choose_buffer_bytes(bucket_count):
            yield from _split_buffer(buffered, bucket_count)
            buffered = []
            buffered_bytes = 0
    if buffered:
        yield from _split_buffer(buffered, bucket_count)


def _split_buffer(batches: list[pa.RecordBatch], bucket_count: int) -> Iterator[tuple[int, pa.Buffer]]:
    """Yield one packet for each bucket that has lists in the batches."""
    lists = flat.concat_lists(batches)
    bucket_of_list = compute_buckets(lists["query_id"], bucket_count)
    lists = flat.take_lists(lists, stable_argsort(bucket_of_list))
    for bucket, (start, stop) in enumerate(pairwise(compute_offsets(np.bincount(bucket_of_list)).tolist())):
        if stop > start:
            yield bucket, serialize_batch(lists[start:stop])


def decode_packet(packet: pa.Buffer) -> pa.RecordBatch:
    """Return the partial lists in the bytes of one packet from `split_into_packets`."""
    return deserialize_batch(packet)
