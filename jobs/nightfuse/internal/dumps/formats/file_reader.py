"""Open one file of a dump (a model's hits), of judgements or of texts, and read its rows in whatever format it has.

Most callers need only `read_file_rows`. Its three steps are also available separately, for callers that want to look
at the open file themselves: `open_source`, `resolve_format` and `read_source_rows`.

The messages of the errors that are raised here do not name the file. Callers add its name with `errors_about`.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pkgutil import resolve_name
from zipfile import BadZipFile

import pyarrow as pa
from isal.igzip_lib import IsalError

from nightfuse.errors import DumpError
from nightfuse.internal import files
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.formats import FORMATS
from nightfuse.internal.dumps.formats.detect import detect_format
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema.raw_rows import RawRows

# A file below this size is fetched in one read, which saves several requests on an object store.
_SMALL_FILE_BYTES = 1 << 20
# A library's error can quote the damaged bytes, so only its start is shown.
_MAX_CAUSE_CHARACTERS = 200


def read_file_rows(
    file: DumpFile, read_options: ReadOptions, slice_index: int = 0, slice_count: int = 1, content: bytes | None = None
) -> Iterator[RawRows]:
    r"""Read a file, or one task's slice (share) of it, as batches of unchecked hits.

    Args:
        file: A file that `list_dump` has found.
        read_options: The settings that say how to read it. Whatever they leave open is worked out from the content.
        slice_index: The number of the slice to read, from 0.
        slice_count: How many tasks share the file, with one slice each. Together, the slices hold each row exactly
            once.
        content: The file's bytes, if they have been fetched already.

    Raises:
        DumpError: The file is damaged, is in no known format, or can be understood in more than one way.

    Example:
        >>> from pathlib import Path
        >>> from nightfuse.internal.dumps.discovery.listing import list_dump
        >>> _ = Path("run.txt").write_text("q1 Q0 d7 1 0.83 e5\nq1 Q0 d2 2 0.80 e5\n")
        >>> file = list_dump(str(Path("run.txt").resolve())).files[0]
        >>> [(rows.layout.format, rows.doc_ids.to_pylist()) for rows in read_file_rows(file, ReadOptions())]
        [('trec', ['d7', 'd2'])]
    """
    with open_source(file, slice_index, slice_count, content) as source:
        yield from read_source_rows(source, resolve_format(source, read_options), read_options)


@contextmanager
def open_source(
    file: DumpFile, slice_index: int = 0, slice_count: int = 1, content: bytes | None = None
) -> Iterator[SourceFile]:
    """Open a file, and turn the errors that its bytes cause inside the `with` block into a `DumpError`.

    An outage of the object store and a real shortage of memory do not mean that the file is damaged, so they pass
    unchanged.

    Args:
        file: The file to open.
        slice_index: The number of the slice that readers will read, from 0.
        slice_count: How many slices the file is divided into.
        content: The file's bytes, if they have been fetched already.

    Raises:
        DumpError: The file is cut off, damaged, not UTF-8 or nested too deeply, or access to it is denied.
    """
    try:
        with files.open_file(file.location) if content is None else pa.BufferReader(content) as raw:
            if file.size < _SMALL_FILE_BYTES and slice_count == 1:
                yield SourceFile(pa.BufferReader(raw.read_buffer()), file, slice_index, slice_count)
            else:
                yield SourceFile(raw, file, slice_index, slice_count)
    except UnicodeError:
        raise DumpError("the file is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise DumpError("the file's values are nested too deeply for a dump. Save it as flat rows.") from None
    except (OSError, pa.ArrowException, BadZipFile, zlib.error, IsalError, EOFError) as error:  # type: ignore[misc]
        if _is_memory_shortage(error):
            raise
        if files.is_denied(error):
            raise DumpError(f"the file may not be read with this process's permissions: {error}") from None
        if files.is_outage(error):
            raise
        cause = " ".join(str(error).split()).rstrip(".")[:_MAX_CAUSE_CHARACTERS]
        raise DumpError(f"the file is cut off or damaged ({cause}). Have its producer write it again.") from None


def resolve_format(source: SourceFile, read_options: ReadOptions) -> str:
    """Return the format that the read options declare, or else the one that the file's content shows."""
    return read_options.format or detect_format(source, read_options)


def read_source_rows(source: SourceFile, format: str, read_options: ReadOptions) -> Iterator[RawRows]:
    """Read an open file with the reader for `format`, which is a key of `FORMATS`."""
    reader = _import_reader(format)
    return reader(source, read_options)


@cache
def _import_reader(format: str) -> Callable[[SourceFile, ReadOptions], Iterator[RawRows]]:
    return resolve_name(f"nightfuse.internal.dumps.formats.{FORMATS[format]}")


def _is_memory_shortage(error: Exception) -> bool:
    """Tell a real shortage of memory from a damaged length field, which makes Arrow ask for a terabyte or more."""
    asks_for_a_terabyte = re.search(r"size \d{13}", str(error))
    return isinstance(error, MemoryError) and not asks_for_a_terabyte
