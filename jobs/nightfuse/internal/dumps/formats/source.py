"""`SourceFile`, the open file that `file_reader` passes to each format's reader.

Readers of binary formats use its bytes directly. For text formats it hides compression, the byte-order mark and the
kind of line end, and hands out the text in `Chunk`s of whole lines, so that memory does not depend on the file's size.

Several tasks can share one file, each reading one slice of it. For uncompressed text, a slice is a range of bytes.
Compressed text can only be decoded from its start, so there each task decodes everything, and the tasks take turns
at parsing the chunks.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from isal.igzip import IGzipFile

from nightfuse.errors import DumpError
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import slice_boundaries
from nightfuse.internal.dumps.schema import conversion
from nightfuse.internal.dumps.schema.raw_rows import BadRow
from nightfuse.internal.files import CODECS

T = TypeVar("T")

# A chunk has this many characters, plus the rest of its last line.
CHUNK_CHARACTERS = 2 << 20
# Tasks that take turns each decode the whole file, so more of them would mostly repeat each other's work.
MAX_ROUND_ROBIN_READERS = 8
# The characters that can separate the cells of a line, in the order in which they are tried.
DELIMITERS = "\t,;| "

# The format and the columns of a text file are guessed from this much of its start.
_HEAD_CHARACTERS = 1 << 16
_HEAD_LINES = 1000
_MAGIC_BYTES = 16
# This reaches the furthest signature that is looked for, which is that of a tar archive, at byte 257.
_UNCOMPRESSED_MAGIC_BYTES = 300
_CODEC_BY_MAGIC = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh91AY": "bz2"}
_ASSUMED_COMPRESSION_RATIO = 5
# A decompressor reads ahead, so its position overstates the progress until about this much has been read.
_MIN_COMPRESSED_SAMPLE_BYTES = 2 << 20
_BLANK_CHARACTERS = DELIMITERS + '"' + conversion.WHITESPACE


@dataclass(frozen=True)
class Chunk:
    """Some consecutive whole lines of a text file.

    Attributes:
        data: The lines as UTF-8. Each ends in a line feed, whatever the file uses.
        line_in_slice: The number of the first line within this task's slice of the file, from 1.
        lacks_final_newline: Whether this chunk ends the file without a line end, as in a cut-off file.
        count_lines_before_slice: Counts the file's lines before this task's slice. The first call reads them all.
    """

    data: bytes
    line_in_slice: int
    lacks_final_newline: bool
    count_lines_before_slice: Callable[[], int]

    @property
    def first_line(self) -> int:
        """The number of the chunk's first line in the whole file. It can be slow, so use it only for messages."""
        return self.count_lines_before_slice() + self.line_in_slice

    @cached_property
    def line_count(self) -> int:
        """The number of lines. NumPy counts them faster than `bytes.count` does, and releases the GIL."""
        return int(np.count_nonzero(np.frombuffer(self.data, np.uint8) == ord("\n")))

    def build_bad_row(self, line_index: int, problem: str, text: str) -> BadRow:
        """Describe a line that cannot be parsed.

        Args:
            line_index: The line's index in this chunk, from 0.
            problem: What is wrong with the line.
            text: The line itself.

        Raises:
            DumpError: The file seems to be cut off inside this line. Any number of rows may then be lost, so this must
                not count as just one bad row.
        """
        if self.lacks_final_newline and line_index == self.line_count - 1:
            raise DumpError(
                f"line {self.first_line + line_index}, the last, is incomplete ({problem}), so the file was probably "
                "cut off. Have its producer write it again."
            )
        return BadRow(f"line {self.first_line + line_index}", problem, text)


