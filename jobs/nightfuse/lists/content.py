"""A digest of lists that depends on no file, order or bucket. Rollbacks are held by it, so it must never change."""

import numpy as np
import pyarrow as pa
from numpy import uint64

from nightfuse.compiled import Bytes, Ints, Longs, Words, loop
from nightfuse.compiled.checks import checked_bounds, checked_text_bytes
from nightfuse.compiled.ids import hash_of, mixed
from nightfuse.lists.packed import hits_of, lengths_of


def sum_of(lists: pa.RecordBatch) -> int:
    """The sum of each list's hash, so that the parts of a dump add up in any order."""
    doc_ids, ranks, scores = hits_of(lists)
    bounds = checked_bounds(lengths_of(lists), doc_ids, ranks, scores)
    hits = (*checked_text_bytes(doc_ids), ranks, scores.view(np.uint64))
    return _sum(len(lists), *checked_text_bytes(lists["query_id"]), bounds, *hits)


@loop
def _sum(
    lists: int, queries: Bytes, query_starts: Ints, bounds: Longs, data: Bytes, starts: Ints, ranks: Ints, scores: Words
) -> int:
    total = uint64(0)
    for number in range(lists):
        hashed = hash_of(queries, query_starts[number], query_starts[number + 1])
        for at in range(bounds[number], bounds[number + 1]):
            hit = mixed(hash_of(data, starts[at], starts[at + 1]) ^ scores[at])
            hashed = mixed(hashed ^ hit) + uint64(ranks[at])
        total += mixed(hashed)
    return np.int64(total)  # type: ignore[return-value]


def content_of(total: int, scores: str | None) -> str:
    """Which way the scores run is part of it."""
    return f"{(total + (scores == 'distance')) % (1 << 64):016x}"
