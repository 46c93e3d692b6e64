"""Find the hits that are the same document in the same list. Both fusing and dropping duplicates rest on this."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.arrays import changes, codes, mask, stable_order, text_bytes

_WINDOW = 16
# For each length up to the window's, the mask that keeps so many bytes.
_MASKS = (np.tri(_WINDOW + 1, _WINDOW, -1, np.uint8) * 255).view(np.uint64)
_ODD = (0x9E3779B97F4A7C15, 0xC4CEB9FE1A85EC53, 0xFF51AFD7ED558CCD)


def representatives(doc_ids: pa.Array, lists: np.ndarray) -> np.ndarray:
    """For each hit, one hit that stands for all those with its list and its id.

    A cheap hash proposes the match and the ids themselves confirm it, so the hash decides only the speed.
    """
    if len(lists) < 1024:
        return _by_sorting(doc_ids, lists)
    hashes, itself = _hashes(doc_ids, lists), np.arange(len(lists), dtype=np.int32)
    found = _last_in_slot(hashes, itself)
    # Equal hashes share a slot, so either all of them have met their like or none has.
    crowded_out = np.flatnonzero(hashes.take(found) != hashes)
    while len(crowded_out):
        rest = hashes.take(crowded_out)
        found[crowded_out] = again = _last_in_slot(rest * _ODD[2], crowded_out)
        crowded_out = crowded_out[hashes.take(again) != rest]
    others = np.flatnonzero(found != itself)
    proposed = found.take(others)
    same = mask(pc.equal(doc_ids.take(others), doc_ids.take(proposed))) & (lists.take(others) == lists.take(proposed))
    if not same.all():
        left = others[~same]
        found[left] = left[_by_sorting(doc_ids.take(left), lists[left])]
    return found


def _last_in_slot(hashes: np.ndarray, hits: np.ndarray) -> np.ndarray:
    bits = max(len(hits).bit_length() + 2, 16)
    slots = (hashes >> (64 - bits)).view(np.int64)
    table = np.empty(1 << bits, np.int32)
    table[slots] = hits
    return table.take(slots).astype(np.intp)


def _hashes(doc_ids: pa.Array, lists: np.ndarray) -> np.ndarray:
    """Of the list, and of sixteen bytes each from the start, the end and the middle of the id."""
    data, offsets = text_bytes(doc_ids)
    padded = np.concatenate([data, np.zeros(_WINDOW, np.uint8)])
    windows = np.ndarray(len(data) + 1, f"V{_WINDOW}", padded, strides=(1,))
    starts, lengths = offsets[:-1].astype(np.intp), np.diff(offsets)
    inside = _MASKS.take(lengths, axis=0, mode="clip")
    places = [starts]
    if lengths.max() > _WINDOW:
        last = np.maximum(lengths - _WINDOW, 0)
        places += [starts + last, starts + (last >> 1)]
    hashes = lists.astype(np.uint64)
    for place in places:
        words = windows[place].view(np.uint64).reshape(-1, 2)
        words &= inside
        for word, odd in zip(words.T, _ODD, strict=False):
            hashes *= odd
            hashes ^= hashes >> 32
            hashes += word
    hashes ^= hashes >> 32
    hashes *= _ODD[2]
    return hashes


def _by_sorting(doc_ids: pa.Array, lists: np.ndarray) -> np.ndarray:
    keys = codes(doc_ids) * np.int64(lists.max(initial=0) + 1) + lists
    order = stable_order(keys)
    first = changes(keys[order])
    found = np.empty(len(keys), np.intp)
    found[order] = order[first][np.cumsum(first) - 1]
    return found
