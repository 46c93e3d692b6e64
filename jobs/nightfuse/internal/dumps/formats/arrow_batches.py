"""Formats that hand over whole Arrow batches, however large."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS

_BATCH_BYTES = 4 << 20


def rows_of(
    source: SourceFile, format: str, read_options: ReadOptions, batches: Iterable[pa.RecordBatch], count: int
) -> Iterator[RawRows]:
    shape, first = None, 1
    for number, batch in enumerate(batches if source.slice_index == 0 else []):
        batch.validate(full=True)
        step = max(1, _BATCH_BYTES * len(batch) // max(batch.get_total_buffer_size(), 1))
        for start in range(0, len(batch), step):
            part = batch[start : start + step]
            shape = shape or row_extraction.infer_column_mapping(
                batch.schema, format, read_options, source.partitions, partial(part.slice, 0, SAMPLE_ROWS)
            )
            source.fraction_read = min((number + (start + len(part)) / len(batch)) / count, 1)
            yield row_extraction.extract_rows(
                part, shape, partial(describe_row_location, first + start), (), source.partitions
            )
        first += len(batch)


def describe_row_location(first: int, row: int) -> str:
    return f"row {first + row}"
