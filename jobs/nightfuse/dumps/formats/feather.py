"""Arrow's own files: Feather, and the stream that Hugging Face datasets are saved in."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.feather

from nightfuse.config.ranking import Reading
from nightfuse.dumps.formats import batches
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.rows import Rows


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    if source.magic.startswith(b"FEA1"):
        found = pyarrow.feather.read_table(source.raw).to_batches()
        return batches.rows_of(source, "feather", reading, found, len(found))
    if source.magic.startswith(b"\xff"):
        if source.raw.read_at(8, max(source.size - 8, 0)) != b"\xff\xff\xff\xff\0\0\0\0":
            raise EOFError("its stream has no end mark")
        source.raw.seek(0)
        return batches.rows_of(source, "feather", reading, pa.ipc.open_stream(source.raw), 1)
    file = pa.ipc.open_file(source.raw)
    count = file.num_record_batches
    return batches.rows_of(source, "feather", reading, map(file.get_batch, range(count)), count)
