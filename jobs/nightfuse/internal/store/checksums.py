"""Compute and check the two kinds of checksum that protect the store's data files.

`folder` calls this module for every read and write. Most files are named by a *record*, a JSON file such as a release's
manifest, which also holds their checksum. Such a file is divided into *stripes* of equal size, and each stripe is
hashed separately, so a lookup has to check only the stripes that it reads. The checksum is the file's size, a colon,
and eight hexadecimal digits for each stripe.

A file that no record names, such as a report or a cache, carries a hash of its whole content in a *trailer* at its end.

Both kinds are stored, so the constants in this module must not change.
"""

import io
from collections.abc import Callable

import pyarrow as pa
from xxhash import xxh3_64_hexdigest

# A larger file gets larger stripes and not more of them, which keeps its checksum short.
_MIN_STRIPE_BYTES = 64 * 1024
_MAX_STRIPES = 64
_DIGITS_PER_STRIPE = 8

# A browser takes the trailer for a comment, and Arrow ignores whatever follows the end of a stream.
_TRAILER = b"\n<!-- xxh3 %s -->\n"
_TRAILER_BYTES = len(_TRAILER % xxh3_64_hexdigest(b"").encode())


def compute_checksum(content: bytes | pa.Buffer) -> str:
    """Return the checksum that a record keeps for a file with this content.

    Example:
        >>> compute_checksum(b"hello")
        '5:9555e855'
    """
    return f"{len(content)}:{_hash_stripes(content, _choose_stripe_bytes(len(content)))}"


def size_from_checksum(checksum: str) -> int:
    """Return the size in bytes of the file that has this checksum."""
    return int(checksum.partition(":")[0])


class CheckedFile(io.RawIOBase):
    """A read-only file that checks each stripe before it returns any byte of it.

    Args:
        file: The open file to read from.
        checksum: The result of `compute_checksum` for the file's content.
        build_error: Returns the exception to raise if a stripe does not match.
    """

    def __init__(self, file: pa.NativeFile, checksum: str, build_error: Callable[[], Exception]) -> None:
        self._file = file
        self._size = size_from_checksum(checksum)
        self._stripe_hashes = checksum.partition(":")[2]
        self._build_error = build_error
        self._position = 0
        # The stripes that were checked last are kept, because the next read often falls within them.
        self._buffer = b""
        self._buffer_start = 0

    def readable(self) -> bool:
        """Return True, since the file can be read."""
        return True

    def seekable(self) -> bool:
        """Return True, since the file can be read from any position."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to an offset from the start, the current position or the end, and return the new position."""
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` checked bytes, or by default the rest of the file."""
        start = self._position
        stop = self._size if size < 0 else min(start + size, self._size)
        if start < self._buffer_start or stop > self._buffer_start + len(self._buffer):
            self._load_stripes(start, stop)
        self._position = stop
        return self._buffer[start - self._buffer_start : stop - self._buffer_start]

    def _load_stripes(self, start: int, stop: int) -> None:
        """Read and check the stripes that cover a range of bytes, and make them the buffer."""
        stripe_bytes = _choose_stripe_bytes(self._size)
        first_stripe = start // stripe_bytes
        end_stripe = _divide_rounding_up(stop, stripe_bytes)
        content = self._file.read_at((end_stripe - first_stripe) * stripe_bytes, first_stripe * stripe_bytes)
        expected_hashes = self._stripe_hashes[first_stripe * _DIGITS_PER_STRIPE : end_stripe * _DIGITS_PER_STRIPE]
        if _hash_stripes(content, stripe_bytes) != expected_hashes:
            raise self._build_error()
        self._buffer = content
        self._buffer_start = first_stripe * stripe_bytes


def append_checksum(content: bytes) -> bytes:
    """Return the content followed by a trailer that holds its hash."""
    return content + _TRAILER % xxh3_64_hexdigest(content).encode()


def strip_checksum(content: bytes) -> bytes | None:
    """Return the content without its trailer, or None if the trailer is missing or does not match.

    Example:
        >>> stored = append_checksum(b"hello")
        >>> strip_checksum(stored)
        b'hello'
        >>> strip_checksum(stored.replace(b"hello", b"jello")) is None
        True
    """
    original = content[:-_TRAILER_BYTES]
    return original if append_checksum(original) == content else None


def _choose_stripe_bytes(file_size: int) -> int:
    return max(_MIN_STRIPE_BYTES, _divide_rounding_up(file_size, _MAX_STRIPES))


def _hash_stripes(content: bytes | pa.Buffer, stripe_bytes: int) -> str:
    """Return the hashes of the content's stripes, joined into one string."""
    view = memoryview(content)
    stripes = (view[start : start + stripe_bytes] for start in range(0, len(view), stripe_bytes))
    return "".join(xxh3_64_hexdigest(stripe)[:_DIGITS_PER_STRIPE] for stripe in stripes)


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor
