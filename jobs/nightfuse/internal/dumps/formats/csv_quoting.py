"""Quotes in CSV and TSV.

Many writers, of TSV above all, never quote, so a cell may just happen to start with a quote. A CSV parser would drop
that from an id, or swallow every row up to the next one. Here a cell is quoted only if the quote closes at its end.
"""

import re
from collections.abc import Iterator


class Quoting:
    def __init__(self, delimiter: str) -> None:
        mark = re.escape(delimiter).encode()
        inside = rb'(?:[^"]++|"")*+'
        spaces = b"" if delimiter == " " else b" *+"
        cell = rb'(?:"%s"|(?!%s")[^%s\n]*+)' % (inside, spaces, mark)
        self.record = re.compile(rb"%s(?:%s%s)*+\n" % (cell, mark, cell))
        self._records = re.compile(rb"(?:%s)*+" % self.record.pattern)
        short = cell.replace(inside, rb'(?:[^"\n]++|"")*+')
        self._one_line_records = re.compile(rb"(?:%s(?:%s%s)*+\n)*+" % (short, mark, short))
        closed = rb'(?P<closed>"%s")%s(?=[%s\n])' % (inside, spaces, mark)
        start = rb"(?<![^%s\n])%s" % (mark, spaces)
        stray = rb'(?P<stray>"[^%s\n]*+)' % mark
        self._escaped = re.compile(rb'%s"(?:[^"\\]++|\\.)*+"(?=[%s\n])' % (start, mark), re.DOTALL)
        self._at_end = re.compile(rb"%s(?:%s|%s)" % (start, closed, stray))
        self._midway = re.compile(rb'%s(?:%s|"%s\Z|%s)' % (start, closed, inside, stray))

    def split(self, data: bytes) -> tuple[bytes, bytes]:
        """The whole records, as any CSV parser reads them rightly, and a last one whose quote is still open."""
        if b'"' not in data:
            return data, b""
        end = self._end(data, 0)
        if end < len(data) and b'\\"' in data:  # as Spark writes a quote inside a quoted cell
            doubled = self._escaped.sub(
                lambda cell: re.sub(rb"\\([\\\"])", lambda mark: b'""' if mark[1] == b'"' else mark[1], cell[0]), data
            )
            if self._end(doubled, 0) > end:
                data, end = doubled, self._end(doubled, 0)
        if end < len(data):
            data = data[:end] + self.mended(data[end:], at_end=False)
            end = self._end(data, end)
        return data[:end], data[end:]

    def is_plain(self, data: bytes) -> bool:
        """Whether each line is a record, as it stands."""
        return b'"' not in data or self._past_one_line_records(data, 0) == len(data)

    def spanning(self, records: bytes) -> Iterator[re.Match[bytes]]:
        """Those that have several lines."""
        place = 0
        while record := self.record.match(records, self._past_one_line_records(records, place)):
            yield record
            place = record.end()

    def _past_one_line_records(self, data: bytes, start: int) -> int:
        records = self._one_line_records.match(data, start)
        return records.end() if records else start

    def _end(self, data: bytes, start: int) -> int:
        records = self._records.match(data, start)
        return records.end() if records else start

    def mended(self, data: bytes, at_end: bool) -> bytes:
        """Without spaces around quoted cells, and with stray quotes quoted."""

        def mend(cell: re.Match[bytes]) -> bytes:
            return b'"%s"' % cell["stray"].replace(b'"', b'""') if cell["stray"] else cell["closed"] or cell[0]

        return (self._at_end if at_end else self._midway).sub(mend, data)
