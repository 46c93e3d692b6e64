"""Where the records of CSV and TSV end. A quote that closes lines later may hold a text, or be two stray ones."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

from nightfuse.errors import DumpError
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.formats.csv_header import Header, split
from nightfuse.internal.dumps.formats.csv_quoting import Quoting
from nightfuse.internal.dumps.formats.source import Chunk, too_long
from nightfuse.internal.dumps.schema import name_rules

_UNESCAPED_QUOTE = re.compile(rb'"(?<=[^"\t\n\\]")[^"\t\n]')


def whole_records(chunks: Iterator[Chunk], header: Header, skipped: int) -> Iterator[Callable[[], Chunk]]:
    """The chunks after `skipped` lines, cut again so that none ends inside quotes. Calling one finishes it."""
    quoting, carried, line = Quoting(header.delimiter), b"", skipped + 1
    is_tsv, never_quotes = header.delimiter == "\t", False
    for chunk in chunks:
        whole = carried + (chunk.data.split(b"\n", skipped)[-1] if chunk.line_in_share == 1 else chunk.data)
        carried = b""
        if not (is_plain := quoting.is_plain(whole)):
            never_quotes = never_quotes or (is_tsv and bool(_UNESCAPED_QUOTE.search(whole)))
            whole, carried = quoting.split(whole)
            if is_tsv and len(carried) > limits.MAX_LINE_BYTES:
                whole, carried = whole + quoting.mended(carried, at_end=True), b""
        cut = partial(replace, chunk, data=whole, line_in_share=line)
        yield cut if is_plain else partial(_settled, cut(), quoting, header, never_quotes)
        line += whole.count(b"\n")
        if len(carried) > limits.MAX_LINE_BYTES:
            raise too_long(chunk.lines_before_share() + line)
    if carried and not is_tsv:
        raise DumpError(
            f"line {chunk.lines_before_share() + line} opens a quote that is never closed. Is the file cut off?"
        )
    if carried:
        yield partial(replace, chunk, data=quoting.mended(carried, at_end=True), line_in_share=line, unterminated=False)


def _settled(chunk: Chunk, quoting: Quoting, header: Header, never_quotes: bool) -> Chunk:
    """With the stray quotes quoted."""
    data, parts, done, mark = chunk.data, [], 0, header.delimiter.encode()
    for record in quoting.spanning(data):
        lines = record[0].split(b"\n")[:-1]
        spare = lines[-1].count(mark) + 1 - len(header.names)
        if header.delimiter != "\t" and (spare < 0 or (spare and mark + b'"' not in lines[-1])):
            continue
        following = data[record.end() : data.find(b"\n", record.end())]
        are_rows = _are_rows(lines, following, header, never_quotes)
        if are_rows is None:
            first = chunk.first_line + data.count(b"\n", 0, record.start())
            raise DumpError(
                f"lines {first} to {first + len(lines) - 1} are either one row with a quoted cell of several lines, or "
                "rows of their own with stray quotes. Leave the texts out, or write it as Parquet or JSON Lines."
            )
        if are_rows:
            parts += [data[done : record.start()], *(quoting.mended(line + b"\n", at_end=True) for line in lines)]
            done = record.end()
    return replace(chunk, data=b"".join([*parts, data[done:]]))


def _are_rows(lines: list[bytes], following: bytes, header: Header, never_quotes: bool) -> bool | None:
    """None where both readings fit. Writers of CSV mostly quote, and those of TSV often do not."""
    width, is_tsv = len(header.names), header.delimiter == "\t"
    rows = [split(line.decode(), header.delimiter) for line in [*lines, following]]
    fit_as_cell = len(split(b" ".join(lines).decode(), header.delimiter)) == width
    if not len(rows[0]) == len(rows[-2]) == width:
        return is_tsv and (never_quotes or not fit_as_cell) and any(b"\t" in line for line in lines[1:])
    if never_quotes or not fit_as_cell:
        return True
    numbered = (place for place, name in enumerate(header.names) if name_rules.is_name_for_role(name, "query_id"))
    query = int(header.roles.get("query_id", 1)) - 1 if header.roles else next(numbered, 0)
    go_on = [len(one) == len(other) == width and one[query] == other[query] for one, other in pairwise(rows)]
    if is_tsv:
        return go_on[0] or go_on[-1] or None
    return None if any(go_on) else False
