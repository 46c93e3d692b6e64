"""Formats that hand over whole Arrow batches, however large."""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from nightfuse.config.ranking import Reading
from nightfuse.dumps import tabular
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.rows import Rows
from nightfuse.dumps.suspicions import SAMPLE_ROWS

_BATCH_BYTES = 4 << 20


def rows_of(
    source: Source, format: str, reading: Reading, batches: Iterable[pa.RecordBatch], count: int
) -> Iterator[Rows]:
    shape, first = None, 1
    for number, batch in enumerate(batches if source.index == 0 else []):
        batch.validate(full=True)
        step = max(1, _BATCH_BYTES * len(batch) // max(batch.get_total_buffer_size(), 1))
        for start in range(0, len(batch), step):
            part = batch[start : start + step]
            shape = shape or tabular.shape_of(
                batch.schema, format, reading, source.partitions, partial(part.slice, 0, SAMPLE_ROWS)
            )
            source.done = min((number + (start + len(part)) / len(batch)) / count, 1)
            yield tabular.rows_of(part, shape, partial(row_place, first + start), (), source.partitions)
        first += len(batch)


def row_place(first: int, row: int) -> str:
    return f"row {first + row}"
