"""Open and create the Delta table through delta-rs, and turn that library's failures into nightfuse's errors.

This is the Delta table of fused rankings, which `table` reads and `commits` changes. delta-rs raises the same few
exception types for an outage, a damaged log and an unsupported feature. Each calls for a different remedy, so they are
told apart by their messages.
"""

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

# These messages mean that the storage failed or refused access. "os error 2" is left out because it is a missing file.
_OUTAGE_MESSAGE = re.compile(
    r"error sending request|Generic (S3|GCS|MicrosoftAzure) error|timed out|os error (?!2\))|\b(403|50\d) [A-Z]",
    re.IGNORECASE,
)
_UNWRITABLE_TABLE_MESSAGE = re.compile(r"unsupported .*features?|append-only", re.IGNORECASE)

_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_START_OF_BACKTRACE = "0: <unknown>"
_MAX_MESSAGE_LENGTH = 300


class ColumnAddedError(CommitFailedError):
    """A commit was not made, because a column had to be added first. Another attempt will find that column."""


def open_table(store: Store) -> DeltaTable | None:
    """Open the newest version of a store's table, or return None if the table has not been created yet.

    Raises:
        DamagedError: The Delta log is unreadable, or it is gone although nights were published.
        TransientError: The storage is unreachable.
    """
    table = _open_if_created(store)
    if table is None and store.has_history():
        # The first writer creates the log and then a history, and it may have done both since the call above. The log
        # is lost only if it is still missing after a history has been seen.
        table = _open_if_created(store)
        if table is None:
            log_location = store.locate(store.delta_log())
            raise DamagedError.for_file(log_location, "is missing or empty, although nights were published")
    return table


def open_at(table: str) -> DeltaTable:
    """Open the Delta table at a path or URL. Call this within `translating_errors` to get nightfuse's errors."""
    return DeltaTable(_to_delta_address(table), storage_options=options_for(table))


def create_table(store: Store) -> None:
    """Create a store's table without any rows, unless it exists already."""
    if not files.is_remote(store.root):
        os.makedirs(store.locate(store.delta_log()), exist_ok=True)
    options = options_for(store.table)
    address = _to_delta_address(store.table)
    DeltaTable.create(address, table_files.SCHEMA, partition_by=["night"], mode="ignore", storage_options=options)


def write_checkpoint(store: Store) -> None:
    """Summarise the log in a checkpoint, so that opening the table need not read the commits before it."""
    with suppress(NightfuseError, OSError), translating_errors(store.table):  # Without it, reading is only slower.
        table = open_at(store.table)
        table.create_checkpoint()
        for name in (f"{table.version():020}.checkpoint.parquet", "_last_checkpoint"):
            files.flush_to_disk(store.locate(f"{store.delta_log()}/{name}"))


def require_column(table: DeltaTable | None, name: str) -> None:
    """Add a column of `table_files.SCHEMA` to a table that an earlier version of nightfuse created without it.

    Raises:
        ColumnAddedError: The column was added. That took a commit, so the version that the caller has open is out of
            date, and the caller has to start again as it does after a conflict.
    """
    if table and name not in pa.schema(table.schema().to_arrow()).names:
        new_columns = Schema.from_arrow(pa.schema([table_files.SCHEMA.field(name)])).fields
        with committing(table.table_uri):
            table.alter.add_columns(new_columns)
        raise ColumnAddedError(f"the column {name} had to be added first")


def files_with_deletion_vectors(table: DeltaTable) -> set[str]:
    """Return the base names of the files in which another writer has hidden rows with a deletion vector."""
    if "deletionVectors" not in (table.protocol().reader_features or []):
        return set()
    paths = pa.table(table.deletion_vectors())["filepath"].to_pylist()
    return {path.rpartition("/")[2] for path in paths}


def describe_error(error: BaseException) -> str:
    """Return an error's message as one short line, without colours, a backtrace or the secrets in a URL's query."""
    message = clouds.without_queries(str(error))
    message = _TERMINAL_COLOUR.sub("", message)
    message = message.partition(_START_OF_BACKTRACE)[0]
    return " ".join(message.split())[:_MAX_MESSAGE_LENGTH]


@contextmanager
def translating_errors(table: str) -> Iterator[None]:
    """Turn whatever delta-rs raises while it reads a table into one of nightfuse's errors.

    Args:
        table: The table's path or URL, for the message.

    Raises:
        TransientError: The storage is unreachable or refuses access.
        NightfuseError: The process was forked after its parent had used delta-rs.
        DamagedError: Anything else went wrong.
    """
    try:
        yield
    except (NightfuseError, KeyboardInterrupt, SystemExit, GeneratorExit, MemoryError):
        raise
    except BaseException as error:
        # A damaged log causes many kinds of error, including Rust panics, which do not derive from Exception.
        message = describe_error(error)
        if "Forked process detected" in message:
            raise NightfuseError(
                "The Delta library cannot run in a forked process if the parent process has used it. Open the table "
                "only after the fork, or start the process with multiprocessing's `spawn` method."
            ) from None
        if _OUTAGE_MESSAGE.search(message):
            raise TransientError(f"The Delta table at {table} cannot be read: {message}") from None
        raise DamagedError.for_file(table, f"cannot be read as a Delta table ({message})") from None


@contextmanager
def committing(table: str) -> Iterator[None]:
    """Tell a commit that can never succeed from one that is worth another attempt.

    Args:
        table: The table's path or URL, for the message.

    Raises:
        NightfuseError: Another engine has turned on a table feature under which delta-rs cannot commit.
        DeltaError: The commit failed for any other reason, and may be tried again.
    """
    try:
        yield
    except DeltaError as error:
        if not _UNWRITABLE_TABLE_MESSAGE.search(str(error)):
            raise
        raise NightfuseError(
            f"Nothing can be committed to {table}, because another engine has turned on a feature that nightfuse "
            f"cannot write with ({describe_error(error)}). Remove the feature with that engine, or move the "
            "table's _delta_log folder away and run `nightfuse verify --repair` to write a new log."
        ) from None


def _open_if_created(store: Store) -> DeltaTable | None:
    """Open a store's table, or return None if its log is missing or has no commit yet."""
    with translating_errors(store.table), suppress(TableNotFoundError):
        if files.is_folder(store.locate(store.delta_log())):
            return open_at(store.table)
    return None


def _to_delta_address(table: str) -> str:
    """Return the address under which delta-rs finds a table whose location may have special characters.

    delta-rs treats every location as a URL. In an object store's address, it is enough to escape those characters.
    A local path is decoded twice, and after links are resolved, so neither escaping nor a link to the table helps with
    a `%`. Such a table is presented as a temporary folder that has a link to each of the table's entries.
    """
    if files.is_remote(table):
        return re.sub("[%#?]", lambda match: quote(match[0]), table)
    if "%" not in os.path.realpath(table):
        return table
    link_folder = _get_link_folder(table).name
    # The system may have cleaned up its temporary files since the folder was made.
    os.makedirs(link_folder, exist_ok=True)
    for name in os.listdir(table):
        with suppress(FileExistsError):
            os.symlink(f"{table}/{name}", f"{link_folder}/{name}")
    return link_folder


@cache
def _get_link_folder(table: str) -> TemporaryDirectory:
    """Return this table's temporary folder. The cache keeps it from being removed before the process ends."""
    return TemporaryDirectory(prefix="nightfuse-")
