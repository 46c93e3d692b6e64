"""Where one task's share of an uncompressed text file ends and the next one's begins. Both work it out alike."""

import re

import pyarrow as pa

from nightfuse.internal.dumps import limits

_BLOCK = 1 << 20


def line_start(file: pa.NativeFile, place: int) -> int:
    """The first one at or after this place, or the file's end."""
    return _after(b"\n", file, place - 1) if place else 0


def _after(byte: bytes, file: pa.NativeFile, place: int) -> int:
    for start in range(place, file.size(), _BLOCK >> 4):
        if (found := file.read_at(_BLOCK >> 4, start).find(byte)) >= 0:
            return start + found + 1
    return file.size()


def is_unquoted(before: bytes, delimiter: str) -> bool:
    """Whether the last quote in these lines, if they have one, can only have closed a cell."""
    quote, mark = before.rfind(b'"'), re.escape(delimiter).encode()
    return quote < 0 or bool(
        re.fullmatch(rb'[^"\\\s%s]"[%s\r\n]' % (mark, mark), before[max(quote - 1, 0) : quote + 2])
    )


def record_start(file: pa.NativeFile, place: int, delimiter: str) -> int:
    """The first line start that is surely outside quotes. No quote can be open for longer than a line's limit."""
    place, mark = line_start(file, place), re.escape(delimiter).encode()
    while 0 < place < file.size():
        quote = _last_quote(file, place)
        if quote is None or is_unquoted(file.read_at(3, max(quote - 1, 0)), delimiter):
            break
        block = file.read_at(_BLOCK, place)
        if closing := re.search(rb'"(?<=[^"\\\s%s]")(?=[%s\r\n])[^"\n]*+\n' % (mark, mark), block):
            return place + closing.end()
        if b'"' in block:
            place = line_start(file, place + block.rfind(b'"') + 1)
        else:
            place = line_start(file, min(_after(b'"', file, place), quote + limits.MAX_LINE_BYTES + 2))
    return place


def _last_quote(file: pa.NativeFile, place: int) -> int | None:
    floor, size = max(place - limits.MAX_LINE_BYTES - 1, 0), 4096
    while place > floor:
        start = max(place - size, floor)
        if (found := file.read_at(place - start, start).rfind(b'"')) >= 0:
            return start + found
        place, size = start, _BLOCK
    return None


def lines_before(file: pa.NativeFile, place: int) -> int:
    """It reads all that comes before, so it is asked only for a message."""
    lines = 0
    for start in range(0, place, _BLOCK):
        size = min(_BLOCK, place - start)
        block = file.read_at(size + 1, start)
        lines += block.count(b"\n", 0, size) + block.count(b"\r", 0, size) - block.count(b"\r\n")
    return lines
