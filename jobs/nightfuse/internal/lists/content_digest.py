"""A digest of lists that depends on no file, order or bucket. Rollbacks are held by it, so it must never change."""

import numpy as np
import pyarrow as pa
from numpy import uint64

from nightfuse.internal.compiled import Int32Array, Int64Array, UInt8Array, UInt64Array, compiled_loop
from nightfuse.internal.compiled.checks import checked_bounds, checked_text_bytes
from nightfuse.internal.compiled.id_operations import hash_bytes, mix_bits
from nightfuse.internal.lists.packed import count_hits_per_list, unpack_hits


def sum_list_hashes(lists: pa.RecordBatch) -> int:
    """The sum of each list's hash, so that the parts of a dump add up in any order."""
    doc_ids, ranks, scores = unpack_hits(lists)
    bounds = checked_bounds(count_hits_per_list(lists), doc_ids, ranks, scores)
    hits = (*checked_text_bytes(doc_ids), ranks, scores.view(np.uint64))
    return _sum(len(lists), *checked_text_bytes(lists["query_id"]), bounds, *hits)


@compiled_loop
def _sum(
    lists: int,
    queries: UInt8Array,
    query_starts: Int32Array,
    bounds: Int64Array,
    data: UInt8Array,
    starts: Int32Array,
    ranks: Int32Array,
    scores: UInt64Array,
) -> int:
    total = uint64(0)
    for number in range(lists):
        hashed = hash_bytes(queries, query_starts[number], query_starts[number + 1])
        for at in range(bounds[number], bounds[number + 1]):
            hit = mix_bits(hash_bytes(data, starts[at], starts[at + 1]) ^ scores[at])
            hashed = mix_bits(hashed ^ hit) + uint64(ranks[at])
        total += mix_bits(hashed)
    return np.int64(total)  # type: ignore[return-value]


def format_content_digest(total: int, scores: str | None) -> str:
    """Which way the scores run is part of it."""
    return f"{(total + (scores == 'distance')) % (1 << 64):016x}"
