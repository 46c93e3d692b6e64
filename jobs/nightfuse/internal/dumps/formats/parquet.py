"""Read Parquet files, in small batches and only the columns that are needed.

`file_reader` calls this reader. Of n tasks that share a file, task i reads the row groups i, i + n, i + 2n and so on. A
damaged file does not always make Arrow fail, so the rows and columns that arrive are compared with what the footer
promises.

Never ask for a column chunk's metadata (`RowGroupMetaData.column`) here. If the footer is damaged, that call can abort
the whole process.
"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.arrow_batches import describe_row_location
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.row_extraction import ColumnMapping
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS

_READ_BUFFER_BYTES = 1 << 20
# A batch aims at this size. The footer only gives the encoded size, which can be far below the size in memory, so the
# rows are limited too. A row is either one hit or one whole list.
_BATCH_BYTES = 8 << 20
MAX_HITS_PER_BATCH = 1 << 16
_MAX_LISTS_PER_BATCH = 1024
# Reading the query ids as a dictionary means opening the file a second time, which does not pay for fewer rows.
_MIN_ROWS_FOR_DICTIONARY = 2000
_MISSING_ROWS = "it holds fewer rows than its footer says"


def read_parquet(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Yield the hits in this task's row groups of a Parquet file.

    Raises:
        DumpError: The columns are missing or ambiguous.
        pyarrow.ArrowException: The file is damaged. `open_source` turns this into a `DumpError`.
    """
    open_file = partial(
        pq.ParquetFile, source.raw, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
    )
    file = open_file()
    metadata = file.metadata
    if not metadata.num_rows:
        return
    mapping = find_column_mapping(source, file, read_options)

    if dictionary_columns := choose_dictionary_columns(file, mapping, read_options):
        file = open_file(metadata=metadata, read_dictionary=dictionary_columns)

    rows_before_group = 0
    for group_index in range(metadata.num_row_groups):
        group = metadata.row_group(group_index)
        is_in_slice = group_index % source.slice_count == source.slice_index
        if is_in_slice and group.num_rows:
            rows_before_batch = rows_before_group
            for batch in _read_row_group(file, group_index, group, mapping):
                locate_row = partial(describe_row_location, rows_before_batch + 1)
                rows_before_batch += len(batch)
                source.fraction_read = rows_before_batch / metadata.num_rows
                yield row_extraction.extract_rows(batch, mapping, locate_row, partitions=source.partitions)
        rows_before_group += group.num_rows
    if rows_before_group != metadata.num_rows:
        raise pa.ArrowInvalid("its row groups do not add up to the number of rows in its footer")


def choose_dictionary_columns(file: pq.ParquetFile, mapping: ColumnMapping, read_options: ReadOptions) -> list[str]:
    """Return the columns that are quicker to read as dictionaries. The choice changes no result.

    If a query's hits follow each other, a dictionary saves decoding its id again and again. For rows in random order,
    it would be much slower.
    """
    column = mapping.column_by_role["query_id"]
    # Arrow would take a dot in the column's name for a path into a nested column.
    is_top_level = len(column.steps) == 1 and "." not in column.name and not column.is_partition
    if not is_top_level or read_options.content_kind != "hits" or file.metadata.num_rows <= _MIN_ROWS_FOR_DICTIONARY:
        return []
    first_rows = next(file.iter_batches(2, columns=[column.name], use_threads=False), None)
    if first_rows is None:
        raise pa.ArrowInvalid(_MISSING_ROWS)
    first_rows.validate(full=True)
    return [column.name] if first_rows[:1].equals(first_rows[1:]) else []


def _read_row_group(
    file: pq.ParquetFile, group_index: int, group: pq.RowGroupMetaData, mapping: ColumnMapping
) -> Iterator[pa.RecordBatch]:
    """Yield the needed columns of one row group in batches, and check that they are intact and complete."""
    has_list_per_row = mapping.column_by_role["doc_id"].depth > 0
    max_rows = _MAX_LISTS_PER_BATCH if has_list_per_row else MAX_HITS_PER_BATCH
    batch_rows = _choose_batch_rows(group.num_rows, group.total_byte_size, max_rows)
    rows_read = 0
    for batch in file.iter_batches(batch_rows, [group_index], mapping.columns_to_read, use_threads=False):
        validate_batch(batch, mapping)
        rows_read += len(batch)
        yield batch
    if rows_read != group.num_rows:
        raise pa.ArrowInvalid(_MISSING_ROWS)


def validate_batch(batch: pa.RecordBatch, mapping: ColumnMapping) -> None:
    """Raise `pyarrow.ArrowInvalid` if a decoded batch is malformed, or lacks a column that is needed."""
    # Indices and offsets from a damaged page could otherwise point anywhere in memory.
    for column in batch.columns:
        if pa.types.is_dictionary(column.type):
            validate_dictionary(column)
        else:
            column.validate(full=pa.types.is_nested(column.type))
    if set(mapping.columns_to_read) - set(batch.schema.names):
        raise pa.ArrowInvalid("a column that its footer names is missing")


def validate_dictionary(column: pa.DictionaryArray) -> None:
    """Raise `pyarrow.ArrowInvalid` if a dictionary column is malformed. This is quicker than `validate(full=True)`."""
    column.validate()
    column.dictionary.validate(full=True)
    indices = (column.indices.drop_null() if column.null_count else column.indices).to_numpy()
    if len(indices) and (indices.min() < 0 or indices.max() >= len(column.dictionary)):
        raise pa.ArrowInvalid("a dictionary index is out of range")


def _choose_batch_rows(total_rows: int, total_bytes: int, max_rows: int) -> int:
    """Return how many rows of average size fit in a batch, from 1 to `max_rows`."""
    rows_that_fit = _BATCH_BYTES * total_rows // max(total_bytes, 1)
    return max(1, min(max_rows, rows_that_fit))


def find_column_mapping(source: SourceFile, file: pq.ParquetFile, read_options: ReadOptions) -> ColumnMapping:
    """Work out which column holds what."""
    metadata = file.metadata

    def read_sample() -> pa.RecordBatch:
        sample_rows = _choose_batch_rows(metadata.num_rows, source.size, SAMPLE_ROWS)
        sample = next(file.iter_batches(sample_rows, use_threads=False), None)
        if sample is None:
            raise pa.ArrowInvalid(_MISSING_ROWS)
        sample.validate(full=True)
        return sample

    schema = metadata.schema.to_arrow_schema()
    return row_extraction.infer_column_mapping(schema, "parquet", read_options, source.partitions, read_sample)
