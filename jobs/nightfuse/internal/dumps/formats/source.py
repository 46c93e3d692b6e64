"""An open dump file, as bytes or as chunks of whole lines."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, TypeVar

import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import slice_boundaries
from nightfuse.internal.dumps.schema.raw_rows import BadRow
from nightfuse.internal.files import CODECS

T = TypeVar("T")
CHUNK_CHARACTERS = 2 << 20
MAX_ROUND_ROBIN_READERS = 8
_MAGICS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"BZh91AY": "bz2"}


@dataclass(frozen=True)
class Chunk:
    data: bytes
    """UTF-8, each line ending in a line feed."""
    line_in_share: int
    unterminated: bool
    """The file ended without a line end, as a file that was cut off does."""
    lines_before_share: Callable[[], int]

    @property
    def first_line(self) -> int:
        return self.lines_before_share() + self.line_in_share

    def broken(self, line: int, problem: str, text: str) -> BadRow:
        """The bad row on a line of this chunk, counted from 0."""
        if self.unterminated and line == self.data.count(b"\n") - 1:
            raise DumpError(
                f"line {self.first_line + line}, the last, is incomplete ({problem}), so the file was probably cut "
                "off. Have its producer write it again."
            )
        return BadRow(f"line {self.first_line + line}", problem, text)


class _Rewound(io.RawIOBase):
    """Reads a part of a file without owning it, so that several streams can be opened on it."""

    def __init__(self, file: pa.NativeFile, start: int, stop: int) -> None:
        self._file, self.position, self._stop = file, start, stop

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        left = self._stop - self.position
        data = self._file.read_at(min(size, left) if size >= 0 else left, self.position)
        self.position += len(data)
        return data


class SourceFile:
    def __init__(self, raw: pa.NativeFile, file: DumpFile, index: int, of: int) -> None:
        self.raw, self.file, self.partitions = raw, file, dict(file.partitions)
        self.size = raw.size()
        """It exceeds the listed size if the object store has decompressed the file."""
        self.slice_index, self.slice_count = index, of
        """Of the file's `of` shares, this reader takes number `index`."""
        self.fraction_read = 1.0
        """The share of the file that has been read."""
        path = PurePosixPath(file.name.lower())
        self.extension = (path.with_suffix("") if path.suffix in CODECS else path).suffix
        self._named_codec = CODECS.get(path.suffix)

    @cached_property
    def magic(self) -> bytes:
        return self.raw.read_at(16, 0)

    @cached_property
    def _codec(self) -> str | None:
        return self._named_codec or next(
            (codec for magic, codec in _MAGICS.items() if self.magic.startswith(magic)), None
        )

    @cached_property
    def unpacked_magic(self) -> bytes:
        if not self._codec:
            return self.raw.read_at(300, 0)
        text, _ = self._text()
        return bytes(text.buffer.read(300))

    def _text(self, start: int = 0, stop: int | None = None) -> tuple[io.TextIOWrapper, _Rewound]:
        if self._codec and not self.size:
            raise EOFError("it has no bytes, and even an empty compressed file has some")
        raw = _Rewound(self.raw, start, self.raw.size() if stop is None else stop)
        stream: Any = pa.CompressedInputStream(pa.PythonFile(raw, "r"), self._codec) if self._codec else raw
        return io.TextIOWrapper(stream, encoding="utf-8" if start else "utf-8-sig"), raw

    @cached_property
    def head(self) -> str:
        return self._text()[0].read(1 << 16)

    def has_read_enough_to_estimate(self) -> bool:
        """Whether enough has been read for `done` to be accurate, given that decompression reads ahead."""
        return not self._codec or self.fraction_read * self.size > 2 << 20

    def estimate_uncompressed_size(self) -> int:
        return self.size * (5 if self._codec else 1)

    def whole(self, limit: int) -> str | None:
        """All the text, or None if it is longer than `limit`."""
        if self.size > limit:
            return None
        text, parts, length, in_a_row = self._text()[0], [], 0, 0
        while length <= limit and (part := text.read(CHUNK_CHARACTERS)):
            parts.append(part)
            length += len(part)
            bracket = max(map(part.rfind, "[]{}"))
            in_a_row = part.count(",", bracket + 1) + (in_a_row if bracket < 0 else 0)
            if in_a_row > limits.MAX_HITS_PER_LIST:
                raise DumpError(f"it has a list of more hits than the limit of {limits.MAX_HITS_PER_LIST:,}.")
        return "".join(parts) if length <= limit else None

    def read_chunks(self, first: int = 0, stop: int | None = None) -> Iterator[Chunk]:
        text, raw = self._text(first, stop)
        line, before = 1, cache(partial(slice_boundaries.lines_before, self.raw, first))
        while start := text.read(CHUNK_CHARACTERS):
            rest = text.readline(limits.MAX_LINE_BYTES + 1)
            if len(start) - start.rfind("\n") + len(rest) - 2 > limits.MAX_LINE_BYTES:
                raise too_long(before() + line + start.count("\n"))
            data = (start + rest).encode()
            if (zero := data.find(0)) >= 0:
                line += before() + data.count(b"\n", 0, zero)
                raise DumpError(f"line {line} holds zero bytes, so the file is damaged or is not UTF-8 text.")
            unterminated = not data.endswith(b"\n")
            self.fraction_read = raw.position / self.size
            yield Chunk(data + b"\n" if unterminated else data, line, unterminated, before)
            line += data.count(b"\n")

    def read_slice_chunks(self) -> Iterator[Chunk]:
        return (
            self.in_turns(self.read_chunks())
            if self.is_compressed
            else self.read_chunks(*self.share(slice_boundaries.line_start))
        )

    @property
    def is_compressed(self) -> bool:
        return self._codec is not None

    def share(self, start_of: Callable[[pa.NativeFile, int], int]) -> tuple[int, int]:
        """This reader's bytes. `start_of` moves a place on to where a record starts."""
        size = self.raw.size()
        first, stop = (
            start_of(self.raw, size * index // self.slice_count) for index in (self.slice_index, self.slice_index + 1)
        )
        return first, stop

    def in_turns(self, chunks: Iterator[T]) -> Iterator[T]:
        """For text that can only be read from its start: a few readers each decode it all, and parse a part."""
        readers = min(self.slice_count, MAX_ROUND_ROBIN_READERS)
        return islice(chunks, self.slice_index, None, readers) if self.slice_index < readers else iter([])


def too_long(line: int) -> DumpError:
    return DumpError(f"line {line} is longer than the limit of {limits.MAX_LINE_BYTES >> 20} MiB.")
