"""ORC, a stripe at a time."""

from collections.abc import Iterator

import pyarrow.orc

from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats import arrow_batches
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema.raw_rows import RawRows


def read(source: SourceFile, read_options: ReadOptions) -> Iterator[RawRows]:
    file = pyarrow.orc.ORCFile(source.raw)
    return arrow_batches.rows_of(
        source, "orc", read_options, map(file.read_stripe, range(file.nstripes)), file.nstripes
    )
