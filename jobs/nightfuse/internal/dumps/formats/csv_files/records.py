"""Cut CSV and TSV text into chunks of whole records, where a record can span several lines.

`reader` does this before Arrow parses each chunk. A quote that closes some lines later can mean two things:

    q1,d1,1,"It was
    q1,d2,2,a screen of 27"

This is either one row with a text of two lines, or two rows that each have a stray quote. Choosing wrongly would lose
a hit or invent one. So each such record is examined, and the file is refused if it does not show which is meant.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from nightfuse.errors import DumpError
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats.csv_files.header import Header, split_cells
from nightfuse.internal.dumps.formats.csv_files.quoting import Quoting, quote_literal_cells
from nightfuse.internal.dumps.formats.source import Chunk, build_long_line_error
from nightfuse.internal.dumps.schema import name_rules

# A lone quote in the middle of a TSV cell. A writer that quotes cells would have doubled or escaped it.
_UNESCAPED_QUOTE = re.compile(rb'"(?<=[^"\t\n\\]")[^"\t\n]')


@dataclass(frozen=True)
class PendingChunk:
    """A chunk of whole records, of which those that span several lines have not been examined yet.

    Examining them is a separate step because it is slow. Tasks that share a file round-robin all have to cut the whole
    file into chunks, but each calls `split_stray_quote_records` only on its own chunks.

    Attributes:
        chunk: The records, as standard CSV.
        header: The file's columns and delimiter.
        needs_examining: Whether the chunk may have records that span several lines.
        writer_never_quotes: Whether the text so far has shown that the file's writer does not quote cells.
    """

    chunk: Chunk
    header: Header
    needs_examining: bool
    writer_never_quotes: bool

    def split_stray_quote_records(self) -> Chunk:
        """Return the chunk, after splitting up each record that is really several rows with stray quotes.

        Raises:
            DumpError: A record could be either one row or several.
        """
        if not self.needs_examining or self.header.quotes == "standard":
            return self.chunk
        data = self.chunk.data
        quoting = Quoting(self.header.delimiter)
        parts = []
        copied_up_to = 0
        for record in quoting.find_multiline_records(data):
            lines = record[0].split(b"\n")[:-1]
            next_line = data[record.end() : data.find(b"\n", record.end())]
            record_kind = _classify_record(lines, next_line, self.header, self.writer_never_quotes)
            if record_kind == "ambiguous":
                first_line = self.chunk.first_line + data.count(b"\n", 0, record.start())
                raise DumpError(
                    f"lines {first_line} to {first_line + len(lines) - 1} are either one row with a quoted cell of "
                    "several lines, or rows of their own with stray quotes. "
                    f"{self.header.advice_on_quotes}"
                )
            if record_kind == "several rows":
                parts.append(data[copied_up_to : record.start()])
                parts.extend(quoting.standardize(line + b"\n", is_complete=True) for line in lines)
                copied_up_to = record.end()
        parts.append(data[copied_up_to:])
        return replace(self.chunk, data=b"".join(parts))


def cut_into_whole_records(chunks: Iterator[Chunk], header: Header, lines_to_skip: int) -> Iterator[PendingChunk]:
    """Cut chunks of whole lines again, so that none ends inside a quoted cell.

    Args:
        chunks: Consecutive chunks, of which the first starts with a record.
        header: The file's columns and delimiter.
        lines_to_skip: How many lines to drop from the start of the first chunk, such as the header line.

    Raises:
        DumpError: A quote in a CSV file is never closed, or stays open for longer than the limit for a line. In TSV,
            which is often written without quoting, such a quote is taken as a stray one instead.
    """
    quoting = Quoting(header.delimiter)
    is_tsv = header.delimiter == "\t"
    writer_never_quotes = False
    open_record = b""
    line = lines_to_skip + 1
    for chunk in chunks:
        data = open_record + chunk.data
        open_record = b""
        is_first_chunk = chunk.line_in_slice == 1
        if is_first_chunk:
            data = data.split(b"\n", lines_to_skip)[-1]
        if header.quotes == "literal":
            data = quote_literal_cells(data, header.delimiter, len(header.names))

        needs_examining = not quoting.has_only_plain_lines(data)
        if needs_examining:
            if is_tsv and not writer_never_quotes:
                writer_never_quotes = bool(_UNESCAPED_QUOTE.search(data))
            data, open_record = quoting.split_off_open_record(data)
            if is_tsv and len(open_record) > limits.MAX_LINE_BYTES:
                data += quoting.standardize(open_record, is_complete=True)
                open_record = b""

        yield PendingChunk(replace(chunk, data=data, line_in_slice=line), header, needs_examining, writer_never_quotes)
        line += data.count(b"\n")
        if len(open_record) > limits.MAX_LINE_BYTES:
            raise build_long_line_error(chunk.count_lines_before_slice() + line)

    if not open_record:
        return
    if not is_tsv:
        line_in_file = chunk.count_lines_before_slice() + line
        raise DumpError(f"line {line_in_file} opens a quote that is never closed. Is the file cut off?")
    data = quoting.standardize(open_record, is_complete=True)
    last_chunk = replace(chunk, data=data, line_in_slice=line, lacks_final_newline=False)
    yield PendingChunk(last_chunk, header, needs_examining=False, writer_never_quotes=writer_never_quotes)


def _classify_record(
    lines: list[bytes], next_line: bytes, header: Header, writer_never_quotes: bool
) -> Literal["one row", "several rows", "ambiguous"]:
    """Decide whether the lines that a pair of quotes joins are one row, or rows of their own.

    Most writers of CSV quote their cells, whereas many writers of TSV do not. So the same evidence can lead to
    different results for CSV and for TSV.

    Args:
        lines: The record's lines, without their line ends.
        next_line: The line after the record, which is empty at the end of a chunk.
        header: The file's columns and delimiter.
        writer_never_quotes: Whether the file has shown that its writer does not quote cells.
    """
    is_tsv = header.delimiter == "\t"
    if not is_tsv and not _could_be_row(lines[-1], header):
        return "one row"

    width = len(header.names)
    rows = [split_cells(line.decode(), header.delimiter) for line in lines]
    width_as_one_row = len(split_cells(b" ".join(lines).decode(), header.delimiter))
    could_be_one_row = width_as_one_row == width and not writer_never_quotes
    could_be_several_rows = len(rows[0]) == width and len(rows[-1]) == width

    if not could_be_several_rows:
        # If the widths fit neither case, TSV lines with tabs are kept apart, so that one bad row hides no others.
        if is_tsv and not could_be_one_row and any(b"\t" in line for line in lines[1:]):
            return "several rows"
        return "one row"
    if not could_be_one_row:
        return "several rows"

    # The widths fit both cases. Real rows tend to share a query id with their neighbours, and lines of a text do not.
    query_column = _find_query_column(header)
    rows.append(split_cells(next_line.decode(), header.delimiter))
    has_same_query_as_next = [
        len(row) == len(next_row) == width and row[query_column] == next_row[query_column]
        for row, next_row in pairwise(rows)
    ]
    if is_tsv:
        return "several rows" if has_same_query_as_next[0] or has_same_query_as_next[-1] else "ambiguous"
    return "ambiguous" if any(has_same_query_as_next) else "one row"


def _could_be_row(line: bytes, header: Header) -> bool:
    """Check quickly, by counting delimiters, whether a line could have one cell for each column."""
    delimiter = header.delimiter.encode()
    surplus = line.count(delimiter) + 1 - len(header.names)
    # Surplus delimiters can only be inside a quoted cell.
    return surplus == 0 or (surplus > 0 and delimiter + b'"' in line)


def _find_query_column(header: Header) -> int:
    """Return the index of the column of query ids, or 0 if the header does not show it."""
    # A role is what a column holds, such as `query_id` or `score`.
    if header.roles:
        return int(header.roles.get("query_id", 1)) - 1
    for column, name in enumerate(header.names):
        if name_rules.is_name_for_role(name, "query_id"):
            return column
    return 0
