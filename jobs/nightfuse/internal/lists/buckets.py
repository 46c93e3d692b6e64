"""Which bucket a query belongs to. Stored files depend on this hash, so it must never change."""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_positions, get_string_buffers

_BASE, _MIXERS, _64_BITS = 0x9E3779B97F4A7C15, (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53), (1 << 64) - 1


def compute_buckets(query_ids: pa.Array, buckets: int) -> np.ndarray:
    """`buckets` is a power of two, so a query in bucket b of 2n is in bucket b % n of n."""
    data, offsets = get_string_buffers(query_ids)
    lengths = np.diff(offsets)
    powers = np.cumprod(np.full(lengths.max(initial=0) + 1, _BASE, np.uint64))
    sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(powers[compute_positions(lengths)] * data, out=sums[1:])
    hashes = np.diff(sums[offsets])
    # The polynomial's low bits follow sequential ids, so they are mixed with the high ones.
    for multiplier in _MIXERS:
        hashes ^= hashes >> 33
        hashes *= multiplier
    return ((hashes ^ hashes >> 33) & (buckets - 1)).astype(np.int64)


def compute_bucket(query_id: str, buckets: int) -> int:
    """The same hash without NumPy, whose calls would take longer than the rest of a lookup."""
    hashed = 0
    for byte in reversed(query_id.encode()):
        hashed = (hashed + byte) * _BASE & _64_BITS
    hashed = hashed * _BASE & _64_BITS
    for multiplier in _MIXERS:
        hashed = (hashed ^ hashed >> 33) * multiplier & _64_BITS
    return (hashed ^ hashed >> 33) & (buckets - 1)
