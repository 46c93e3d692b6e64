"""Group the hits that are the same document for the same query. Each such group is a *candidate* for the ranking.

`fusion.kernel` uses the groups to add up the models' contributions. Compaction, the stage that validates the models'
files, uses them to find duplicates within a list.

If one model lists [a, b] for a query and another lists [b, c], the four hits make three candidates:

    hit         0  1  2  3
    doc id      a  b  b  c
    candidate   0  1  1  2

The ids are matched in a hash table that holds one query at a time, so it is small enough for the processor's cache.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import find_largest, stable_argsort
from nightfuse.internal.compiled import Int32Array, Int64Array, UInt8Array, UInt64Array, compiled_loop
from nightfuse.internal.compiled.checks import compute_checked_offsets, get_checked_string_buffers
from nightfuse.internal.compiled.id_operations import hash_ids, is_same_id

# The hash table has at least this many slots for each hit of the largest query, which makes collisions rare.
_SLOTS_PER_HIT = 8


@dataclass(frozen=True)
class Candidates:
    """The distinct documents of each query. They are numbered from 0, one query after another.

    Attributes:
        candidate_index_by_hit: For each hit, the candidate that it belongs to.
        first_hit_by_candidate: For each candidate, the index of its first hit, which is where to look up its doc id.
        hits_per_candidate: For each candidate, the number of its hits. In a fusion, that is how many models list it.
        lengths: For each query, the number of its candidates.
    """

    candidate_index_by_hit: np.ndarray
    first_hit_by_candidate: np.ndarray
    hits_per_candidate: np.ndarray
    lengths: np.ndarray

    @property
    def count(self) -> int:
        """The number of candidates of all queries together."""
        return len(self.first_hit_by_candidate)


def find_candidates(doc_ids: pa.Array, lengths: np.ndarray, queries: np.ndarray | None = None) -> Candidates:
    """Group hits by query and doc id.

    Args:
        doc_ids: The hits of all lists, laid end to end.
        lengths: The number of hits in each list.
        queries: For each list, the index of its query. By default, each list belongs to a query of its own.

    Raises:
        InvalidArraysError: The lengths do not match the ids.

    Example:
        >>> candidates = find_candidates(pa.array(["a", "b", "b", "c"]), np.array([2, 2]), queries=np.array([0, 0]))
        >>> candidates.candidate_index_by_hit.tolist(), candidates.hits_per_candidate.tolist()
        ([0, 1, 1, 2], [1, 2, 1])
    """
    list_offsets = compute_checked_offsets(lengths, doc_ids)
    if queries is None:
        queries = np.arange(len(lengths))
        list_order = queries
        hits_per_query = lengths
    else:
        list_order = stable_argsort(queries)
        # `bincount` also protects the loop, since it refuses a negative index and requires one index for each list.
        hits_per_query = np.bincount(queries, lengths)

    id_data, id_offsets = get_checked_string_buffers(doc_ids)
    hashes = np.empty(len(doc_ids), np.uint64)
    hash_ids(id_data, id_offsets, len(hashes), hashes)

    slot_count = _SLOTS_PER_HIT << find_largest(hits_per_query).bit_length()
    slots = np.full(slot_count, -1, np.int32)
    candidate_by_hit, first_hits, hit_counts = np.empty((3, len(doc_ids)), np.int32)
    candidates_per_query = np.zeros(len(hits_per_query), np.int64)
    count = _match_hits(
        id_data,
        id_offsets,
        hashes,
        len(lengths),
        list_order,
        list_offsets,
        queries.astype(np.int64, copy=False),
        slots,
        slot_count,
        candidate_by_hit,
        first_hits,
        hit_counts,
        candidates_per_query,
    )
    return Candidates(candidate_by_hit, first_hits[:count], hit_counts[:count], candidates_per_query)


@compiled_loop
def _match_hits(
    id_data: UInt8Array,
    id_offsets: Int32Array,
    hashes: UInt64Array,
    list_count: int,
    list_order: Int64Array,
    list_offsets: Int64Array,
    query_by_list: Int64Array,
    slots: Int32Array,
    slot_count: int,
    candidate_by_hit: Int32Array,
    first_hits: Int32Array,
    hit_counts: Int32Array,
    candidates_per_query: Int64Array,
) -> int:
    """Fill the last four arrays, which become the fields of `Candidates`, and return the number of candidates.

    `slots` is a hash table of candidate numbers with linear probing, and its size is a power of two. `list_order`
    visits the lists query by query, so any number below the current query's first candidate is left over from an
    earlier query. Such a slot counts as free, and so the table never needs to be cleared.
    """
    count = 0
    for step in range(list_count):
        list_index = list_order[step]
        first_candidate = count - candidates_per_query[query_by_list[list_index]]
        for hit in range(list_offsets[list_index], list_offsets[list_index + 1]):
            slot = np.int64(hashes[hit]) & (slot_count - 1)
            candidate = slots[slot]
            while candidate >= first_candidate:
                other_hit = first_hits[candidate]
                if hashes[other_hit] == hashes[hit] and is_same_id(id_data, id_offsets, other_hit, hit):
                    break
                slot = (slot + 1) & (slot_count - 1)
                candidate = slots[slot]
            if candidate >= first_candidate:
                candidate_by_hit[hit] = candidate
                hit_counts[candidate] += 1
            else:
                # The search ended at a free slot, so this document is new for the query.
                slots[slot] = count
                candidate_by_hit[hit] = count
                first_hits[count] = hit
                hit_counts[count] = 1
                count += 1
        candidates_per_query[query_by_list[list_index]] = count - first_candidate
    return count