class SourceFile:
    """An open file, and the slice of it that this task is to read.

    Attributes:
        raw: The bytes as they are stored, which may be compressed.
        file: The file's entry in the dump's listing.
        partitions: The values of the file's partition columns, such as `{"model": "e5"}` for a folder `model=e5`.
        size: The number of bytes in `raw`. It exceeds the listed size if the object store has decompressed the file.
        slice_index: The number of this task's slice, from 0.
        slice_count: How many slices the file is divided into.
        fraction_read: How far the reader has come, from 0 to 1. Readers update it, so that the size of a dump can be
            estimated from its first rows. It stays at 1 for a reader that does not.
        extension: The name's ending in lower case, without that of a compression: `.csv` for `RUN.CSV.gz`.
    """

    def __init__(self, raw: pa.NativeFile, file: DumpFile, slice_index: int, slice_count: int) -> None:
        self.raw = raw
        self.file = file
        self.partitions = dict(file.partitions)
        self.size = raw.size()
        self.slice_index = slice_index
        self.slice_count = slice_count
        self.fraction_read = 1.0
        path = PurePosixPath(file.name.lower())
        self._codec_from_name = CODECS.get(path.suffix)
        self.extension = path.with_suffix("").suffix if self._codec_from_name else path.suffix

    # Looking at the start of the file

    @cached_property
    def magic(self) -> bytes:
        """The first bytes as they are stored, where a binary format has its signature."""
        return self.raw.read_at(_MAGIC_BYTES, 0)

    @cached_property
    def uncompressed_magic(self) -> bytes:
        """The first few hundred bytes, after decompression if the file is compressed."""
        if not self.is_compressed:
            return self.raw.read_at(_UNCOMPRESSED_MAGIC_BYTES, 0)
        text, _ = self._open_text()
        return bytes(text.buffer.read(_UNCOMPRESSED_MAGIC_BYTES))

    @property
    def is_compressed(self) -> bool:
        """Whether the file's name or its first bytes show that it is compressed with gzip, zstd or bz2."""
        return self._codec is not None

    @cached_property
    def head(self) -> str:
        """The start of the file's text, whichever slice this task reads. It may end in the middle of a line."""
        text, _ = self._open_text()
        return text.read(_HEAD_CHARACTERS)

    @property
    def is_head_complete(self) -> bool:
        """Whether `head` is the whole file."""
        return len(self.head) < _HEAD_CHARACTERS

    @cached_property
    def head_lines(self) -> list[tuple[int, str]]:
        """The first lines that are neither blank nor comments, each after its line number, from 1."""
        lines = self.head.split("\n", _HEAD_LINES)
        if not self.is_head_complete and len(lines) > 1:
            lines.pop()  # The head ends inside this line.
        return [(number, line) for number, line in enumerate(lines[:_HEAD_LINES], 1) if not is_blank_or_comment(line)]

    # Estimating its size

    def has_read_enough_to_estimate(self) -> bool:
        """Return whether `fraction_read` is accurate yet. At the start of a compressed file it is too high."""
        return not self.is_compressed or self.fraction_read * self.size > _MIN_COMPRESSED_SAMPLE_BYTES

    def estimate_uncompressed_size(self) -> int:
        """Return the file's size in bytes after decompression, assuming a typical ratio."""
        return self.size * _ASSUMED_COMPRESSION_RATIO if self.is_compressed else self.size

    # Reading its text

    def read_blocks(self) -> Iterator[str]:
        """Yield the whole file's text in blocks of equal length, without regard to where its lines end."""
        text, _ = self._open_text()
        while block := text.read(CHUNK_CHARACTERS):
            yield block

    def read_chunks(self, start: int = 0, stop: int | None = None) -> Iterator[Chunk]:
        """Yield the file's text in chunks of whole lines.

        Args:
            start: The byte offset of the first line to read. It must be 0 for a compressed file.
            stop: The byte offset to stop at. The default is the file's end.

        Raises:
            DumpError: A line is too long, or holds zero bytes.
        """
        text, byte_range = self._open_text(start, stop)
        count_lines_before = cache(partial(slice_boundaries.count_lines_before, self.raw, start))
        line = 1
        while block := text.read(CHUNK_CHARACTERS):
            rest_of_line = text.readline(limits.MAX_LINE_BYTES + 1)
            last_line_start = block.rfind("\n") + 1
            last_line_length = len(block) - last_line_start + len(rest_of_line) - len("\n")
            if last_line_length > limits.MAX_LINE_BYTES:
                raise build_long_line_error(count_lines_before() + line + block.count("\n"))

            data = (block + rest_of_line).encode()
            zero_offset = data.find(b"\0")
            if zero_offset >= 0:
                bad_line = count_lines_before() + line + data.count(b"\n", 0, zero_offset)
                raise build_zero_byte_error(bad_line)

            self.fraction_read = byte_range.position / self.size
            lacks_final_newline = not data.endswith(b"\n")
            chunk = Chunk(data + b"\n" if lacks_final_newline else data, line, lacks_final_newline, count_lines_before)
            yield chunk
            line += chunk.line_count

    def read_slice_chunks(self) -> Iterator[Chunk]:
        """Return the chunks of this task's slice, for a format in which every line is a record of its own."""
        if self.is_compressed:
            return self.pick_round_robin_chunks(self.read_chunks())
        start, stop = self.find_slice_range(slice_boundaries.find_line_start)
        return self.read_chunks(start, stop)

    def find_slice_range(self, find_record_start: Callable[[pa.NativeFile, int], int]) -> tuple[int, int]:
        """Return the byte offsets at which this task's slice of an uncompressed file starts and stops.

        Args:
            find_record_start: Takes the file and an offset, and returns the offset of the next record.
        """
        start = find_record_start(self.raw, self.size * self.slice_index // self.slice_count)
        stop = find_record_start(self.raw, self.size * (self.slice_index + 1) // self.slice_count)
        return start, stop

    def pick_round_robin_chunks(self, chunks: Iterator[T]) -> Iterator[T]:
        """Pick this task's chunks from all those of a file that can only be read from its start.

        Of three tasks, the first gets chunks 0, 3, 6 and so on. Tasks beyond `MAX_ROUND_ROBIN_READERS` get none.
        """
        readers = min(self.slice_count, MAX_ROUND_ROBIN_READERS)
        if self.slice_index >= readers:
            return iter([])
        return islice(chunks, self.slice_index, None, readers)

    @cached_property
    def _codec(self) -> str | None:
        if self._codec_from_name:
            return self._codec_from_name
        for magic, codec in _CODEC_BY_MAGIC.items():
            if self.magic.startswith(magic):
                return codec
        return None

    def _open_text(self, start: int = 0, stop: int | None = None) -> tuple[io.TextIOWrapper, "_ByteRange"]:
        """Return a new text stream over a range of bytes, and that range, whose position shows the progress."""
        if self._codec and not self.size:
            raise EOFError("it has no bytes, and even an empty compressed file has some")
        byte_range = _ByteRange(self.raw, start, self.size if stop is None else stop)
        stream: Any = byte_range
        if self._codec == "gzip":
            # ISA-L decompresses about twice as fast as Arrow's zlib.
            stream = IGzipFile(fileobj=stream, mode="rb")  # type: ignore[no-untyped-call]
        elif self._codec:
            stream = pa.CompressedInputStream(pa.PythonFile(byte_range, "r"), self._codec)
        # Only the start of the file can have a byte-order mark.
        encoding = "utf-8-sig" if start == 0 else "utf-8"
        return io.TextIOWrapper(stream, encoding=encoding), byte_range


class _ByteRange(io.RawIOBase):
    """A stream over a part of a file. It neither moves nor closes the file, so that several streams can share it."""

    def __init__(self, file: pa.NativeFile, start: int, stop: int) -> None:
        self._file = file
        self._stop = stop
        self.position = start

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        remaining = self._stop - self.position
        data = self._file.read_at(remaining if size < 0 else min(size, remaining), self.position)
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def is_blank_or_comment(line: str) -> bool:
    """Return whether a line holds no data. A row of empty cells, such as `,,""`, counts as blank."""
    return not line.strip(_BLANK_CHARACTERS) or line.startswith("# ")


def build_zero_byte_error(line: int) -> DumpError:
    """Return the error for a line that holds a zero byte, given its number in the file."""
    return DumpError(f"line {line} holds zero bytes. Remove them, or if the file is UTF-16, save it as UTF-8.")


def build_long_line_error(line: int) -> DumpError:
    """Return the error for a line that exceeds the limit, given its number in the file."""
    return DumpError(f"line {line} is longer than the limit of {limits.MAX_LINE_BYTES >> 20} MiB.")
