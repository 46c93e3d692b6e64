"""The order of a ranking: highest score first, and of equal scores the smaller doc id by UTF-8 bytes."""

import numpy as np
import pyarrow as pa

from nightfuse.compiled import Bytes, Doubles, Ints, Longs, helper, loop
from nightfuse.compiled.checks import InvalidArraysError, checked_bounds, checked_text_bytes, require_indices
from nightfuse.compiled.ids import is_before


def best_first(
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


@loop
def _choose(
    lists: int,
    lengths: Longs,
    scores: Doubles,
    data: Bytes,
    starts: Ints,
    doc_of: Ints,
    top_k: int,
    bin_of: Ints,
    ends: Ints,
    chosen: Ints,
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


@helper
def _into_bins(scores: Doubles, first: int, size: int, bin_of: Ints, ends: Ints, items: Ints, start: int) -> int:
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


@helper
def _sort(
    items: Ints, start: int, stop: int, fullest: int, scores: Doubles, data: Bytes, starts: Ints, doc_of: Ints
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
                    scores[other] == scores[item] and not is_before(data, starts, doc_of[item], doc_of[other])
                ):
                    break
                items[at], at = other, at - gap
            items[at] = item
        gap //= 3
