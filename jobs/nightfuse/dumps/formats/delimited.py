"""CSV and TSV with a header, and the headerless TSV of MS MARCO and ColBERT."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nightfuse.arrays import mask
from nightfuse.config.ranking import Reading
from nightfuse.dumps import columns, limits, values
from nightfuse.dumps.clean import STRAY_HEADER
from nightfuse.dumps.formats.quoting import Quoting
from nightfuse.dumps.formats.source import Chunk, Source, too_long
from nightfuse.dumps.rows import BadRow, Layout, Rows
from nightfuse.errors import DumpError, Remedy

_DELIMITERS = "\t,;| "
# What pandas writes above columns that have no names.
_NUMBERED_HEADER = ["0", "1", "2", "3"]


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int
    """The last line before the hits."""


def split(line: str, delimiter: str) -> list[str]:
    mended = Quoting(delimiter).mended(line.encode() + b"\n", at_end=True).decode() if '"' in line else line
    return [cell.strip(values.SPACES) for cell in next(csv.reader([mended], delimiter=delimiter), [""]) or [""]]


def delimiter_of(line: str) -> str:
    return "\t" if "\t" in line else max(",;|", key=line.count)


def _has_number(cells: list[str]) -> bool:
    return any(re.fullmatch(r"[\d.]+", cell) for cell in cells)


def has_index(lines: list[str]) -> bool:
    """Whether headerless TSV starts with row numbers. Queries count up too, where each has one hit, at one rank."""
    rows = [line.rstrip().split("\t") for line in lines[:10] if line.strip()]
    if len(rows) < 3 or not all(len(row) in (4, 5) and re.fullmatch("[0-9]{1,18}", row[0]) for row in rows):
        return False
    return (
        len({int(row[0]) - number for number, row in enumerate(rows)}) == 1
        and len({row[2] for row in rows}) > 1
        and any(a[1] == b[1] for a, b in pairwise(rows))
    )


def find_header(head: str, reading: Reading) -> Header | None:
    """The header, which may stand below a title or blank rows."""
    lines = [(number, line) for number, line in enumerate(head.split("\n", 1000)[:1000], 1) if line.strip(_DELIMITERS)]
    for number, line in lines[:10]:
        for delimiter in filter(line.count, _DELIMITERS):
            names = split(line, delimiter)
            # Ids such as `q` and `doc` are column names too, so a line with numbers in it needs more to be a header.
            if (columns.is_flat_hit if _has_number(names) else columns.is_header)(names, reading.columns):
                return Header(names, delimiter, number)
        if len(cells := split(line, delimiter_of(line))) > 2 and _has_number(cells):
            break  # a hit, which must not be passed over as a title
    return None


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    first = source.head.lstrip().partition("\n")[0]
    if not first:
        return
    header = find_header(source.head, reading)
    if header is None:
        names = split(first, delimiter_of(first))
        if len(names) > 2 and not _has_number(names):
            columns.choose(names, reading.columns)
        raise DumpError(
            f"its first line, {first[:100]!r}, is neither a header nor a hit in a known format. Add a header such as "
            "query_id,doc_id,rank, or set ",
            Remedy("format"),
            ". If the file is no dump, leave it out with a glob as the path.",
        )
    yield from _read(source, header, Layout("csv", columns.choose(header.names, reading.columns)))


def read_msmarco(source: Source, reading: Reading) -> Iterator[Rows]:
    return _read_headerless(source, "msmarco", ["query_id", "doc_id", "rank"], reading)


def read_colbert(source: Source, reading: Reading) -> Iterator[Rows]:
    return _read_headerless(source, "colbert", ["query_id", "doc_id", "rank", "score"], reading)


def _read_headerless(source: Source, format: str, names: list[str], reading: Reading) -> Iterator[Rows]:
    first = source.head.lstrip().partition("\n")[0]
    delimiter = delimiter_of(first) if re.search("[\t,;|]", first) else " "
    before = [""] * has_index(source.head.split("\n", 10))
    after = [""] * (len(split(first, delimiter)) - len(before + names)) if first.endswith(delimiter) else []
    numbered = source.head.partition("\n")[0].split(delimiter) == _NUMBERED_HEADER[: len(names)]
    header = Header(before + names + after, delimiter, int(numbered))
    return _read(source, header, Layout(format, columns.choose(names, {})))


def _read(source: Source, header: Header, layout: Layout) -> Iterator[Rows]:
    for number, chunk in enumerate(_whole_records(source, header)):
        if number % source.of == source.index and chunk.data:
            yield _rows(chunk, header, layout)


def _whole_records(source: Source, header: Header) -> Iterator[Chunk]:
    """The chunks after the header, cut again so that none ends inside quotes."""
    quoting, carried, line = Quoting(header.delimiter), b"", header.line + 1
    for chunk in source.chunks():
        data = carried + (chunk.data.split(b"\n", header.line)[-1] if chunk.first_line == 1 else chunk.data)
        whole, carried = quoting.split(data)
        yield Chunk(whole, line, chunk.unterminated)
        line += whole.count(b"\n")
        if len(carried) > limits.LINE_BYTES:
            raise too_long(line)
    if carried and header.delimiter != "\t":
        raise DumpError(f"line {line} opens a quote that is never closed. Is the file cut off?")
    if carried:
        yield Chunk(quoting.mended(carried, at_end=True), line, False)


def _rows(chunk: Chunk, header: Header, layout: Layout) -> Rows:
    invalid: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        invalid.append(row)
        return "skip"

    wanted = {role: str(header.names.index(name)) for role, name in layout.columns.items()}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(chunk.data),
        pyarrow.csv.ReadOptions(
            column_names=[str(number) for number in range(len(header.names))],
            use_threads=False,
            block_size=len(chunk.data) + 1,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(wanted.values(), pa.string()),
            include_columns=list(wanted.values()),
            check_utf8=False,
        ),
    )
    cells = {role: table[column].combine_chunks() for role, column in wanted.items()}
    record_of = np.delete(np.arange(len(table) + len(invalid)), [row.number - 1 for row in invalid])

    @cache
    def lines() -> np.ndarray:
        """Each record's line. Needed only for bad rows."""
        starts = [record.start() for record in Quoting(header.delimiter).record.finditer(chunk.data)]
        return np.searchsorted(np.flatnonzero(np.frombuffer(chunk.data, np.uint8) == 10), starts)

    broken = [
        chunk.broken(lines()[row.number - 1], f"{row.actual_columns} cells, not {row.expected_columns}", row.text)
        for row in invalid
        if row.text.strip(_DELIMITERS + values.SPACES)
    ]
    dropped = _all_equal(cells, dict.fromkeys(cells, ""))
    if layout.format == "colbert":
        headers = _all_equal(cells, dict(zip(cells, _NUMBERED_HEADER, strict=True)))
        places = chunk.first_line + lines()[record_of[headers]] if headers.any() else []
        broken += [BadRow(f"line {line}", STRAY_HEADER, "0 1 2 3") for line in places]
        dropped |= headers
    if dropped.any():
        cells, record_of = {role: column.filter(~dropped) for role, column in cells.items()}, record_of[~dropped]
    rows = Rows(
        layout,
        cells["query_id"],
        cells["doc_id"],
        cells.get("rank"),
        cells.get("score"),
        lambda row: f"line {chunk.first_line + lines()[record_of[row]]}",
        broken,
    )
    if header.delimiter == ";" and rows.scores is not None:
        # Spreadsheets use semicolons where the comma is the decimal mark.
        return replace(rows, scores=pc.replace_substring(rows.scores, ",", "."))
    return rows


def _all_equal(cells: dict, texts: dict) -> np.ndarray:
    """The rows whose cells are these texts, but for spaces."""
    flags = np.ones(len(cells["doc_id"]), bool)
    for role, text in texts.items():
        if flags.any():
            flags &= mask(pc.equal(pc.utf8_trim(cells[role], values.SPACES), text))
    return flags
