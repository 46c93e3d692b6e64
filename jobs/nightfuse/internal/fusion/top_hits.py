"""The order of a ranking: highest score first, and of equal scores the smaller doc id by UTF-8 bytes."""

import numpy as np
import pyarrow as pa

from nightfuse.internal.compiled import Float64Array, Int32Array, Int64Array, UInt8Array, compiled_helper, compiled_loop
from nightfuse.internal.compiled.checks import InvalidArraysError, checked_bounds, checked_text_bytes, require_indices
from nightfuse.internal.compiled.id_operations import is_smaller_id


def select_top_hits(
    lengths: np.ndarray, scores: np.ndarray, doc_ids: pa.Array, doc_of: np.ndarray, top_k: int
) -> tuple[np.ndarray, np.ndarray]:
    """For lists laid end to end, the best `top_k` items of each, and how many those are.

    The id of item i is `doc_ids[doc_of[i]]`.
    """
    checked_bounds(lengths, scores, doc_of)
    require_indices(doc_of, len(doc_ids))
    if top_k < 1 and len(scores):
        raise InvalidArraysError.because(f"they are to be cut to {top_k} hits")
    longest, kept = int(lengths.max(initial=0)), np.minimum(lengths, top_k)
    chosen, (bin_of, ends) = np.empty(kept.sum() + longest, np.int32), np.empty((2, 2 * longest + 1), np.int32)
    ids = (*checked_text_bytes(doc_ids), doc_of.astype(np.int32, copy=False))
    count = _choose(len(lengths), lengths.astype(np.int64), scores, *ids, top_k, bin_of, ends, chosen)
    return chosen[:count], kept


@compiled_loop
def _choose(
    lists: int,
    lengths: Int64Array,
    scores: Float64Array,
    data: UInt8Array,
    starts: Int32Array,
    doc_of: Int32Array,
    top_k: int,
    bin_of: Int32Array,
    ends: Int32Array,
    chosen: Int32Array,
) -> int:
    first, count = 0, 0
    for number in range(lists):
        size = lengths[number]
        if size:
            fullest, kept = _into_bins(scores, first, size, bin_of, ends, chosen, count), min(size, top_k)
            # The bin that the cut goes through is sorted whole.
            reach = ends[bin_of[chosen[count + kept - 1] - first]]
            _sort(chosen, count, count + reach, fullest, scores, data, starts, doc_of)
            first, count = first + size, count + kept
    return count


@compiled_helper
def _into_bins(
    scores: Float64Array, first: int, size: int, bin_of: Int32Array, ends: Int32Array, items: Int32Array, start: int
) -> int:
    """A counting sort by falling score, from `items[start]` on. Returns the size of the fullest bin."""
    low, high, bins = scores[first], scores[first], 2 * size
    for item in range(first, first + size):
        low, high = min(low, scores[item]), max(high, scores[item])
    scale = bins / (high / 2 - low / 2)  # halved, since the whole difference may overflow
    for number in range(bins):
        ends[number] = 0
    for item in range(size):
        place = (high / 2 - scores[first + item] / 2) * scale
        bin_of[item] = int(place) if 0 <= place < bins else bins - 1
        ends[bin_of[item]] += 1
    total, fullest = 0, 0
    for number in range(bins):
        fullest = max(fullest, ends[number])
        ends[number], total = total, total + ends[number]
    for item in range(size):
        items[start + ends[bin_of[item]]] = first + item
        ends[bin_of[item]] += 1
    return fullest


@compiled_helper
def _sort(
    items: Int32Array,
    start: int,
    stop: int,
    fullest: int,
    scores: Float64Array,
    data: UInt8Array,
    starts: Int32Array,
    doc_of: Int32Array,
) -> None:
    """Shell's sort. An item moves only within its bin, so with small bins this is one pass of insertion."""
    gap = 1
    while 9 * gap < fullest:
        gap = 3 * gap + 1
    while gap:
        for place in range(start + gap, stop):
            item, at = items[place], place
            while at - gap >= start:
                other = items[at - gap]
                if scores[other] > scores[item] or (
                    scores[other] == scores[item] and not is_smaller_id(data, starts, doc_of[item], doc_of[other])
                ):
                    break
                items[at], at = other, at - gap
            items[at] = item
        gap //= 3
