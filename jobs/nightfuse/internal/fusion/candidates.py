"""Find the hits that are the same document for the same query. Both fusing and dropping duplicates rest on this."""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import stable_argsort
from nightfuse.internal.compiled import Int32Array, Int64Array, UInt8Array, UInt64Array, compiled_loop
from nightfuse.internal.compiled.checks import checked_bounds, checked_text_bytes
from nightfuse.internal.compiled.id_operations import hash_ids, is_same_id
from nightfuse.internal.fusion.method_types import Candidates


def find_candidates(doc_ids: pa.Array, lengths: np.ndarray, queries: np.ndarray | None = None) -> Candidates:
    """For lists laid end to end. List n belongs to the query `queries[n]`, or by default to one of its own."""
    bounds = checked_bounds(lengths, doc_ids)
    if queries is None:
        order = queries = np.arange(len(lengths))
        totals = lengths
    else:
        # `bincount` refuses a negative query number, and any count of them other than one for each list.
        order, totals = stable_argsort(queries), np.bincount(queries, lengths)
    (data, starts), hashes = checked_text_bytes(doc_ids), np.empty(len(doc_ids), np.uint64)
    hash_ids(data, starts, len(hashes), hashes)
    table = np.full(8 << int(totals.max(initial=0)).bit_length(), -1, np.int32)
    of_hit, hit, listings = np.empty((3, len(doc_ids)), np.int32)
    counts = np.zeros(len(totals), np.int64)
    lists = (len(lengths), order, bounds, queries.astype(np.int64, copy=False))
    count = _match(data, starts, hashes, *lists, table, len(table), of_hit, hit, listings, counts)
    return Candidates(of_hit, hit[:count], listings[:count], counts)


@compiled_loop
def _match(
    data: UInt8Array,
    starts: Int32Array,
    hashes: UInt64Array,
    lists: int,
    order: Int64Array,
    bounds: Int64Array,
    queries: Int64Array,
    table: Int32Array,
    slots: int,
    of_hit: Int32Array,
    hit: Int32Array,
    listings: Int32Array,
    counts: Int64Array,
) -> int:
    """A slot that holds an earlier query's candidate is free, so the table is never cleared."""
    count = 0
    for place in range(lists):
        number = order[place]
        first = count - counts[queries[number]]
        for at in range(bounds[number], bounds[number + 1]):
            slot = np.int64(hashes[at]) & (slots - 1)
            found = table[slot]
            while found >= first and not (
                hashes[hit[found]] == hashes[at] and is_same_id(data, starts, hit[found], at)
            ):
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
