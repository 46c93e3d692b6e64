"""Search every byte of a folder for a text, also inside the compressed parts of its files."""

import json
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

ZSTANDARD_FRAME = b"\x28\xb5\x2f\xfd"


def decode(content):
    """Yield a file as it is, each Zstandard frame in it, and its rows if it is Parquet, whatever its compression."""
    yield content
    start = content.find(ZSTANDARD_FRAME)
    while start >= 0:
        with suppress(zstandard.ZstdError):
            yield zstandard.ZstdDecompressor().decompressobj().decompress(content[start:])
        start = content.find(ZSTANDARD_FRAME, start + 1)
    if content.startswith(b"PAR1"):
        with suppress(pa.ArrowException, OSError):
            yield json.dumps(pq.ParquetFile(pa.BufferReader(content)).read().to_pylist(), default=str).encode()


def files_holding(folder, marker):
    """Return the names of the files below a folder that hold an ASCII marker, in any case."""
    marker = marker.lower().encode()
    paths = [path for path in folder.rglob("*") if path.is_file()]
    holding = [path for path in paths if any(marker in layer.lower() for layer in decode(path.read_bytes()))]
    return sorted(str(path.relative_to(folder)) for path in holding)
