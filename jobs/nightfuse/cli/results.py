"""Deliver fused rows to a file or to standard output, whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

import pyarrow as pa

from nightfuse.cli import output, writers
from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.config.loading import absolute_location


def format_of(given: str | None, format: writers.Output | None, protected: Iterable[str]) -> writers.Output:
    """Check the destination before any work. `protected` are inputs, which must not be written to."""
    if given is None:
        if format == "parquet" and sys.stdout.isatty():
            raise NightfuseError("Parquet is not for a terminal. Name a file with -o.")
        return format or writers.format_for(None)
    location = absolute_location(given)
    if os.path.isdir(location):
        raise NightfuseError(f"{given} is a folder. Name a file with -o.")
    for source in protected:
        if Path(os.path.realpath(location)).is_relative_to(os.path.realpath(source)) or Path(location).match(source):
            raise NightfuseError(f"{given} would overwrite or become part of {source}. Name another file with -o.")
    return format or writers.format_for(Path(location))


def deliver(given: str | None, format: writers.Output, schema: pa.Schema, rows: Iterable[pa.RecordBatch]) -> None:
    path = given and absolute_location(given)
    if path and (os.path.isfile(path) or not os.path.exists(path)):
        with (
            output.progress("writing"),
            files.create(path if files.is_remote(path) else os.path.realpath(path)) as file,
        ):
            writers.write(file, format, schema, rows)
        output.say(f"wrote {given}")
        return
    # A refusal halfway must not leave half a ranking in a pipe.
    with TemporaryFile() as spool:
        with output.progress("writing"):
            writers.write(spool, format, schema, rows)
        spool.seek(0)
        with open(path or os.dup(sys.stdout.fileno()), "wb") as stream:
            shutil.copyfileobj(spool, stream)
