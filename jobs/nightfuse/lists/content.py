"""A digest of lists that depends on no file, order or bucket. Rollbacks are held by it, so it must never change."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest as hashed

from nightfuse.arrays import offsets_of, text_bytes
from nightfuse.lists.packed import lengths_of


def sum_of(lists: pa.RecordBatch) -> int:
    """The sum of each list's hash, so that the parts of a dump add up in any order."""
    hits = offsets_of(lengths_of(lists))
    queries, query_starts = text_bytes(lists["query_id"])
    ids, id_starts = text_bytes(lists["doc_ids"].flatten())
    ranks, scores = (lists[name].flatten().to_numpy() for name in ("ranks", "scores"))
    hashes = [0] * len(lists)
    for values, starts in (
        (queries, query_starts),
        (ids, id_starts[hits]),
        (np.diff(id_starts), hits),
        (ranks, hits),
        (scores, hits),
    ):
        view = values.data
        hashes = [
            hashed(view[start:stop], seed)
            for (start, stop), seed in zip(pairwise(starts.tolist()), hashes, strict=True)
        ]
    return sum(hashes)


def content_of(total: int, scores: str | None) -> str:
    """Which way the scores run is part of it."""
    return f"{(total + (scores == 'distance')) % (1 << 64):016x}"
