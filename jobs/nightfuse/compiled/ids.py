"""Ids as Arrow holds them: id n is the bytes from `starts[n]` to `starts[n + 1]`. Nothing reads past an id's end."""

import numpy as np
from numpy import uint64

from nightfuse.compiled import Bytes, Ints, Words, helper, loop


@helper
def _four(data: Bytes, at: int) -> uint64:
    """LLVM makes one load of this."""
    low = uint64(data[at]) | uint64(data[at + 1]) << uint64(8)
    return low | uint64(data[at + 2]) << uint64(16) | uint64(data[at + 3]) << uint64(24)


@helper
def _eight(data: Bytes, at: int) -> uint64:
    return _four(data, at) | _four(data, at + 4) << uint64(32)


@helper
def _end(data: Bytes, start: int, stop: int) -> uint64:
    """The last eight bytes, or all of fewer."""
    if stop - start >= 8:
        return _eight(data, stop - 8)
    if stop - start >= 4:
        return _four(data, start) | _four(data, stop - 4) << uint64(32)
    word = uint64(0)
    for at in range(start, stop):
        word = word << uint64(8) | uint64(data[at])
    return word


@helper
def mixed(word: uint64) -> uint64:
    """The last step of SplitMix64: one to one, and each bit moves all the others."""
    word = (word ^ word >> uint64(30)) * uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> uint64(27)) * uint64(0x94D049BB133111EB)
    return word ^ word >> uint64(31)


@helper
def hash_of(data: Bytes, start: int, stop: int) -> uint64:
    """The digest of stored lists rests on it, so it must never change."""
    hashed, at = uint64(stop - start + 1) * uint64(0x9E3779B97F4A7C15), start
    while at + 8 < stop:
        hashed, at = mixed(hashed ^ _eight(data, at)), at + 8
    return mixed(hashed ^ _end(data, start, stop))


@helper
def are_same(data: Bytes, starts: Ints, one: int, other: int) -> bool:
    first, second, size = starts[one], starts[other], starts[one + 1] - starts[one]
    if size != starts[other + 1] - second:
        return False
    at = 0
    while at + 8 < size and _eight(data, first + at) == _eight(data, second + at):
        at += 8
    return at + 8 >= size and _end(data, first, first + size) == _end(data, second, second + size)


@helper
def shared_bytes(data: Bytes, first: int, second: int, most: int) -> int:
    at = 0
    while at + 4 <= most and _four(data, first + at) == _four(data, second + at):
        at += 4
    while at < most and data[first + at] == data[second + at]:
        at += 1
    return at


@helper
def is_before(data: Bytes, starts: Ints, one: int, other: int) -> bool:
    size, other_size = starts[one + 1] - starts[one], starts[other + 1] - starts[other]
    at = shared_bytes(data, starts[one], starts[other], min(size, other_size))
    return data[starts[one] + at] < data[starts[other] + at] if at < min(size, other_size) else size < other_size


@helper
def _put_four(word: uint64, target: Bytes, at: int) -> None:
    target[at], target[at + 1] = np.uint8(word), np.uint8(word >> uint64(8))
    target[at + 2], target[at + 3] = np.uint8(word >> uint64(16)), np.uint8(word >> uint64(24))


@helper
def copy(source: Bytes, start: int, size: int, target: Bytes, at: int) -> None:
    done = 0
    while done + 4 < size:
        _put_four(_four(source, start + done), target, at + done)
        done += 4
    if size >= 4:
        _put_four(_four(source, start + size - 4), target, at + size - 4)
    else:
        for done in range(size):
            target[at + done] = source[start + done]


@loop
def hash_all(data: Bytes, starts: Ints, count: int, hashes: Words) -> int:
    for number in range(count):
        hashes[number] = hash_of(data, starts[number], starts[number + 1])
    return count
