"""Deliver fused rows to a file or to standard output, whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

import pyarrow as pa

from nightfuse import files
from nightfuse.cli import output, writers
from nightfuse.errors import NightfuseError


def format_of(path: Path | None, format: writers.Output | None, protected: Iterable[str]) -> writers.Output:
    """Check the destination before any work. `protected` are inputs, which must not be written to."""
    if path is None:
        if format == "parquet" and sys.stdout.isatty():
            raise NightfuseError("Parquet is not for a terminal. Name a file with -o.")
    elif path.is_dir():
        raise NightfuseError(f"{path} is a folder. Name a file with -o.")
    else:
        for source in protected:
            if path.resolve().is_relative_to(os.path.realpath(source)) or path.absolute().match(source):
                raise NightfuseError(f"{path} would overwrite or become part of {source}. Name another file with -o.")
    return format or writers.format_for(path)


def deliver(path: Path | None, format: writers.Output, schema: pa.Schema, rows: Iterable[pa.RecordBatch]) -> None:
    if path and (path.is_file() or not path.exists()):
        with output.progress("writing"), files.create(str(path.resolve())) as file:
            writers.write(file, format, schema, rows)
        output.say(f"wrote {path}")
        return
    # A refusal halfway must not leave half a ranking in a pipe.
    with TemporaryFile() as spool:
        with output.progress("writing"):
            writers.write(spool, format, schema, rows)
        spool.seek(0)
        with open(path or os.dup(sys.stdout.fileno()), "wb") as stream:
            shutil.copyfileobj(spool, stream)
