"""Open a dump's file, and read it in its format."""

import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pkgutil import resolve_name
from zipfile import BadZipFile

import pyarrow as pa

from nightfuse import files
from nightfuse.config.ranking import Reading
from nightfuse.dumps.formats import FORMATS
from nightfuse.dumps.formats.detect import detect
from nightfuse.dumps.formats.source import Source
from nightfuse.dumps.listing import DumpFile
from nightfuse.dumps.rows import Rows
from nightfuse.errors import DumpError


@contextmanager
def source_of(file: DumpFile, index: int = 0, of: int = 1) -> Iterator[Source]:
    """An open file. Inside, what the libraries raise for damaged bytes becomes a `DumpError`."""
    try:
        with files.open_file(file.location) as raw:
            # A small file is fetched in one read, which matters most on S3.
            whole = pa.BufferReader(raw.read_buffer()) if file.size < 1 << 20 and of == 1 else raw
            yield Source(whole, file, index, of)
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


def format_of(source: Source, reading: Reading) -> str:
    return reading.format or detect(source, reading)


def rows_of(source: Source, format: str, reading: Reading) -> Iterator[Rows]:
    return _reader(format)(source, reading)


@cache
def _reader(format: str) -> Callable[[Source, Reading], Iterator[Rows]]:
    return resolve_name(f"nightfuse.dumps.formats.{FORMATS[format]}")


def read(file: DumpFile, reading: Reading, index: int = 0, of: int = 1) -> Iterator[Rows]:
    with source_of(file, index, of) as source:
        yield from rows_of(source, format_of(source, reading), reading)
