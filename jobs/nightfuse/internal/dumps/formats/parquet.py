"""Parquet. A column chunk's metadata is never asked for: in a damaged footer, that can abort the process."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.arrow_batches import describe_row_location
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS

_BATCH_BYTES, _MOST_HITS, _MOST_LISTS = 8 << 20, 40_960, 1024
_WORTH_A_DICTIONARY = 2000
_recent: list[tuple[pq.ParquetSchema, tuple, row_extraction.ColumnMapping]] = []


def read(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    opened = partial(pq.ParquetFile, source.raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    file, row = opened(), 1
    metadata = file.metadata
    if not metadata.num_rows:
        return
    shape = _shape(source, file, read_options)
    query, columns = shape.column_by_role["query_id"], shape.columns_to_read
    is_plain = len(query.steps) == 1 and "." not in query.name and read_options.content_kind == "hits"
    if is_plain and metadata.num_rows > _WORTH_A_DICTIONARY:
        file = opened(metadata=metadata, read_dictionary=[query.name])
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        first, row = row, row + group.num_rows
        if number % source.slice_count != source.slice_index or not group.num_rows:
            continue
        most = _MOST_LISTS if shape.column_by_role["doc_id"].depth else _MOST_HITS
        size = max(1, min(most, _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)))
        for batch in file.iter_batches(size, [number], columns, use_threads=False):
            # Indices and offsets from a damaged page could otherwise point anywhere.
            for column in batch.columns:
                column.validate(full=pa.types.is_nested(column.type) or pa.types.is_dictionary(column.type))
            if set(columns) - set(batch.schema.names):
                raise pa.ArrowInvalid("it lacks a column that its footer names")
            source.fraction_read = (first - 1 + len(batch)) / metadata.num_rows
            yield row_extraction.extract_rows(
                batch, shape, partial(describe_row_location, first), (), source.partitions
            )
            first += len(batch)
        if first != row:
            raise pa.ArrowInvalid("it holds fewer rows than its footer says")
    if row - 1 != metadata.num_rows:
        raise pa.ArrowInvalid("its row groups do not add up to the rows that its footer says")


def _shape(source: SourceFile, file: pq.ParquetFile, read_options: ReadOptions) -> row_extraction.ColumnMapping:
    # Thousands of small files share a schema, and matching names would take longer than decoding them.
    metadata, key = file.metadata, (list(source.partitions), read_options)
    for known, given, found in _recent:
        if given == key and known.equals(metadata.schema):
            return found
    sampled: list[pa.RecordBatch] = []

    def sample() -> pa.RecordBatch:
        rows = max(1, min(SAMPLE_ROWS, _BATCH_BYTES * metadata.num_rows // max(source.size, 1)))
        sampled.extend(islice(file.iter_batches(rows, use_threads=False), 1))
        if not sampled:
            raise pa.ArrowInvalid("it holds fewer rows than its footer says")
        sampled[0].validate(full=True)
        return sampled[0]

    shape = row_extraction.infer_column_mapping(
        metadata.schema.to_arrow_schema(), "parquet", read_options, source.partitions, sample
    )
    if not sampled:  # what rests on one file's values says nothing of the next
        _recent[:] = [(metadata.schema, key, shape)]
    return shape
