"""How a block of lists crosses the shuffle.

Between machines it travels as bytes. On one machine, copying it through the JVM and back would cost more than all the
other work, so it is left in a scratch file and only its place travels.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import NamedTemporaryFile, TemporaryDirectory
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from pyspark import SparkContext

SentBlock = bytes | tuple[str, int, int]


@contextmanager
def scratch_folder(context: "SparkContext") -> Iterator[str | None]:
    """Among Spark's own scratch files, which the JVM removes even if this process is killed."""
    from pyspark import SparkFiles

    if not re.fullmatch(r"local(\[.*\])?", str(context.master)):
        yield None
        return
    with TemporaryDirectory(dir=SparkFiles.getRootDirectory(), ignore_cleanup_errors=True) as folder:
        yield folder


def send(blocks: Iterable[tuple[int, pa.Buffer]], scratch: str | None) -> Iterator[tuple[int, SentBlock]]:
    if scratch is None:
        yield from ((bucket, block.to_pybytes()) for bucket, block in blocks)
        return
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        for bucket, block in blocks:
            start = file.tell()
            yield bucket, (file.name, start, file.write(block))


def receive(sent: SentBlock) -> bytes | pa.Buffer:
    if isinstance(sent, bytes):
        return sent
    path, start, size = sent
    with pa.OSFile(path) as file:
        file.seek(start)
        return file.read_buffer(size)
