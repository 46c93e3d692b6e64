"""Arrow's own files: Feather, and the stream that Hugging Face datasets are saved in."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.feather

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats import arrow_batches
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema.raw_rows import RawRows


def read(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    if source.magic.startswith(b"FEA1"):
        found = pyarrow.feather.read_table(source.raw).to_batches()
        return arrow_batches.rows_of(source, "feather", read_options, found, len(found))
    if source.magic.startswith(b"\xff"):
        if source.raw.read_at(8, max(source.size - 8, 0)) != b"\xff\xff\xff\xff\0\0\0\0":
            raise EOFError("its stream has no end mark")
        source.raw.seek(0)
        return arrow_batches.rows_of(source, "feather", read_options, pa.ipc.open_stream(source.raw), 1)
    file = pa.ipc.open_file(source.raw)
    count = file.num_record_batches
    return arrow_batches.rows_of(source, "feather", read_options, map(file.get_batch, range(count)), count)
