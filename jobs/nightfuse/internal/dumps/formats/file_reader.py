"""Open a dump's file, and read it in its format."""

import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pkgutil import resolve_name
from zipfile import BadZipFile

import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal import files
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import FORMATS
from nightfuse.internal.dumps.formats.detect import detect_format
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema.raw_rows import RawRows


@contextmanager
def open_source(file: DumpFile, index: int = 0, of: int = 1) -> Iterator[SourceFile]:
    """An open file. Inside, what the libraries raise for damaged bytes becomes a `DumpError`."""
    try:
        with files.open_file(file.location) as raw:
            # A small file is fetched in one read, which matters most on S3.
            whole = pa.BufferReader(raw.read_buffer()) if file.size < 1 << 20 and of == 1 else raw
            yield SourceFile(whole, file, index, of)
    except UnicodeError:
        raise DumpError("it is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise DumpError("it is nested too deeply to be a dump.") from None
    except (OSError, pa.ArrowException, BadZipFile, zlib.error, EOFError) as error:
        # A damaged length asks for a terabyte or more. Less than that may be a true lack of memory.
        if isinstance(error, MemoryError) and not re.search(r"size \d{13}", str(error)):
            raise
        if files.is_denied(error):
            raise DumpError(f"it may not be read from here: {error}") from None
        if files.is_outage(error):
            raise
        cause = " ".join(str(error).split()).rstrip(".")[:200]
        raise DumpError(f"it is cut off or damaged ({cause}). Have its producer write it again.") from None


def resolve_format(source: SourceFile, read_options: ReadOptions) -> str:
    return read_options.format or detect_format(source, read_options)


def read_source_rows(source: SourceFile, format: str, read_options: ReadOptions) -> Iterator[RawRows]:
    return _reader(format)(source, read_options)


@cache
def _reader(format: str) -> Callable[[SourceFile, ReadOptions], Iterator[RawRows]]:
    return resolve_name(f"nightfuse.internal.dumps.formats.{FORMATS[format]}")


def read_file_rows(file: DumpFile, read_options: ReadOptions, index: int = 0, of: int = 1) -> Iterator[RawRows]:
    with open_source(file, index, of) as source:
        yield from read_source_rows(source, resolve_format(source, read_options), read_options)
