"""Hash, compare and copy ids inside compiled loops.

Ids are passed as Arrow stores strings: `data` holds the UTF-8 bytes of all of them, and id n is
`data[offsets[n] : offsets[n + 1]]`. For example, "d1" and "d23" are `data = b"d1d23"` and `offsets = [0, 2, 5]`.

For speed, the functions handle four or eight bytes at a time, but only `append_bytes` reads past an id. When the
length is not a multiple of that step, the last read overlaps the one before. An id of 11 bytes is read as bytes 0 to 7
and then bytes 3 to 10.

The constants are wrapped in `uint64` because Numba would otherwise mix signed and unsigned integers, and change the
type of the result.
"""

import numpy as np
from numpy import uint64

from nightfuse.internal.compiled import Int32Array, UInt8Array, UInt64Array, compiled_helper, compiled_loop

# These are the constants of the SplitMix64 generator. The first is 2^64 divided by the golden ratio.
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_FIRST_MIX_MULTIPLIER = 0xBF58476D1CE4E5B9
_SECOND_MIX_MULTIPLIER = 0x94D049BB133111EB

_SHORT_BYTES = 16


@compiled_loop
def hash_ids(data: UInt8Array, offsets: Int32Array, count: int, hashes: UInt64Array) -> int:
    """Write the hashes of the first `count` ids to `hashes`, and return `count`."""
    for index in range(count):
        hashes[index] = hash_bytes(data, offsets[index], offsets[index + 1])
    return count


@compiled_helper
def hash_bytes(data: UInt8Array, start: int, stop: int) -> uint64:
    """Return a 64-bit hash of `data[start:stop]`. It must never change, since `lists.content_digest` uses it."""
    hashed = uint64(stop - start + 1) * uint64(_GOLDEN_RATIO)
    position = start
    while position + 8 < stop:
        hashed = mix_bits(hashed ^ _read_8_bytes(data, position))
        position += 8
    return mix_bits(hashed ^ _read_tail(data, start, stop))


@compiled_helper
def mix_bits(word: uint64) -> uint64:
    """Scramble a word so that each of its bits affects every bit of the result. Distinct words stay distinct.

    This is the last step of SplitMix64. Stored content digests depend on it, so it must never change.
    """
    word = (word ^ (word >> uint64(30))) * uint64(_FIRST_MIX_MULTIPLIER)
    word = (word ^ (word >> uint64(27))) * uint64(_SECOND_MIX_MULTIPLIER)
    return word ^ (word >> uint64(31))


@compiled_helper
def is_same_id(data: UInt8Array, offsets: Int32Array, index: int, other_index: int) -> bool:
    """Return whether the ids at two indices have the same bytes."""
    start = offsets[index]
    other_start = offsets[other_index]
    size = offsets[index + 1] - offsets[index]
    if size != offsets[other_index + 1] - other_start:
        return False
    matched = 0
    while matched + 8 < size and _read_8_bytes(data, start + matched) == _read_8_bytes(data, other_start + matched):
        matched += 8
    reached_tail = matched + 8 >= size
    return reached_tail and _read_tail(data, start, start + size) == _read_tail(data, other_start, other_start + size)


@compiled_helper
def is_smaller_id(data: UInt8Array, offsets: Int32Array, index: int, other_index: int) -> bool:
    """Return whether the id at `index` sorts before the id at `other_index` by their bytes."""
    size = offsets[index + 1] - offsets[index]
    other_size = offsets[other_index + 1] - offsets[other_index]
    shorter_size = min(size, other_size)
    prefix_size = measure_common_prefix(data, offsets[index], offsets[other_index], shorter_size)
    if prefix_size < shorter_size:
        return data[offsets[index] + prefix_size] < data[offsets[other_index] + prefix_size]
    return size < other_size


@compiled_helper
def measure_common_prefix(data: UInt8Array, start: int, other_start: int, limit: int) -> int:
    """Return how many consecutive bytes are equal from two positions in `data` onwards, up to `limit`."""
    size = 0
    while size + 4 <= limit and _read_4_bytes(data, start + size) == _read_4_bytes(data, other_start + size):
        size += 4
    while size < limit and data[start + size] == data[other_start + size]:
        size += 1
    return size


@compiled_helper
def copy_bytes(source: UInt8Array, source_start: int, size: int, target: UInt8Array, target_start: int) -> None:
    """Copy `size` bytes from a position in `source` to a position in `target`."""
    copied = 0
    while copied + 4 < size:
        _write_4_bytes(_read_4_bytes(source, source_start + copied), target, target_start + copied)
        copied += 4
    if size >= 4:
        _write_4_bytes(_read_4_bytes(source, source_start + size - 4), target, target_start + size - 4)
    else:
        for index in range(size):
            target[target_start + index] = source[source_start + index]


@compiled_helper
def append_bytes(
    source: UInt8Array, source_start: int, size: int, target: UInt8Array, target_start: int, room: int
) -> None:
    """Copy `size` bytes into a target that is being filled in order. Bytes after the copy may be overwritten.

    A short id is copied as 16 bytes, which takes no branches, and whatever is appended next overwrites the surplus.
    `room` is the number of bytes that both arrays have from their positions on.
    """
    if size <= _SHORT_BYTES <= room:
        first_word = _read_8_bytes(source, source_start)
        second_word = _read_8_bytes(source, source_start + 8)
        _write_8_bytes(first_word, target, target_start)
        _write_8_bytes(second_word, target, target_start + 8)
    else:
        copy_bytes(source, source_start, size, target, target_start)


@compiled_helper
def _read_4_bytes(data: UInt8Array, start: int) -> uint64:
    """Read four bytes as a little-endian integer. LLVM turns this into a single load."""
    low = uint64(data[start]) | uint64(data[start + 1]) << uint64(8)
    return low | uint64(data[start + 2]) << uint64(16) | uint64(data[start + 3]) << uint64(24)


@compiled_helper
def _read_8_bytes(data: UInt8Array, start: int) -> uint64:
    return _read_4_bytes(data, start) | _read_4_bytes(data, start + 4) << uint64(32)


@compiled_helper
def _read_tail(data: UInt8Array, start: int, stop: int) -> uint64:
    """Return a word made of the last eight bytes of `data[start:stop]`, or of all its bytes if it has fewer."""
    if stop - start >= 8:
        return _read_8_bytes(data, stop - 8)
    if stop - start >= 4:
        return _read_4_bytes(data, start) | _read_4_bytes(data, stop - 4) << uint64(32)
    word = uint64(0)
    for position in range(start, stop):
        word = word << uint64(8) | uint64(data[position])
    return word


@compiled_helper
def _write_4_bytes(word: uint64, target: UInt8Array, start: int) -> None:
    """Write the low four bytes of a word in little-endian order."""
    target[start] = np.uint8(word)
    target[start + 1] = np.uint8(word >> uint64(8))
    target[start + 2] = np.uint8(word >> uint64(16))
    target[start + 3] = np.uint8(word >> uint64(24))


@compiled_helper
def _write_8_bytes(word: uint64, target: UInt8Array, start: int) -> None:
    _write_4_bytes(word, target, start)
    _write_4_bytes(word >> uint64(32), target, start + 4)
