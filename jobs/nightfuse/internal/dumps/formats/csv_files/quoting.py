"""Tell quoted cells from stray quotes in CSV and TSV, and rewrite the text so that any CSV parser reads it correctly.

Many writers never quote, especially writers of TSV, so a cell may just happen to start with a quote. A CSV parser would
drop that quote from an id, or swallow every row up to the next quote. The rule here is that a cell is quoted only if
its quote closes at the cell's end. Any other quote is a stray one, and is part of the text. So `"a,b"` is a quoted
cell with the value `a,b`, whereas `"Jaws" review` keeps both of its quotes.
"""

import re
from collections.abc import Iterator

# What can be between a cell's quotes: anything but a quote, or a doubled quote. The quantifiers in this module are
# possessive (`++` and `*+`), so that a failed match does not backtrack through megabytes of text.
_QUOTED_TEXT = rb'(?:[^"]++|"")*+'
_QUOTED_TEXT_ON_ONE_LINE = rb'(?:[^"\n]++|"")*+'
_BACKSLASH_ESCAPED_TEXT = rb'(?:[^"\\]++|\\.)*+'


class Quoting:
    r"""The quoting rules for one delimiter.

    All methods take UTF-8 text that starts at the start of a record, and whose lines each end in a line feed.

    Example:
        >>> Quoting(",").split_off_open_record(b'q1, "a,b" \nq2,"Two\n')
        (b'q1,"a,b"\n', b'q2,"Two\n')
    """

    def __init__(self, delimiter: str) -> None:
        separator = re.escape(delimiter).encode()
        padding = b"" if delimiter == " " else b" *+"

        # These patterns match text that is standard CSV already.
        unquoted_cell = rb'(?!%s")[^%s\n]*+' % (padding, separator)
        cell = rb'(?:"%s"|%s)' % (_QUOTED_TEXT, unquoted_cell)
        one_line_cell = rb'(?:"%s"|%s)' % (_QUOTED_TEXT_ON_ONE_LINE, unquoted_cell)
        record = rb"%s(?:%s%s)*+\n" % (cell, separator, cell)
        one_line_record = rb"%s(?:%s%s)*+\n" % (one_line_cell, separator, one_line_cell)
        self._record = re.compile(record)
        self._records = re.compile(rb"(?:%s)*+" % record)
        self._one_line_records = re.compile(rb"(?:%s)*+" % one_line_record)

        # These patterns match one cell that starts with a quote, and may have to be rewritten.
        cell_start = rb"(?<![^%s\n])%s" % (separator, padding)
        cell_end = rb"(?=[%s\n])" % separator
        closed = rb'(?P<closed>"%s")%s%s' % (_QUOTED_TEXT, padding, cell_end)
        still_open = rb'"%s\Z' % _QUOTED_TEXT
        stray = rb'(?P<stray>"[^%s\n]*+)' % separator
        self._cell_in_complete_text = re.compile(rb"%s(?:%s|%s)" % (cell_start, closed, stray))
        self._cell_in_partial_text = re.compile(rb"%s(?:%s|%s|%s)" % (cell_start, closed, still_open, stray))
        self._escaped_cell = re.compile(rb'%s"%s"%s' % (cell_start, _BACKSLASH_ESCAPED_TEXT, cell_end), re.DOTALL)

    def has_only_plain_lines(self, data: bytes) -> bool:
        """Return whether every line is a whole record in standard CSV, so that the text needs no further work."""
        return b'"' not in data or _skip(self._one_line_records, data, 0) == len(data)

    def split_off_open_record(self, data: bytes) -> tuple[bytes, bytes]:
        """Rewrite a part of a file as standard CSV, and split off its last record if that is not finished.

        Returns:
            The whole records, and the record whose quote is still open at the end of `data`. The open record is empty
            if no quote is open.
        """
        if b'"' not in data:
            return data, b""
        standard_end = _skip(self._records, data, 0)

        # Spark writes a quote inside a quoted cell as \". Since a backslash can also be plain text, it is taken as an
        # escape only if that makes more of the text valid.
        if standard_end < len(data) and b'\\"' in data:
            unescaped = self._escaped_cell.sub(_replace_backslash_escapes, data)
            unescaped_end = _skip(self._records, unescaped, 0)
            if unescaped_end > standard_end:
                data = unescaped
                standard_end = unescaped_end

        if standard_end < len(data):
            data = data[:standard_end] + self.standardize(data[standard_end:], is_complete=False)
            standard_end = _skip(self._records, data, standard_end)
        return data[:standard_end], data[standard_end:]

    def standardize(self, data: bytes, is_complete: bool) -> bytes:
        """Remove the spaces around quoted cells, and properly quote each cell that starts with a stray quote.

        Args:
            data: The text to rewrite.
            is_complete: Whether no more text follows. If so, a quote that is never closed is a stray one. Otherwise it
                is left as it is, because it may still close.
        """
        pattern = self._cell_in_complete_text if is_complete else self._cell_in_partial_text
        return pattern.sub(_standardize_cell, data)

    def find_record_starts(self, records: bytes) -> list[int]:
        """Return the byte offset of each record in standard CSV."""
        return [record.start() for record in self._record.finditer(records)]

    def find_multiline_records(self, records: bytes) -> Iterator[re.Match[bytes]]:
        """Yield a match for each record in standard CSV that spans several lines."""
        offset = _skip(self._one_line_records, records, 0)
        while record := self._record.match(records, offset):
            yield record
            offset = _skip(self._one_line_records, records, record.end())


def quote_literal_cells(data: bytes, delimiter: str, width: int) -> bytes:
    r"""Rewrite lines whose writer never quotes as standard CSV. The last of `width` cells takes the rest of its line.

    Example:
        >>> quote_literal_cells(b'1,5" disk\n2,a,b\n3,c\n', ",", width=2)
        b'"1","5"" disk"\n"2","a,b"\n3,c\n'
    """
    separator = delimiter.encode()
    lines = data.split(b"\n")
    for index, line in enumerate(lines):
        if b'"' in line or line.count(separator) >= width:
            cells = line.replace(b'"', b'""').split(separator, width - 1)
            lines[index] = separator.join(b'"%s"' % cell for cell in cells)
    return b"\n".join(lines)


def _skip(pattern: re.Pattern[bytes], data: bytes, offset: int) -> int:
    """Return the offset just after the text that a pattern matches at `offset`."""
    match = pattern.match(data, offset)
    return match.end() if match else offset


def _standardize_cell(cell: re.Match[bytes]) -> bytes:
    if cell["stray"]:
        return b'"%s"' % cell["stray"].replace(b'"', b'""')
    if cell["closed"]:
        return cell["closed"]
    return cell[0]  # The cell is still open.


def _replace_backslash_escapes(cell: re.Match[bytes]) -> bytes:
    """Turn each escaped quote in a cell into a doubled quote, and each escaped backslash into a plain one."""
    return re.sub(rb'\\([\\"])', lambda escape: b'""' if escape[1] == b'"' else escape[1], cell[0])
