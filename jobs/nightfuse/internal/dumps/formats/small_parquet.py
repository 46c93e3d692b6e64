"""Decode a series of small Parquet files into one batch of rows.

Reading a file the usual way takes a fixed time in Python, which holds the GIL. For a file of a few hundred rows, that
is more than Arrow needs to decode it. Here each file costs two calls into Arrow, and all the rest is done once for the
whole series. (Arrow's dataset scanner takes twice as long, and silently casts a file that has another schema.)

This module reports no errors. It stops before a file that is damaged, has another schema or is unusual in any way, and
leaves that file to `parquet`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import parquet
from nightfuse.internal.dumps.formats.arrow_batches import describe_row_location
from nightfuse.internal.dumps.formats.detect import detect_binary_format
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.row_extraction import ColumnMapping

# The series ends with the file that takes it beyond this size in memory.
_MAX_DECODED_BYTES = 12 << 20
_DECODING_ERRORS = (DumpError, OSError, EOFError, ValueError, pa.ArrowException)


@dataclass(frozen=True)
class JoinedFiles:
    """The hits of several files, laid end to end.

    Attributes:
        rows: The hits. Their `locate_row` is a dummy, so a row that has to be reported must come from `split`.
        row_counts: The number of hits from each file.
    """

    rows: RawRows
    row_counts: list[int]

    def split(self) -> Iterator[RawRows]:
        """Yield each Parquet file's rows, as if it had been read alone."""
        start = 0
        for count in self.row_counts:
            hit_arrays: dict[str, Any] = {
                name: array.slice(start, count) for name, array in self.rows.hit_arrays.items()
            }
            extra_columns = {name: array.slice(start, count) for name, array in self.rows.extra_columns.items()}
            yield replace(
                self.rows, **hit_arrays, extra_columns=extra_columns, locate_row=partial(describe_row_location, 1)
            )
            start += count


def read_leading_files(fetched: Iterable[tuple[DumpFile, bytes]], read_options: ReadOptions) -> JoinedFiles | None:
    """Decode as many of these files, from the first on, as can be joined. Return None if that is fewer than two."""
    tables: list[pa.Table] = []
    series = None
    decoded_bytes = 0
    for file, content in fetched:
        try:
            series = series or _Series.start(file, content, read_options)
            table = series.decode(file, content) if series else None
        except _DECODING_ERRORS:
            break
        if table is None:
            break
        tables.append(table)
        decoded_bytes += table.get_total_buffer_size()
        if decoded_bytes > _MAX_DECODED_BYTES:
            break
    if series is None or len(tables) < 2:
        return None

    try:
        # `concat_tables` refuses different types, which one Parquet schema can still be read as.
        all_rows = pa.concat_tables(tables)
        # Indices from a damaged page could otherwise point anywhere in memory. Joining dictionaries follows them.
        for column in all_rows.columns:
            if pa.types.is_dictionary(column.type):
                for chunk in column.chunks:
                    parquet.validate_dictionary(chunk)
        (batch,) = all_rows.combine_chunks().to_batches()
        parquet.validate_batch(batch, series.mapping)
        rows = row_extraction.extract_rows(batch, series.mapping, str, partitions=dict(series.first_file.partitions))
    except _DECODING_ERRORS:
        return None
    if rows.unselected_count:
        return None
    return JoinedFiles(rows, [len(table) for table in tables])


@dataclass(frozen=True)
class _Series:
    """What all files of a series have in common with its first one."""

    first_file: DumpFile
    schema: pq.ParquetSchema
    mapping: ColumnMapping
    column_indices: list[int]
    dictionary_columns: list[str]

    @classmethod
    def start(cls, file: DumpFile, content: bytes, read_options: ReadOptions) -> "_Series | None":
        """Return the series that begins with a file, or None unless it is Parquet with a hit in each row."""
        if not content.startswith(b"PAR1"):
            return None
        source = SourceFile(pa.BufferReader(content), file, slice_index=0, slice_count=1)
        if (read_options.format or detect_binary_format(source)) != "parquet":
            return None
        opened = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False, page_checksum_verification=True)
        if not 0 < opened.metadata.num_rows <= parquet.MAX_HITS_PER_BATCH:
            return None
        if _open(content, []).schema_arrow != opened.schema_arrow:
            return None  # The two classes read some types differently, such as a UUID.
        mapping = parquet.find_column_mapping(source, opened, read_options)
        is_nested = any(leaf.depth or len(leaf.path) > 1 for leaf in mapping.leaves)
        leaves_rows_out = any(not leaf.is_partition for leaf, _ in mapping.where)
        if mapping.depends_on_values or is_nested or leaves_rows_out:
            return None
        schema = opened.metadata.schema
        column_indices = [index for index in range(len(schema)) if schema.column(index).path in mapping.columns_to_read]
        return cls(
            file, schema, mapping, column_indices, parquet.choose_dictionary_columns(opened, mapping, read_options)
        )

    def decode(self, file: DumpFile, content: bytes) -> pa.Table | None:
        """Return the needed columns of a file, or None if it does not belong to the series."""
        if file.partitions != self.first_file.partitions or not content.startswith(b"PAR1"):
            return None
        opened = _open(content, self.dictionary_columns)
        metadata = opened.metadata
        if metadata.num_row_groups != 1 or not metadata.schema.equals(self.schema):
            return None
        group = metadata.row_group(0)
        if not 0 < group.num_rows <= parquet.MAX_HITS_PER_BATCH or group.total_byte_size > _MAX_DECODED_BYTES:
            return None
        table = opened.read_row_group(0, self.column_indices, use_threads=False)
        return table if len(table) == group.num_rows == metadata.num_rows else None


def _open(content: bytes, dictionary_columns: list[str]) -> pq.ParquetReader:
    """Open a file without `ParquetFile`, which would spend a tenth of the file's time on indexing its column names."""
    reader = pq.ParquetReader()
    reader.open(
        pa.BufferReader(content), read_dictionary=dictionary_columns, pre_buffer=False, page_checksum_verification=True
    )
    return reader
