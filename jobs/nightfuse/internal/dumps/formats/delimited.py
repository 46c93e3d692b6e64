"""CSV and TSV, with a header or without."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nightfuse.internal.arrays import to_numpy_mask
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats import slice_boundaries
from nightfuse.internal.dumps.formats.csv_header import DELIMITERS, Header, find_header, lines_of
from nightfuse.internal.dumps.formats.csv_headerless import SHAPES, without_names
from nightfuse.internal.dumps.formats.csv_quoting import Quoting
from nightfuse.internal.dumps.formats.csv_records import whole_records
from nightfuse.internal.dumps.formats.source import Chunk, SourceFile
from nightfuse.internal.dumps.schema import conversion, row_extraction
from nightfuse.internal.dumps.schema.raw_rows import BadRow, RawRows
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS
from nightfuse.internal.dumps.validation.evidence import STRAY_HEADER_PROBLEM

# The usual shapes without a header.
_NAMED = {name: {role: str(place) for place, role in enumerate(roles, 1)} for name, roles in SHAPES.items()}


def read(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    if not lines_of(source.head):
        return
    header = (None if read_options.format in _NAMED else find_header(source, read_options)) or without_names(
        source, read_options
    )
    chunks = whole_records(source.read_chunks(), header, header.line)
    first = next(chunks)
    shape, head = _shape(source, header, first(), read_options), source.head[: source.head.rfind("\n") + 1].encode()
    if source.slice_count == 1 or source.is_compressed or not slice_boundaries.is_unquoted(head, header.delimiter):
        chunks = source.in_turns(chain([first], chunks))
    else:
        start, stop = source.share(partial(_record_start, header))
        chunks = whole_records(source.read_chunks(start, stop), header, 0 if start else header.line)
    yield from (_rows(chunk, header, shape, source.partitions) for finish in chunks if (chunk := finish()).data)


def _record_start(header: Header, file: pa.NativeFile, place: int) -> int:
    """The header belongs to the first share."""
    past_header = 0
    for _ in range(header.line if place else 0):
        past_header = slice_boundaries.line_start(file, past_header + 1)
    return slice_boundaries.record_start(file, max(place, past_header), header.delimiter)


def _shape(source: SourceFile, header: Header, first: Chunk, read_options: ReadOptions) -> row_extraction.ColumnMapping:
    schema = pa.schema([(name, pa.string()) for name in header.names])

    def sample() -> pa.RecordBatch:
        head = b"\n".join(first.data.split(b"\n", SAMPLE_ROWS)[:-1]) + b"\n"
        return _parse(Quoting(header.delimiter).split(head)[0] or b"\n", header, header.names, [])

    if header.roles is None:
        return row_extraction.infer_column_mapping(schema, "csv", read_options, source.partitions, sample)
    format = next((name for name, roles in _NAMED.items() if roles == header.roles), "csv")
    shape = row_extraction.infer_column_mapping(
        schema, format, read_options.model_copy(update={"columns": header.roles}), source.partitions, sample
    )
    is_guessed = "rank" in header.roles.keys() - read_options.columns.keys() and read_options.format not in _NAMED
    return replace(shape, layout=replace(shape.layout, rank_has_no_header=is_guessed))


def _parse(data: bytes, header: Header, wanted: list[str], invalid: list[pyarrow.csv.InvalidRow]) -> pa.RecordBatch:
    """Adds to `invalid`."""

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        invalid.append(row)
        return "skip"

    numbers = {name: str(header.names.index(name)) for name in wanted}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=[str(number) for number in range(len(header.names))],
            use_threads=False,
            block_size=len(data) + 1,
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(numbers.values(), pa.string()),
            include_columns=list(numbers.values()),
            check_utf8=False,
        ),
    )
    return pa.record_batch({name: table[number].combine_chunks() for name, number in numbers.items()})


def _rows(chunk: Chunk, header: Header, shape: row_extraction.ColumnMapping, partitions: dict[str, str]) -> RawRows:
    invalid: list[pyarrow.csv.InvalidRow] = []
    batch = _parse(chunk.data, header, shape.columns_to_read, invalid)
    record_of = np.delete(np.arange(len(batch) + len(invalid)), [row.number - 1 for row in invalid])

    @cache
    def lines() -> np.ndarray:
        """Each record's line. Needed only for bad rows."""
        starts = [record.start() for record in Quoting(header.delimiter).record.finditer(chunk.data)]
        return np.searchsorted(np.flatnonzero(np.frombuffer(chunk.data, np.uint8) == 10), starts)

    broken = [
        chunk.broken(lines()[row.number - 1], f"{row.actual_columns} cells, not {row.expected_columns}", row.text)
        for row in invalid
        if row.text.strip(DELIMITERS + '"' + conversion.WHITESPACE) and not row.text.startswith("# ")
    ]
    dropped = _all_equal(batch, dict.fromkeys(batch.schema.names, ""))
    if shape.layout.format == "colbert":
        headers = _all_equal(batch, {"1": "0", "2": "1", "3": "2", "4": "3"})
        places = chunk.first_line + lines()[record_of[headers]] if headers.any() else []
        broken += [BadRow(f"line {line}", STRAY_HEADER_PROBLEM, "0 1 2 3") for line in places]
        dropped |= headers
    if dropped.any():
        batch, record_of = batch.filter(~dropped), record_of[~dropped]
    rows = row_extraction.extract_rows(
        batch, shape, lambda row: f"line {chunk.first_line + lines()[record_of[row]]}", broken, partitions
    )
    if header.delimiter == ";" and rows.scores is not None:
        # Spreadsheets use semicolons where the comma is the decimal mark.
        return replace(rows, scores=pc.replace_substring(rows.scores, ",", "."))
    return rows


def _all_equal(cells: pa.RecordBatch, texts: dict[str, str]) -> np.ndarray:
    """The rows whose cells are these texts, but for spaces."""
    flags = np.ones(len(cells), bool)
    for name, text in texts.items():
        if flags.any():
            flags &= to_numpy_mask(pc.equal(pc.utf8_trim(cells[name], conversion.WHITESPACE), text))
    return flags
