"""ORC, a stripe at a time."""

from collections.abc import Iterator

import pyarrow.orc

from nightfuse.config.ranking import Reading
from nightfuse.dumps.formats import batches
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.rows import Rows


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    file = pyarrow.orc.ORCFile(source.raw)
    return batches.rows_of(source, "orc", reading, map(file.read_stripe, range(file.nstripes)), file.nstripes)
