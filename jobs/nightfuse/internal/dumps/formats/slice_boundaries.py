"""Find where one task's slice of an uncompressed text file ends and the next task's slice begins.

Several tasks read a large file in parallel, through `source.SourceFile`. The file is first cut into equal ranges of
bytes, and each cut is then moved forward to the start of a record. The tasks on both sides of a cut do that with the
same function. So they agree without talking to each other, and every record is read exactly once.

In TREC and JSON Lines, every line is a record. In CSV a quoted cell can hold line ends, so a cut must also be moved
past any cell that may be open.
"""

import re

import pyarrow as pa

from nightfuse.internal.dumps import limits

# These are the sizes of single reads. Searches read less than a block, because their target is usually close by.
_BLOCK_BYTES = 1 << 20
_FORWARD_SEARCH_BYTES = 64 << 10
_FIRST_BACKWARD_SEARCH_BYTES = 4096


def find_line_start(file: pa.NativeFile, offset: int) -> int:
    r"""Return the offset of the first line that starts at or after `offset`, or the file's size if none does.

    Example:
        >>> file = pa.BufferReader(b"one\ntwo\n")
        >>> [find_line_start(file, offset) for offset in (0, 1, 4, 5)]
        [0, 4, 4, 8]
    """
    if offset == 0:
        return 0
    return _skip_past(b"\n", file, offset - 1)


def find_csv_record_start(file: pa.NativeFile, offset: int, delimiter: str) -> int:
    """Return the start of a line at or after `offset` that is certainly outside quotes, or else the file's size.

    This never has to read the file from its start, because a quoted cell cannot be longer than `MAX_LINE_BYTES`.
    """
    # This matches from a closing quote to the end of its line, provided that no other quote follows on that line.
    closing_quote_to_line_end = _build_closing_quote_pattern(delimiter) + rb'[^"\n]*+\n'
    offset = find_line_start(file, offset)
    while 0 < offset < file.size():
        previous_quote = _find_previous_quote(file, offset)
        if previous_quote is None:
            return offset
        quote_with_neighbours = file.read_at(3, max(previous_quote - 1, 0))
        if ends_outside_quotes(quote_with_neighbours, delimiter):
            return offset

        # A cell may be open here, so the search goes on to a line that leaves no doubt.
        block = file.read_at(_BLOCK_BYTES, offset)
        if closed_line := re.search(closing_quote_to_line_end, block):
            return offset + closed_line.end()
        if b'"' in block:
            offset = find_line_start(file, offset + block.rfind(b'"') + 1)
        else:
            past_next_quote = _skip_past(b'"', file, offset)
            past_longest_cell = previous_quote + limits.MAX_LINE_BYTES + 2
            offset = find_line_start(file, min(past_next_quote, past_longest_cell))
    return offset


def ends_outside_quotes(text: bytes, delimiter: str) -> bool:
    r"""Return whether it is certain that no quoted cell is open at the end of some CSV text.

    That is so if the text has no quote, or if its last quote cannot be an opening or an escaped one.

    Example:
        >>> ends_outside_quotes(b'q1,"a text"\n', ","), ends_outside_quotes(b'q1,"a text\n', ",")
        (True, False)
    """
    last_quote = text.rfind(b'"')
    if last_quote < 0:
        return True
    return re.compile(_build_closing_quote_pattern(delimiter)).match(text, last_quote) is not None


def count_lines_before(file: pa.NativeFile, offset: int) -> int:
    """Count the lines before a byte offset. This reads all of them, so call it only to write a message."""
    lines = 0
    for start in range(0, offset, _BLOCK_BYTES):
        size = min(_BLOCK_BYTES, offset - start)
        # The extra byte reveals a CRLF that straddles two blocks, which must count only once.
        block = file.read_at(size + 1, start)
        lines += block.count(b"\n", 0, size) + block.count(b"\r", 0, size) - block.count(b"\r\n")
    return lines


def _build_closing_quote_pattern(delimiter: str) -> bytes:
    """Return a pattern for a quote that follows an ordinary character and ends its cell."""
    escaped_delimiter = re.escape(delimiter).encode()
    return rb'"(?<=[^"\\\s%s]")(?=[%s\r\n])' % (escaped_delimiter, escaped_delimiter)


def _skip_past(byte: bytes, file: pa.NativeFile, offset: int) -> int:
    """Return the offset just after the next occurrence of a byte, or the file's size if there is none."""
    for start in range(offset, file.size(), _FORWARD_SEARCH_BYTES):
        index = file.read_at(_FORWARD_SEARCH_BYTES, start).find(byte)
        if index >= 0:
            return start + index + 1
    return file.size()


def _find_previous_quote(file: pa.NativeFile, offset: int) -> int | None:
    """Return the offset of the last quote before `offset`, or None if none is near enough to be still open."""
    earliest = max(offset - limits.MAX_LINE_BYTES - 1, 0)
    stop = offset
    read_size = _FIRST_BACKWARD_SEARCH_BYTES
    while stop > earliest:
        start = max(stop - read_size, earliest)
        index = file.read_at(stop - start, start).rfind(b'"')
        if index >= 0:
            return start + index
        stop = start
        read_size = _BLOCK_BYTES
    return None
