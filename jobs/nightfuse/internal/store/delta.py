"""delta-rs, with its faults turned into ours."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from tempfile import TemporaryDirectory
from urllib.parse import quote

import pyarrow as pa
from deltalake import DeltaTable, Schema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError

from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.internal import clouds, files
from nightfuse.internal.store import table_files
from nightfuse.internal.store.delta_options import options_for
from nightfuse.internal.store.store import Store

_OUTAGE = re.compile(
    r"error sending request|Generic (S3|GCS|MicrosoftAzure) error|timed out|os error (?!2\))|\b(403|50\d) [A-Z]", re.I
)
_UNWRITABLE = re.compile(r"unsupported .*features?|append-only", re.I)


def describe_error(error: BaseException) -> str:
    """Its message, without colours, a backtrace or a secret."""
    plain = re.sub(r"\x1b\[[\d;]*m", "", clouds.without_queries(str(error)))
    return " ".join(plain.partition("0: <unknown>")[0].split())[:300]


@contextmanager
def translating_errors(table: str) -> Iterator[None]:
    try:
        yield
    except (NightfuseError, KeyboardInterrupt, SystemExit, GeneratorExit, MemoryError):
        raise
    except BaseException as error:  # for a damaged log it raises many kinds, and even panics
        said = describe_error(error)
        if "Forked process detected" in said:
            raise NightfuseError(
                "The Delta library cannot run in a forked process if the parent process has used it. Open the table "
                "only after the fork, or start the process with multiprocessing's `spawn` method."
            ) from None
        if _OUTAGE.search(said):
            raise TransientError(f"The Delta table at {table} cannot be read: {said}") from None
        raise DamagedError.for_file(table, f"cannot be read as a Delta table ({said})") from None


def open_at(table: str) -> DeltaTable:
    return DeltaTable(_address(table), storage_options=options_for(table))


def files_with_deletion_vectors(table: DeltaTable) -> set[str]:
    """The names of files of which a writer has hidden rows behind a deletion vector."""
    if "deletionVectors" not in (table.protocol().reader_features or []):
        return set()
    return {path.rpartition("/")[2] for path in pa.table(table.deletion_vectors())["filepath"].to_pylist()}


def open_table(store: Store) -> DeltaTable | None:
    """None if nothing has been published."""
    # In this order: the log is made before the first history, so a writer at work is not taken for a loss.
    if not store.exists(store.delta_log()) and not store.has_history():
        return None
    for is_last_look in (False, True):
        with translating_errors(store.table), suppress(TableNotFoundError):
            if store.exists(store.delta_log()):
                return open_at(store.table)
        if not (is_last_look or store.has_history()):
            return None
    raise DamagedError.for_file(store.locate(store.delta_log()), "is missing or empty, although nights were published")


def create_table(store: Store) -> None:
    if not files.is_remote(store.root):
        os.makedirs(store.locate(store.delta_log()), exist_ok=True)
    options = options_for(store.table)
    DeltaTable.create(
        _address(store.table), table_files.SCHEMA, partition_by=["night"], mode="ignore", storage_options=options
    )


@contextmanager
def committing(table: str) -> Iterator[None]:
    """Tell a commit that can never succeed from one that is worth another attempt.

    Raises:
        NightfuseError: Another engine has turned on a table feature under which delta-rs cannot commit.
    """
    try:
        yield
    except DeltaError as error:
        if not _UNWRITABLE.search(str(error)):
            raise
        raise NightfuseError(
            f"Nothing can be committed to {table}, because another engine has turned on a feature that nightfuse "
            f"cannot write with ({describe_error(error)}). Remove the feature with that engine, or move the "
            "table's _delta_log folder away and run `nightfuse verify --repair` to write a new log."
        ) from None


def require_column(table: DeltaTable | None, name: str) -> None:
    """An older table may be missing this column. Adding it is a commit, after which the writer must decide again."""
    if table and name not in pa.schema(table.schema().to_arrow()).names:
        with committing(table.table_uri):
            table.alter.add_columns(Schema.from_arrow(pa.schema([table_files.SCHEMA.field(name)])).fields)
        raise CommitFailedError(f"the column {name} had to be added first")


def _address(table: str) -> str:
    """delta-rs decodes a local path twice, even behind a link. One with `%` is shown to it as a folder of links."""
    if files.is_remote(table):
        return re.sub("[%#?]", lambda found: quote(found[0]), table)
    if "%" not in os.path.realpath(table):
        return table
    links = _links_to(table).name
    os.makedirs(links, exist_ok=True)  # a cleaner of temporary files may have been here
    for name in os.listdir(table):
        with suppress(FileExistsError):
            os.symlink(f"{table}/{name}", f"{links}/{name}")
    return links


@cache
def _links_to(table: str) -> TemporaryDirectory:
    return TemporaryDirectory(prefix="nightfuse-")
