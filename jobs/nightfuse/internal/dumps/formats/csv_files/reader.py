"""Read CSV and TSV files, with or without a header.

`file_reader` calls `read_csv` for a file, or for one task's slice (share) of a large file. The reader finds the header,
cuts the text into chunks of whole records in standard CSV, and has Arrow parse each chunk. Every cell is read as text,
so that an id such as `042` or `NA` stays as it was written.

A column's *role* is what it holds, such as `doc_id`. In a file without a header, the columns are named "1", "2" and so
on, and `Header.roles` is a mapping such as `{"query_id": "1", "doc_id": "2", "rank": "3"}`. `NAMED_LAYOUTS` has the
fixed mappings of the formats `msmarco` (the one just shown) and `colbert` (which adds a score).
"""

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
from nightfuse.internal.dumps.formats.csv_files.header import Header, find_header
from nightfuse.internal.dumps.formats.csv_files.headerless import NAMED_LAYOUTS, infer_header
from nightfuse.internal.dumps.formats.csv_files.quoting import Quoting
from nightfuse.internal.dumps.formats.csv_files.records import cut_into_whole_records
from nightfuse.internal.dumps.formats.csv_files.text_header import infer_text_header
from nightfuse.internal.dumps.formats.source import Chunk, SourceFile, is_blank_or_comment
from nightfuse.internal.dumps.schema import conversion, row_extraction
from nightfuse.internal.dumps.schema.raw_rows import BadRow, RawRows
from nightfuse.internal.dumps.schema.row_extraction import ColumnMapping
from nightfuse.internal.dumps.schema.text_columns import TextReadOptions
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS
from nightfuse.internal.dumps.validation.evidence import STRAY_HEADER_PROBLEM

# If a DataFrame's four columns have no names, pandas writes the header line 0,1,2,3. This maps our names for those
# columns, which count from 1, to the cells of that line.
_PANDAS_HEADER = {"1": "0", "2": "1", "3": "2", "4": "3"}


