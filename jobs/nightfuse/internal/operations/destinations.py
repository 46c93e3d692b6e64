"""Check and open the place where a command's rows go: a file, an object in a cloud store, or standard output.

A destination gets all of the rows or none. A writer may refuse an id halfway through, and the first half of a ranking
would look like a whole one to the next program.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.config.loading import absolute_location
from nightfuse.internal.operations.writers import OutputFormat, infer_format


def check_destination(file: str | None, format: OutputFormat | None, inputs: Iterable[str]) -> OutputFormat:
    """Check a destination before any work is done, and decide on its format.

    Args:
        file: The file as the user named it, or None for standard output.
        format: The format that the user asked for, if any.
        inputs: The files, folders and globs that the command reads, which must not be written to.

    Returns:
        `format` if it is given, else the format that the file's ending names, else `"trec"`.

    Raises:
        NightfuseError: The destination is a folder, belongs to an input, or does not suit the format.
    """
    if file is None:
        if format == "parquet" and sys.stdout.isatty():
            raise NightfuseError("Parquet is binary, so it cannot be printed to a terminal. Name a file with -o.")
        return format or "trec"
    location = absolute_location(file)
    if os.path.isdir(location):
        raise NightfuseError(f"{file} is a folder. Name a file with -o.")
    for source in inputs:
        is_inside = Path(os.path.realpath(location)).is_relative_to(os.path.realpath(source))
        if is_inside or Path(location).match(source):
            raise NightfuseError(f"{file} would overwrite or become part of {source}. Name another file with -o.")
    return format or infer_format(Path(location))


@contextmanager
def open_destination(file: str | None) -> Iterator[IO[bytes]]:
    """Yield a stream whose content reaches the destination only if the `with` block ends without an error.

    Args:
        file: The file as the user named it, or None for standard output.
    """
    location = absolute_location(file) if file else None
    if location and (os.path.isfile(location) or not os.path.exists(location)):
        # A symbolic link is resolved, so that its target is replaced and the link stays.
        with files.create(location if files.is_remote(location) else os.path.realpath(location)) as stream:
            yield stream
        return
    # A pipe or a device cannot be replaced in one step, so the rows wait in a temporary file until all are written.
    with TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        with open(location or os.dup(sys.stdout.fileno()), "wb") as pipe:
            shutil.copyfileobj(spool, pipe)
