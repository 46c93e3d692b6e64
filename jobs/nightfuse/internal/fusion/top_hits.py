"""Sort scored hits into rankings. The highest score comes first, and ties go to the smaller doc id by UTF-8 bytes.

This is the last step of `fusion.kernel`. We avoid a general sort, which would spend much of its time on hits that miss
the top k. Instead, each list is sorted in two steps:

1. The range from its highest to its lowest score is divided into equal bins, and a counting sort puts the hits in the
   order of their bins. There are twice as many bins as hits, so most bins hold very few.
2. Only the bins that reach into the top k are then sorted exactly.

For example, the scores 1, 8, 9 and 4 get eight bins of width 1, and land in the bins 7, 1, 0 and 5. That already gives
the order 9, 8, 4, 1. For the top two, the second step only looks at the bins 0 and 1.
"""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import find_largest
from nightfuse.internal.compiled import Float64Array, Int32Array, Int64Array, UInt8Array, compiled_helper, compiled_loop
from nightfuse.internal.compiled.checks import (
    InvalidArraysError,
    compute_checked_offsets,
    get_checked_string_buffers,
    require_indices,
)
from nightfuse.internal.compiled.id_operations import is_smaller_id

_BINS_PER_ITEM = 2


def select_top_hits(
    lengths: np.ndarray, scores: np.ndarray, doc_ids: pa.Array, id_by_item: np.ndarray, top_k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Find the best `top_k` items of each list.

    Args:
        lengths: The number of items in each list.
        scores: The score of each item, for all lists laid end to end.
        doc_ids: The ids that break ties.
        id_by_item: For each item, the index of its id in `doc_ids`. This saves the caller a copy of the strings.
        top_k: The most items to keep of each list.

    Returns:
        The indices of the kept items, list after list and best first, and the number that each list kept.

    Raises:
        InvalidArraysError: The arrays are inconsistent, or `top_k` is not positive.

    Example:
        >>> scores = np.array([0.5, 0.9, 0.5])
        >>> items, lengths = select_top_hits(np.array([3]), scores, pa.array(["c", "b", "a"]), np.arange(3), top_k=2)
        >>> items.tolist(), lengths.tolist()
        ([1, 2], [2])
    """
    # The compiled loop checks no bounds, so the lengths and indices are validated first. The offsets are not needed.
    compute_checked_offsets(lengths, scores, id_by_item)
    require_indices(id_by_item, len(doc_ids))
    if top_k < 1 and len(scores):
        raise InvalidArraysError.because(f"they are to be cut to {top_k} hits")
    longest = find_largest(lengths)
    kept_lengths = np.minimum(lengths, top_k)
    # The loop writes a whole list to the output before it cuts it, so the output needs room for the longest list.
    ranked_items = np.empty(min(len(scores), len(lengths) * top_k) + longest, np.int32)
    bin_by_item, bin_ends = np.empty((2, _BINS_PER_ITEM * longest + 1), np.int32)
    id_data, id_offsets = get_checked_string_buffers(doc_ids)
    count = _rank_lists(
        len(lengths),
        lengths.astype(np.int64),
        scores,
        id_data,
        id_offsets,
        id_by_item.astype(np.int32, copy=False),
        top_k,
        bin_by_item,
        bin_ends,
        ranked_items,
    )
    return ranked_items[:count], kept_lengths


@compiled_loop
def _rank_lists(
    list_count: int,
    lengths: Int64Array,
    scores: Float64Array,
    id_data: UInt8Array,
    id_offsets: Int32Array,
    id_by_item: Int32Array,
    top_k: int,
    bin_by_item: Int32Array,
    bin_ends: Int32Array,
    ranked_items: Int32Array,
) -> int:
    """Write the best items of every list to `ranked_items`, and return their number.

    `bin_by_item` and `bin_ends` are scratch space, which each list reuses.
    """
    first_item = 0
    count = 0
    for list_index in range(list_count):
        length = lengths[list_index]
        if length:
            largest_bin = _sort_into_bins(scores, first_item, length, bin_by_item, bin_ends, ranked_items, count)
            kept = min(length, top_k)
            # The cut may fall inside a bin. Any item of that bin could make the cut, so all of it is sorted.
            item_at_cut = ranked_items[count + kept - 1]
            items_to_sort = bin_ends[bin_by_item[item_at_cut - first_item]]
            _sort_exactly(
                ranked_items, count, count + items_to_sort, largest_bin, scores, id_data, id_offsets, id_by_item
            )
            first_item += length
            count += kept
    return count


@compiled_helper
def _sort_into_bins(
    scores: Float64Array,
    first_item: int,
    length: int,
    bin_by_item: Int32Array,
    bin_ends: Int32Array,
    output: Int32Array,
    output_start: int,
) -> int:
    """Write one list's items to `output` in the order of their bins, and return the size of the largest bin.

    Afterwards, `bin_by_item[n]` is the bin of the list's item n, and `bin_ends[b]` is the number of items in the bins
    up to and including b. Bin 0 has the highest scores.
    """
    low = scores[first_item]
    high = scores[first_item]
    bin_count = _BINS_PER_ITEM * length
    for item in range(first_item, first_item + length):
        low = min(low, scores[item])
        high = max(high, scores[item])
    # The scores are halved because the difference between two of them may overflow.
    scale = bin_count / (high / 2 - low / 2)

    # First, `bin_ends` counts the items in each bin.
    for bin_index in range(bin_count):
        bin_ends[bin_index] = 0
    for index in range(length):
        position = (high / 2 - scores[first_item + index] / 2) * scale
        # The last bin also takes the lowest score, and the NaN that results when all scores are equal.
        bin_by_item[index] = int(position) if 0 <= position < bin_count else bin_count - 1
        bin_ends[bin_by_item[index]] += 1

    # Next, each count is replaced by the position where its bin starts.
    bin_start = 0
    largest_bin = 0
    for bin_index in range(bin_count):
        bin_size = bin_ends[bin_index]
        largest_bin = max(largest_bin, bin_size)
        bin_ends[bin_index] = bin_start
        bin_start += bin_size

    # Placing an item advances its bin's position, which therefore finishes at the bin's end.
    for index in range(length):
        output[output_start + bin_ends[bin_by_item[index]]] = first_item + index
        bin_ends[bin_by_item[index]] += 1
    return largest_bin


@compiled_helper
def _sort_exactly(
    items: Int32Array,
    start: int,
    stop: int,
    largest_bin: int,
    scores: Float64Array,
    id_data: UInt8Array,
    id_offsets: Int32Array,
    id_by_item: Int32Array,
) -> None:
    """Sort `items[start:stop]`, which are already in the order of their bins, by score and then by id.

    This is Shell sort with the gaps ..., 13, 4, 1. An item only moves within its bin, so the first gap is chosen to be
    at least a ninth of the largest bin. Usually that makes it a single pass of insertion sort. The larger gaps prevent
    quadratic time when ties or an outlier put many items in one bin.
    """
    gap = 1
    while 9 * gap < largest_bin:
        gap = 3 * gap + 1
    while gap:
        for unsorted_position in range(start + gap, stop):
            item = items[unsorted_position]
            position = unsorted_position
            while position - gap >= start:
                earlier = items[position - gap]
                if scores[earlier] > scores[item]:
                    break
                is_tie = scores[earlier] == scores[item]
                if is_tie and not is_smaller_id(id_data, id_offsets, id_by_item[item], id_by_item[earlier]):
                    break
                items[position] = earlier
                position -= gap
            items[position] = item
        gap //= 3
