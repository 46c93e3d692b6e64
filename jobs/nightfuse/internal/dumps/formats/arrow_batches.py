"""Read Feather and ORC, the formats whose libraries hand over whole Arrow batches.

`file_reader` calls these readers. The file's writer chose the size of those batches, so they can be very large. Each is
loaded whole, and then cut into small parts for the later steps. These files are not shared between tasks: the task with
`slice_index` 0 reads the whole file.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import pyarrow as pa

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.value_heuristics import SAMPLE_ROWS

# A batch is cut into parts of about this size, which bounds the memory that the later steps need.
_PART_BYTES = 4 << 20
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def read_feather(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Read a Feather file of version 1 or 2, or an Arrow stream, which is how Hugging Face saves datasets."""
    if source.magic.startswith(b"FEA1"):
        import pyarrow.feather

        batches = pyarrow.feather.read_table(source.raw).to_batches()
        return _read_batches(source, "feather", read_options, batches, len(batches))

    if source.magic.startswith(b"\xff"):
        # Arrow would accept a stream that is cut off between two batches, so its end is checked here.
        last_bytes = source.raw.read_at(len(_END_OF_STREAM), max(source.size - len(_END_OF_STREAM), 0))
        if last_bytes != _END_OF_STREAM:
            raise EOFError("its Arrow stream has no end mark")
        source.raw.seek(0)
        return _read_batches(source, "feather", read_options, pa.ipc.open_stream(source.raw), batch_count=None)

    file = pa.ipc.open_file(source.raw)
    batch_count = file.num_record_batches
    return _read_batches(source, "feather", read_options, map(file.get_batch, range(batch_count)), batch_count)


def read_orc(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    """Read an ORC file, one stripe at a time."""
    import pyarrow.orc

    file = pyarrow.orc.ORCFile(source.raw)
    stripes = map(file.read_stripe, range(file.nstripes))
    return _read_batches(source, "orc", read_options, stripes, file.nstripes)


def describe_row_location(first_row: int, row: int) -> str:
    """Return a row's place for a message, such as "row 12".

    Args:
        first_row: The number that the batch's first row has in the whole file, from 1.
        row: The row's index in the batch, from 0.
    """
    return f"row {first_row + row}"


def _read_batches(
    source: SourceFile,
    format: str,
    read_options: ReadOptions,
    batches: Iterable[pa.RecordBatch],
    batch_count: int | None,
) -> Iterator[RawRows]:
    """Yield the hits in a file's batches.

    `batch_count` only serves to report the progress. It is None for a stream, which does not state how many batches it
    has, and whose progress is therefore taken from the position in the file.
    """
    if source.slice_index > 0:
        return
    mapping = None
    first_row = 1
    fraction_before = 0.0
    for batch_index, batch in enumerate(batches):
        # Offsets from a damaged file could otherwise point anywhere in memory.
        batch.validate(full=True)
        fraction_after = source.raw.tell() / source.size if batch_count is None else (batch_index + 1) / batch_count
        rows_per_part = max(1, _PART_BYTES * len(batch) // max(batch.get_total_buffer_size(), 1))
        for start in range(0, len(batch), rows_per_part):
            part = batch[start : start + rows_per_part]
            if mapping is None:
                read_sample = partial(part.slice, 0, SAMPLE_ROWS)
                mapping = row_extraction.infer_column_mapping(
                    batch.schema, format, read_options, source.partitions, read_sample
                )
            fraction_of_batch = (start + len(part)) / len(batch)
            source.fraction_read = fraction_before + fraction_of_batch * (fraction_after - fraction_before)
            locate_row = partial(describe_row_location, first_row + start)
            yield row_extraction.extract_rows(part, mapping, locate_row, partitions=source.partitions)
        first_row += len(batch)
        fraction_before = fraction_after
