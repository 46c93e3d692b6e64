"""Ids as Arrow holds them: id n is the bytes from `starts[n]` to `starts[n + 1]`. Nothing reads past an id's end."""

import numpy as np
from numpy import uint64

from nightfuse.internal.compiled import Int32Array, UInt8Array, UInt64Array, compiled_helper, compiled_loop


@compiled_helper
def _four(data: UInt8Array, at: int) -> uint64:
    """LLVM makes one load of this."""
    low = uint64(data[at]) | uint64(data[at + 1]) << uint64(8)
    return low | uint64(data[at + 2]) << uint64(16) | uint64(data[at + 3]) << uint64(24)


@compiled_helper
def _eight(data: UInt8Array, at: int) -> uint64:
    return _four(data, at) | _four(data, at + 4) << uint64(32)


@compiled_helper
def _end(data: UInt8Array, start: int, stop: int) -> uint64:
    """The last eight bytes, or all of fewer."""
    if stop - start >= 8:
        return _eight(data, stop - 8)
    if stop - start >= 4:
        return _four(data, start) | _four(data, stop - 4) << uint64(32)
    word = uint64(0)
    for at in range(start, stop):
        word = word << uint64(8) | uint64(data[at])
    return word


@compiled_helper
def mix_bits(word: uint64) -> uint64:
    """The last step of SplitMix64: one to one, and each bit moves all the others."""
    word = (word ^ word >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> uint64(27)) * uint64(0x94D049BB133111EB)
    return word ^ word >> uint64(31)


@compiled_helper
def hash_bytes(data: UInt8Array, start: int, stop: int) -> uint64:
    """The digest of stored lists rests on it, so it must never change."""
    hashed, at = uint64(stop - start + 1) * uint64(0x9E3779B97F4A7C15), start
    while at + 8 < stop:
        hashed, at = mix_bits(hashed ^ _eight(data, at)), at + 8
    return mix_bits(hashed ^ _end(data, start, stop))


@compiled_helper
def is_same_id(data: UInt8Array, starts: Int32Array, one: int, other: int) -> bool:
    first, second, size = starts[one], starts[other], starts[one + 1] - starts[one]
    if size != starts[other + 1] - second:
        return False
    at = 0
    while at + 8 < size and _eight(data, first + at) == _eight(data, second + at):
        at += 8
    return at + 8 >= size and _end(data, first, first + size) == _end(data, second, second + size)


@compiled_helper
def measure_common_prefix(data: UInt8Array, first: int, second: int, most: int) -> int:
    at = 0
    while at + 4 <= most and _four(data, first + at) == _four(data, second + at):
        at += 4
    while at < most and data[first + at] == data[second + at]:
        at += 1
    return at


@compiled_helper
def is_smaller_id(data: UInt8Array, starts: Int32Array, one: int, other: int) -> bool:
    size, other_size = starts[one + 1] - starts[one], starts[other + 1] - starts[other]
    at = measure_common_prefix(data, starts[one], starts[other], min(size, other_size))
    return data[starts[one] + at] < data[starts[other] + at] if at < min(size, other_size) else size < other_size


@compiled_helper
def _put_four(word: uint64, target: UInt8Array, at: int) -> None:
    target[at], target[at + 1] = np.uint8(word), np.uint8(word >> uint64(8))
    target[at + 2], target[at + 3] = np.uint8(word >> uint64(16)), np.uint8(word >> uint64(24))


@compiled_helper
def copy_bytes(source: UInt8Array, start: int, size: int, target: UInt8Array, at: int) -> None:
    done = 0
    while done + 4 < size:
        _put_four(_four(source, start + done), target, at + done)
        done += 4
    if size >= 4:
        _put_four(_four(source, start + size - 4), target, at + size - 4)
    else:
        for done in range(size):
            target[at + done] = source[start + done]


@compiled_loop
def hash_ids(data: UInt8Array, starts: Int32Array, count: int, hashes: UInt64Array) -> int:
    for number in range(count):
        hashes[number] = hash_bytes(data, starts[number], starts[number + 1])
    return count
