"""An open dump file, as bytes or as chunks of whole lines."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from nightfuse.dumps import limits
from nightfuse.dumps.rows import BadRow
from nightfuse.errors import DumpError

CHUNK_CHARACTERS = 2 << 20
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


@dataclass(frozen=True)
class Chunk:
    data: bytes
    """UTF-8, each line ending in a line feed."""
    first_line: int
    unterminated: bool
    """The file ended without a line end, as a file that was cut off does."""

    def broken(self, line: int, problem: str, text: str) -> BadRow:
        """The bad row on a line of this chunk, counted from 0."""
        if self.unterminated and line == self.data.count(b"\n") - 1:
            raise DumpError(
                f"line {self.first_line + line}, the last, is incomplete ({problem}), so the file was probably cut "
                "off. Have its producer write it again."
            )
        return BadRow(f"line {self.first_line + line}", problem, text)


class _Rewound(io.RawIOBase):
    """Reads a file from its start without owning it, so that several streams can be opened on it."""

    def __init__(self, file: pa.NativeFile) -> None:
        self._file = file
        self.position = 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._file.read_at(size if size >= 0 else self._file.size() - self.position, self.position)
        self.position += len(data)
        return data


class Source:
    def __init__(self, raw: pa.NativeFile, name: str, size: int, index: int, of: int) -> None:
        self.raw, self.size = raw, size
        self.index, self.of = index, of
        """Of every `of` chunks of the file, this reader takes number `index`."""
        self.done = 1.0
        """The share of the file that has been read."""
        self.partitions = {unquote(key): unquote(value) for key, value in re.findall("([^/=]+)=([^/]*)/", name)}
        """The columns that Spark has moved into the folders' names."""
        path = PurePosixPath(name.lower())
        self._codec = _CODECS.get(path.suffix)
        self.ending = (path.with_suffix("") if self._codec else path).suffix

    def _text(self) -> tuple[io.TextIOWrapper, _Rewound]:
        if self._codec and not self.size:
            raise EOFError("it has no bytes, and even an empty compressed file has some")
        raw = _Rewound(self.raw)
        stream: Any = pa.CompressedInputStream(pa.PythonFile(raw, "r"), self._codec) if self._codec else raw
        return io.TextIOWrapper(stream, encoding="utf-8-sig"), raw

    @cached_property
    def head(self) -> str:
        return self._text()[0].read(1 << 16)

    def is_sampled(self) -> bool:
        """Whether enough has been read for `done` to be accurate, given that decompression reads ahead."""
        return not self._codec or self.done * self.size > 2 << 20

    def expected_size(self) -> int:
        return self.size * (5 if self._codec else 1)

    def whole(self, limit: int) -> str | None:
        """All the text, or None if it is longer than `limit`."""
        if self.size > limit:
            return None
        text, parts, length = self._text()[0], [], 0
        while length <= limit and (part := text.read(CHUNK_CHARACTERS)):
            parts.append(part)
            length += len(part)
        return "".join(parts) if length <= limit else None

    def chunks(self) -> Iterator[Chunk]:
        text, raw = self._text()
        line = 1
        while start := text.read(CHUNK_CHARACTERS):
            rest = text.readline(limits.LINE_BYTES + 1)
            if len(start) - start.rfind("\n") + len(rest) - 2 > limits.LINE_BYTES:
                raise too_long(line + start.count("\n"))
            data = (start + rest).encode()
            if (zero := data.find(0)) >= 0:
                line += data.count(b"\n", 0, zero)
                raise DumpError(f"line {line} holds zero bytes, so the file is damaged or is not UTF-8 text.")
            unterminated = not data.endswith(b"\n")
            self.done = raw.position / self.size
            yield Chunk(data + b"\n" if unterminated else data, line, unterminated)
            line += data.count(b"\n")

    def sliced_chunks(self) -> Iterator[Chunk]:
        return (chunk for number, chunk in enumerate(self.chunks()) if number % self.of == self.index)


def too_long(line: int) -> DumpError:
    return DumpError(f"line {line} is longer than the limit of {limits.LINE_BYTES >> 20} MiB.")
