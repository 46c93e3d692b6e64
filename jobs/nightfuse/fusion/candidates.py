"""Find the hits that are the same document for the same query. Both fusing and dropping duplicates rest on this."""

import numpy as np
import pyarrow as pa

from nightfuse.arrays import stable_order
from nightfuse.compiled import Bytes, Ints, Longs, Words, loop
from nightfuse.compiled.checks import checked_bounds, checked_text_bytes
from nightfuse.compiled.ids import are_same, hash_all
from nightfuse.fusion.hits import Candidates


def candidates_of(doc_ids: pa.Array, lengths: np.ndarray, queries: np.ndarray | None = None) -> Candidates:
    """For lists laid end to end. List n belongs to the query `queries[n]`, or by default to one of its own."""
    bounds = checked_bounds(lengths, doc_ids)
    if queries is None:
        order = queries = np.arange(len(lengths))
        totals = lengths
    else:
        # `bincount` refuses a negative query number, and any count of them other than one for each list.
        order, totals = stable_order(queries), np.bincount(queries, lengths)
    (data, starts), hashes = checked_text_bytes(doc_ids), np.empty(len(doc_ids), np.uint64)
    hash_all(data, starts, len(hashes), hashes)
    table = np.full(8 << int(totals.max(initial=0)).bit_length(), -1, np.int32)
    of_hit, hit, listings = np.empty((3, len(doc_ids)), np.int32)
    counts = np.zeros(len(totals), np.int64)
    lists = (len(lengths), order, bounds, queries.astype(np.int64, copy=False))
    count = _match(data, starts, hashes, *lists, table, len(table), of_hit, hit, listings, counts)
    return Candidates(of_hit, hit[:count], listings[:count], counts)


@loop
def _match(
    data: Bytes,
    starts: Ints,
    hashes: Words,
    lists: int,
    order: Longs,
    bounds: Longs,
    queries: Longs,
    table: Ints,
    slots: int,
    of_hit: Ints,
    hit: Ints,
    listings: Ints,
    counts: Longs,
) -> int:
    """A slot that holds an earlier query's candidate is free, so the table is never cleared."""
    count = 0
    for place in range(lists):
        number = order[place]
        first = count - counts[queries[number]]
        for at in range(bounds[number], bounds[number + 1]):
            slot = np.int64(hashes[at]) & (slots - 1)
            found = table[slot]
            while found >= first and not (hashes[hit[found]] == hashes[at] and are_same(data, starts, hit[found], at)):
                slot = (slot + 1) & (slots - 1)
                found = table[slot]
            if found >= first:
                of_hit[at] = found
                listings[found] += 1
            else:
                table[slot], of_hit[at], hit[count], listings[count] = count, count, at, 1
                count += 1
        counts[queries[number]] = count - first
    return count
