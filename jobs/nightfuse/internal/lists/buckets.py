"""Assign queries to buckets by a hash of their ids. Stored files depend on this hash, so it must never change.

A bucket is a group of queries that one task fuses. Every model's list for a query lands in the same bucket, and a
reader can work out which file holds a query without an index.

The hash of an id with the bytes b0, b1, ... is `b0 * BASE^2 + b1 * BASE^3 + ...` modulo 2^64, which is then scrambled.
Its low bits are the bucket. The number of buckets is a power of two, so a query in bucket 5 of 8 is in bucket 5 % 4
of 4. That lets files that were written with different numbers of buckets be read together.
"""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_positions, get_string_buffers

# This is 2^64 divided by the golden ratio, a common multiplier for hashing.
_BASE = 0x9E3779B97F4A7C15
# The polynomial's low bits follow a pattern for sequential ids. The final step of MurmurHash3, which uses these
# constants, mixes the high bits into them.
_MIX_MULTIPLIERS = (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53)
_MIX_SHIFT = 33
_LOW_64_BITS = (1 << 64) - 1


def compute_buckets(query_ids: pa.Array, bucket_count: int) -> np.ndarray:
    """Return the bucket of each query, from 0 to `bucket_count - 1`. The number of buckets must be a power of two.

    Example:
        >>> compute_buckets(pa.array(["q1", "q2", "q3"]), bucket_count=8).tolist()
        [3, 6, 6]
        >>> compute_buckets(pa.array(["q1", "q2", "q3"]), bucket_count=4).tolist()
        [3, 2, 2]
    """
    data, offsets = get_string_buffers(query_ids)
    lengths = np.diff(offsets)
    powers = np.cumprod(np.full(lengths.max(initial=0) + 1, _BASE, np.uint64))
    # One running sum covers the bytes of all ids. An id's polynomial is the difference between the sums at its ends.
    running_sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(powers[compute_positions(lengths)] * data, out=running_sums[1:])
    hashes = np.diff(running_sums[offsets])
    for multiplier in _MIX_MULTIPLIERS:
        hashes ^= hashes >> _MIX_SHIFT
        hashes *= multiplier
    hashes ^= hashes >> _MIX_SHIFT
    return (hashes & (bucket_count - 1)).astype(np.int64)


def compute_bucket(query_id: str, bucket_count: int) -> int:
    """Return the bucket of one query, exactly as `compute_buckets` would.

    This version avoids NumPy, whose calls would take longer than all the rest of looking up a query.
    """
    hashed = 0
    for byte in reversed(query_id.encode()):
        hashed = ((hashed + byte) * _BASE) & _LOW_64_BITS
    hashed = (hashed * _BASE) & _LOW_64_BITS
    for multiplier in _MIX_MULTIPLIERS:
        hashed ^= hashed >> _MIX_SHIFT
        hashed = (hashed * multiplier) & _LOW_64_BITS
    hashed ^= hashed >> _MIX_SHIFT
    return hashed & (bucket_count - 1)
