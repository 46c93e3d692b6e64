"""Checksums: of a large file stripe by stripe, so that a lookup checks only what it reads; of a small one in a seal."""

import io
from collections.abc import Callable

import pyarrow as pa
from xxhash import xxh3_64_hexdigest

_LEAST_STRIPE_BYTES, _MOST_STRIPES, _DIGITS = 64 << 10, 64, 8
# A comment in HTML, and ignored behind an Arrow stream.
_SEAL = b"\n<!-- xxh3 %s -->\n"
_SEAL_BYTES = len(_SEAL % bytes(16))


def _stripe_bytes(size: int) -> int:
    return max(_LEAST_STRIPE_BYTES, -(-size // _MOST_STRIPES))


def _sums(content: bytes | pa.Buffer, stripe: int) -> str:
    view = memoryview(content)
    return "".join(xxh3_64_hexdigest(view[start : start + stripe])[:_DIGITS] for start in range(0, len(view), stripe))


def compute_checksum(content: bytes | pa.Buffer) -> str:
    """The size, and a sum for each stripe."""
    return f"{len(content)}:{_sums(content, _stripe_bytes(len(content)))}"


def size_from_checksum(checksum: str) -> int:
    return int(checksum.partition(":")[0])


class CheckedFile(io.RawIOBase):
    """Hands on no byte before its stripe has been checked."""

    def __init__(self, file: pa.NativeFile, checksum: str, damaged: Callable[[], Exception]) -> None:
        self._file, self._size, self._sums, self._damaged = (
            file,
            size_from_checksum(checksum),
            checksum.partition(":")[2],
            damaged,
        )
        self._position, self._start, self._held = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, stop = self._position, self._size if size < 0 else min(self._position + size, self._size)
        if start < self._start or stop > self._start + len(self._held):
            stripe = _stripe_bytes(self._size)
            first, last = start // stripe, -(-stop // stripe)
            held = self._file.read_at((last - first) * stripe, first * stripe)
            if _sums(held, stripe) != self._sums[_DIGITS * first : _DIGITS * last]:
                raise self._damaged()
            self._start, self._held = first * stripe, held
        self._position = stop
        return self._held[start - self._start : stop - self._start]


def append_checksum(content: bytes) -> bytes:
    return content + _SEAL % xxh3_64_hexdigest(content).encode()


def strip_checksum(content: bytes) -> bytes | None:
    """None if the seal is broken or absent."""
    inside = content[:-_SEAL_BYTES]
    return inside if append_checksum(inside) == content else None
