"""delta-rs, with its faults turned into ours."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from tempfile import TemporaryDirectory
from urllib.parse import quote

from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError

from nightfuse import files
from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.store import table_files
from nightfuse.store.store import Store

_OUTAGE = re.compile(r"error sending request|Generic S3 error|timed out|os error (?!2\))|\b(403|50\d) [A-Z]", re.I)


@contextmanager
def reading(store: Store) -> Iterator[None]:
    try:
        yield
    except (NightfuseError, KeyboardInterrupt, SystemExit, GeneratorExit, MemoryError):
        raise
    except BaseException as error:  # for a damaged log it raises many kinds, and even panics
        said = " ".join(str(error).split())[:200]
        if _OUTAGE.search(said):
            raise TransientError(f"The Delta table at {store.table} cannot be read: {said}") from None
        raise DamagedError.of(store.table, f"cannot be read as a Delta table ({said})") from None


def open_table(store: Store) -> DeltaTable | None:
    """None if nothing has been published."""
    # In this order: the log is made before the first history, so a writer at work is not taken for a loss.
    if not store.exists(store.delta_log()) and not store.has_history():
        return None
    for is_last_look in (False, True):
        with reading(store), suppress(TableNotFoundError):
            if store.exists(store.delta_log()):
                return DeltaTable(_address(store), storage_options=store.delta_options)
        if not (is_last_look or store.has_history()):
            return None
    raise DamagedError.of(store.locate(store.delta_log()), "is missing or empty, although nights were published")


def create_table(store: Store) -> None:
    if not files.is_remote(store.root):
        os.makedirs(store.locate(store.delta_log()), exist_ok=True)
    options = store.delta_options
    DeltaTable.create(
        _address(store), table_files.SCHEMA, partition_by=["night"], mode="ignore", storage_options=options
    )


def _address(store: Store) -> str:
    """delta-rs decodes a local path twice, even behind a link. One with `%` is shown to it as a folder of links."""
    if files.is_remote(store.root):
        return store.table.replace("%", quote("%"))
    if "%" not in os.path.realpath(store.table):
        return store.table
    links = _links_to(store.table).name
    os.makedirs(links, exist_ok=True)  # a cleaner of temporary files may have been here
    for name in os.listdir(store.table):
        with suppress(FileExistsError):
            os.symlink(f"{store.table}/{name}", f"{links}/{name}")
    return links


@cache
def _links_to(table: str) -> TemporaryDirectory:
    return TemporaryDirectory(prefix="nightfuse-")
