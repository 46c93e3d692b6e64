"""Assign queries to buckets by a hash of their ids. Stored files depend on this hash, so it must never change.

A bucket is a group of queries that one task fuses. Every model's list for a query lands in the same bucket, and a
reader can work out which file holds a query without an index.

The hash of an id with the bytes b0, b1, ... is `b0 * BASE^2 + b1 * BASE^3 + ...` modulo 2^64, which is then scrambled.
Its low bits are the bucket. The number of buckets is a power of two, so a query in bucket 5 of 8 is in bucket 5 % 4
of 4. That lets files that were written with different numbers of buckets be read together.
"""

from functools import lru_cache
from operator import mul

import numpy as np
import pyarrow as pa
from numpy import uint64

from nightfuse.internal.compiled import Int32Array, Int64Array, UInt8Array, compiled_loop
from nightfuse.internal.compiled.checks import get_checked_string_buffers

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
    if not len(query_ids):
        return np.zeros(0, np.int64)
    data, offsets = get_checked_string_buffers(query_ids)
    buckets = np.empty(len(query_ids), np.int64)
    _hash_to_buckets(data, offsets, len(query_ids), bucket_count, buckets)
    return buckets


@compiled_loop
def _hash_to_buckets(data: UInt8Array, offsets: Int32Array, count: int, bucket_count: int, buckets: Int64Array) -> int:
    for index in range(count):
        hashed = uint64(0)
        for position in range(offsets[index + 1] - 1, offsets[index] - 1, -1):
            hashed = (hashed + uint64(data[position])) * uint64(_BASE)
        hashed *= uint64(_BASE)
        for multiplier in _MIX_MULTIPLIERS:
            hashed = (hashed ^ (hashed >> uint64(_MIX_SHIFT))) * uint64(multiplier)
        buckets[index] = (hashed ^ (hashed >> uint64(_MIX_SHIFT))) & uint64(bucket_count - 1)
    return count


def compute_bucket(query_id: str, bucket_count: int) -> int:
    """Return the bucket of one query, exactly as `compute_buckets` would.

    This version avoids NumPy and the compiled loop, which would take longer than all the rest of looking up a query.
    """
    id_bytes = query_id.encode()
    hashed = sum(map(mul, id_bytes, _compute_byte_factors(len(id_bytes)))) & _LOW_64_BITS
    for multiplier in _MIX_MULTIPLIERS:
        hashed ^= hashed >> _MIX_SHIFT
        hashed = (hashed * multiplier) & _LOW_64_BITS
    hashed ^= hashed >> _MIX_SHIFT
    return hashed & (bucket_count - 1)


@lru_cache(maxsize=256)
def _compute_byte_factors(length: int) -> list[int]:
    """Return what the hash multiplies each byte of an id by, which is `_BASE` to the power of 2, 3, 4 and so on."""
    factors = [_BASE]
    for _ in range(length):
        factors.append(factors[-1] * _BASE & _LOW_64_BITS)
    return factors[1:]
