"""The order of a ranking: highest score first, and of equal scores the smaller doc id by UTF-8 bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.arrays import changes, offsets_of, spans


def best_first(
    lists: np.ndarray, scores: np.ndarray, doc_ids: pa.Array, doc_of: np.ndarray, top_k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best `top_k` items of each list, list after list, and how many each list has.

    Item i belongs to list `lists[i]`, and its id is `doc_ids[doc_of[i]]`. One integer sort on the list and the
    leading bits of the score does nearly all the work; only items that it cannot tell apart are compared in full.
    """
    counts = np.bincount(lists)
    item_bits, list_bits = len(lists).bit_length(), len(counts).bit_length()
    bits = (scores + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
    keys = (bits ^ (~(bits >> 63) & np.int64(2**63 - 1))).view(np.uint64)  # falls as the score rises
    keys >>= list_bits + item_bits
    keys <<= item_bits
    keys |= lists.astype(np.uint64) << (64 - list_bits)
    keys |= np.arange(len(lists), dtype=np.uint64)
    keys.sort()
    order = (keys & ((1 << item_bits) - 1)).view(np.int64)
    keys >>= item_bits

    starts = offsets_of(counts)[:-1]
    kept = np.minimum(counts, top_k)
    # A tie across the cut decides who makes it, so the whole of that tie is settled.
    reach = np.where(kept > 0, np.searchsorted(keys, keys[starts + kept - 1], "right") - starts, 0)
    places = spans(starts, reach)
    first = changes(keys[places])
    tied = ~first
    tied[:-1] |= tied[1:]
    if tied.any():
        places = places[tied]
        items = order[places]
        ties = pa.record_batch({"tie": keys[places], "score": scores[items] + 0.0, "id": doc_ids.take(doc_of[items])})
        settled = pc.sort_indices(ties, [("tie", "ascending"), ("score", "descending"), ("id", "ascending")])
        order[places] = items[settled.to_numpy()]
    return order[spans(starts, kept)], kept
