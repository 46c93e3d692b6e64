"""Which bucket a query belongs to. Stored files depend on this hash, so it must never change."""

import numpy as np
import pyarrow as pa

from nightfuse.arrays import positions, text_bytes


def bucket_of(query_ids: pa.Array, buckets: int) -> np.ndarray:
    """`buckets` is a power of two, so a query in bucket b of 2n is in bucket b % n of n."""
    data, offsets = text_bytes(query_ids)
    lengths = np.diff(offsets)
    powers = np.cumprod(np.full(lengths.max(initial=0) + 1, 0x9E3779B97F4A7C15, np.uint64))
    sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(powers[positions(lengths)] * data, out=sums[1:])
    hashes = np.diff(sums[offsets])
    # The polynomial's low bits follow sequential ids, so they are mixed with the high ones.
    for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        hashes ^= hashes >> 33
        hashes *= multiplier
    return ((hashes ^ hashes >> 33) & (buckets - 1)).astype(np.int64)