def read_csv(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Yield the rows in this task's slice of a CSV or TSV file.

    A record with the wrong number of cells is passed on as a bad row.

    Raises:
        DumpError: The columns or the quotes are ambiguous, or the file is cut off.
    """
    if not source.head_lines:
        return
    header = None
    if isinstance(read_options, TextReadOptions):
        header = infer_text_header(source, read_options)
    elif read_options.format not in NAMED_LAYOUTS:
        header = find_header(source, read_options)
    if header is None:
        header = infer_header(source, read_options)

    # Every task works out the columns from the file's first chunk, so that all slices are read in the same way.
    all_chunks = cut_into_whole_records(source.read_chunks(), header, header.lines_to_skip)
    first_chunk = next(all_chunks)
    mapping = _infer_column_mapping(source, header, first_chunk.split_stray_quote_records(), read_options)

    if _can_slice_by_bytes(source, header):
        start, stop = source.find_slice_range(partial(_find_record_start, header))
        lines_to_skip = header.lines_to_skip if start == 0 else 0
        own_chunks = cut_into_whole_records(source.read_chunks(start, stop), header, lines_to_skip)
    else:
        own_chunks = source.pick_round_robin_chunks(chain([first_chunk], all_chunks))

    for pending_chunk in own_chunks:
        chunk = pending_chunk.split_stray_quote_records()
        if chunk.data:
            yield _parse_chunk(chunk, header, mapping, source.partitions)


def _can_slice_by_bytes(source: SourceFile, header: Header) -> bool:
    """Return whether the tasks should each read a range of bytes, instead of taking turns at the chunks.

    A range has to start outside quotes. If even the file's first lines leave it unclear whether a quoted cell is open,
    as `q1,"a text` does, such a place may be hard to find, and so the tasks take turns.
    """
    if source.slice_count == 1 or source.is_compressed:
        return False
    if header.quotes == "literal":
        return True
    first_lines = source.head[: source.head.rfind("\n") + 1]
    return slice_boundaries.ends_outside_quotes(first_lines.encode(), header.delimiter)


def _find_record_start(header: Header, file: pa.NativeFile, offset: int) -> int:
    """Move a cut between two slices forward to a record's start, and past the header, which the first slice skips."""
    if offset == 0:
        return 0
    header_end = 0
    for _ in range(header.lines_to_skip):
        header_end = slice_boundaries.find_line_start(file, header_end + 1)
    if header.quotes == "literal":
        return slice_boundaries.find_line_start(file, max(offset, header_end))
    return slice_boundaries.find_csv_record_start(file, max(offset, header_end), header.delimiter)


def _infer_column_mapping(
    source: SourceFile, header: Header, first_chunk: Chunk, read_options: ReadOptions
) -> ColumnMapping:
    """Work out which column holds what, from the header's names or from the roles that were guessed without one."""
    schema = pa.schema([(name, pa.string()) for name in header.names])

    def read_sample() -> pa.RecordBatch:
        first_lines = b"\n".join(first_chunk.data.split(b"\n", SAMPLE_ROWS)[:-1]) + b"\n"
        records, _ = Quoting(header.delimiter).split_off_open_record(first_lines)
        # Arrow refuses input that is completely empty.
        batch, _ = _parse_records(records or b"\n", header, header.names)
        return batch

    if header.roles is None:
        return row_extraction.infer_column_mapping(schema, "csv", read_options, source.partitions, read_sample)

    # If the columns are in the order of a named layout, such as `msmarco`, the file is reported as that format.
    format_name = next((name for name, roles in NAMED_LAYOUTS.items() if roles == header.roles), "csv")
    options_with_roles = read_options.model_copy(update={"columns": header.roles})
    mapping = row_extraction.infer_column_mapping(
        schema, format_name, options_with_roles, source.partitions, read_sample
    )
    # The later checks are stricter with a rank column that was only guessed.
    is_rank_declared = "rank" in read_options.columns or read_options.format in NAMED_LAYOUTS
    is_rank_guessed = "rank" in header.roles and not is_rank_declared
    return replace(mapping, layout=replace(mapping.layout, rank_has_no_header=is_rank_guessed))


def _parse_chunk(chunk: Chunk, header: Header, mapping: ColumnMapping, partitions: dict[str, str]) -> RawRows:
    """Parse a chunk of whole records, skip blank rows and comments, and set malformed records aside.

    A line that starts with "# " is skipped as a comment only if it has the wrong number of cells. Otherwise it is a
    row.
    """
    batch, invalid_records = _parse_records(chunk.data, header, mapping.columns_to_read)
    # Arrow numbers the records from 1, and leaves the invalid ones out of the batch.
    record_count = len(batch) + len(invalid_records)
    record_of_row = np.delete(np.arange(record_count), [record.number - 1 for record in invalid_records])

    @cache
    def find_record_lines() -> np.ndarray:
        """Return the index of the line on which each record starts. This is slow, and only bad rows need it."""
        record_starts = Quoting(header.delimiter).find_record_starts(chunk.data)
        line_ends = np.flatnonzero(np.frombuffer(chunk.data, np.uint8) == ord("\n"))
        return np.searchsorted(line_ends, record_starts)

    def locate_record(record: int) -> str:
        return f"line {chunk.first_line + find_record_lines()[record]}"

    bad_rows = []
    for record in invalid_records:
        if not is_blank_or_comment(record.text):
            problem = f"{record.actual_columns} cells, not {record.expected_columns}"
            bad_rows.append(chunk.build_bad_row(find_record_lines()[record.number - 1], problem, record.text))

    empty_cells = dict.fromkeys(batch.schema.names, "")
    is_dropped = _match_rows(batch, empty_cells)
    if mapping.layout.format == "colbert":
        # When pandas appends to a file, it writes the header 0,1,2,3 again. In ColBERT's layout, that would pass for a
        # valid hit: query 0, document 1, rank 2 and score 3. `_PANDAS_HEADER` fits only this four-column layout.
        is_header = _match_rows(batch, _PANDAS_HEADER)
        for record in record_of_row[is_header]:
            bad_rows.append(BadRow(locate_record(record), STRAY_HEADER_PROBLEM, "0 1 2 3"))
        is_dropped |= is_header
    if is_dropped.any():
        batch = batch.filter(~is_dropped)
        record_of_row = record_of_row[~is_dropped]

    rows = row_extraction.extract_rows(
        batch, mapping, lambda row: locate_record(record_of_row[row]), bad_rows, partitions
    )
    if header.delimiter == ";" and rows.scores is not None:
        # Spreadsheets separate cells with semicolons in countries where the comma is the decimal mark.
        return replace(rows, scores=pc.replace_substring(rows.scores, ",", "."))
    return rows


def _parse_records(
    data: bytes, header: Header, wanted_names: list[str]
) -> tuple[pa.RecordBatch, list[pyarrow.csv.InvalidRow]]:
    """Parse standard CSV, and return the wanted columns as text, and the records with the wrong number of cells."""
    invalid_records = []

    def set_aside(record: pyarrow.csv.InvalidRow) -> str:
        invalid_records.append(record)
        return "skip"

    # A header's names can be empty or repeated, so Arrow is given the columns' indices as their names.
    arrow_names = {name: str(header.names.index(name)) for name in wanted_names}
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=[str(index) for index in range(len(header.names))],
            use_threads=False,
            block_size=len(data) + 1,
        ),
        # Empty lines are kept, so that Arrow's record numbers can be traced back to lines.
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(arrow_names.values(), pa.string()),
            include_columns=list(arrow_names.values()),
            check_utf8=False,  # The text was checked when it was decoded.
        ),
    )
    batch = pa.record_batch({name: table[arrow_name].combine_chunks() for name, arrow_name in arrow_names.items()})
    return batch, invalid_records


def _match_rows(batch: pa.RecordBatch, text_by_column: dict[str, str]) -> np.ndarray:
    """Return a mask of the rows that have exactly these texts in these columns, apart from spaces around them."""
    matches = np.ones(len(batch), bool)
    for name, text in text_by_column.items():
        if not matches.any():
            break
        matches &= to_numpy_mask(pc.equal(pc.utf8_trim(batch[name], conversion.WHITESPACE), text))
    return matches
