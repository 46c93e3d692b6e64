"""Parquet. A column chunk's metadata is never asked for: in a damaged footer, that can abort the process."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.config.ranking import Reading
from nightfuse.dumps import tabular
from nightfuse.dumps.formats.batches import row_place
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.rows import Rows
from nightfuse.dumps.suspicions import SAMPLE_ROWS

_BATCH_BYTES, _MOST_HITS, _MOST_LISTS = 8 << 20, 40_960, 1024
_WORTH_A_DICTIONARY = 2000
_recent: list[tuple[pq.ParquetSchema, tuple, tabular.Shape]] = []


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    opened = partial(pq.ParquetFile, source.raw, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    file, row = opened(), 1
    metadata = file.metadata
    if not metadata.num_rows:
        return
    shape = _shape(source, file, reading)
    query, columns = shape.roles["query_id"], shape.top_columns
    is_plain = len(query.steps) == 1 and "." not in query.name and reading.holds == "hits"
    if is_plain and metadata.num_rows > _WORTH_A_DICTIONARY:
        file = opened(metadata=metadata, read_dictionary=[query.name])
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        first, row = row, row + group.num_rows
        if number % source.of != source.index or not group.num_rows:
            continue
        most = _MOST_LISTS if shape.roles["doc_id"].depth else _MOST_HITS
        size = max(1, min(most, _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)))
        for batch in file.iter_batches(size, [number], columns, use_threads=False):
            # Indices and offsets from a damaged page could otherwise point anywhere.
            for column in batch.columns:
                column.validate(full=pa.types.is_nested(column.type) or pa.types.is_dictionary(column.type))
            if set(columns) - set(batch.schema.names):
                raise pa.ArrowInvalid("it lacks a column that its footer names")
            source.done = (first - 1 + len(batch)) / metadata.num_rows
            yield tabular.rows_of(batch, shape, partial(row_place, first), (), source.partitions)
            first += len(batch)
        if first != row:
            raise pa.ArrowInvalid("it holds fewer rows than its footer says")
    if row - 1 != metadata.num_rows:
        raise pa.ArrowInvalid("its row groups do not add up to the rows that its footer says")


def _shape(source: Source, file: pq.ParquetFile, reading: Reading) -> tabular.Shape:
    # Thousands of small files share a schema, and matching names would take longer than decoding them.
    metadata, key = file.metadata, (list(source.partitions), reading)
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

    shape = tabular.shape_of(metadata.schema.to_arrow_schema(), "parquet", reading, source.partitions, sample)
    if not sampled:  # what rests on one file's values says nothing of the next
        _recent[:] = [(metadata.schema, key, shape)]
    return shape
