"""Handle dumps that are tables: Hive partitions, Delta tables, and the table formats that are refused.

`listing` calls this module while it finds the files of a model's dump. In a Hive-style table, a folder such as
`model=e5` gives a column's value for all the files below it.

The folder of a Delta, Hudi or Iceberg table also holds files whose rows have been replaced or deleted, and only the
table's log knows which. Reading such a folder as plain files would mix old hits with new ones. So a Delta table is
listed through its log, and Hudi and Iceberg tables are refused.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa

from nightfuse.errors import DamagedError, DumpError
from nightfuse.internal import files

_PARTITION_FOLDER = re.compile(r"(?P<column>[^/=]+)=(?P<value>[^/]*)")
# Hive and Spark write this in a folder's name in place of a null.
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_NANOSECONDS_PER_MILLISECOND = 10**6


@dataclass(frozen=True)
class DeltaFile:
    """A data file as a Delta log describes it.

    Attributes:
        name: The file's path within the table.
        size: Its size in bytes.
        modified_ns: When it was written, in nanoseconds since the epoch.
        partitions: The value of each partition column, as text.
    """

    name: str
    size: int
    modified_ns: int
    partitions: dict[str, str]


def parse_partitions(folder: str, levels_in_dump: int = 0) -> dict[str, str]:
    """Return the partition values in a folder's path, outermost first.

    Args:
        folder: The path of the folder that holds a data file.
        levels_in_dump: How many of the path's last folders are inside the dump. Any of those can be a partition.
            Above them, the search stops at the first folder that is not one.

    Example:
        >>> parse_partitions("/user=ann/hits/night=2026-12-30/model=e5/output", levels_in_dump=1)
        {'night': '2026-12-30', 'model': 'e5'}
    """
    partitions = {}
    for level, name in enumerate(reversed(folder.split("/"))):
        if match := _PARTITION_FOLDER.fullmatch(name):
            partitions[unquote(match["column"])] = unquote(match["value"]).replace(_HIVE_NULL, "")
        elif level >= levels_in_dump:
            break
    return dict(reversed(partitions.items()))


def matches_partitions(partitions: Mapping[str, str], where: Mapping[str, str]) -> bool:
    """Return whether a file's partition values satisfy `where`. Conditions on other columns are ignored."""
    return all(partitions[column] == value for column, value in where.items() if column in partitions)


def find_enclosing_delta_table(folder: str) -> str | None:
    """Return the Delta table that a folder is, or is a partition of, or None if there is no such table."""
    for candidate in _list_possible_table_roots(folder):
        if files.is_folder(f"{candidate}/_delta_log"):
            return candidate
    return None


def list_delta_files(table: str, folder: str, where: Mapping[str, str]) -> Iterator[DeltaFile]:
    """Yield the selected data files of a Delta table's newest version, in the order of their paths.

    Args:
        table: The table's root folder.
        folder: The dump's path, which is either `table` or one of its partitions.
        where: Further conditions, of which those on partition columns are applied here.

    Raises:
        DumpError: The log is damaged, the table has no such partition column, or its Parquet files cannot be read on
            their own because of column mapping or deletion vectors.
    """
    # The import is slow, and most dumps are not Delta tables.
    from nightfuse.internal.store import delta

    try:
        with delta.translating_errors(table):
            delta_table = delta.open_at(table)
            metadata = delta_table.metadata()
            partition_columns = metadata.partition_columns
            column_mapping_mode = metadata.configuration.get("delta.columnMapping.mode")
            add_actions = pa.table(delta_table.get_add_actions(flatten=True)).to_pylist()
            files_with_hidden_rows = delta.files_with_deletion_vectors(delta_table)
    except DamagedError as error:
        # Only the problem is kept. The error's advice is about repairing nightfuse's own store.
        raise DumpError(error.args[0]) from None

    if column_mapping_mode in ("name", "id"):
        raise DumpError(
            f"The Delta table {table} uses column mapping, which is not supported. Export the night to Parquet."
        )
    folder_partitions = parse_partitions(folder.removeprefix(table))
    for column in folder_partitions:
        if column not in partition_columns:
            raise DumpError(
                f"The Delta table {table} is not partitioned by {column!r}. "
                "Use the table itself as the path, and select its rows with `where`."
            )

    for action in sorted(add_actions, key=lambda action: action["path"]):
        partitions = {column: _format_partition_value(action[f"partition.{column}"]) for column in partition_columns}
        if not (matches_partitions(partitions, folder_partitions) and matches_partitions(partitions, where)):
            continue
        file_name = action["path"].rpartition("/")[2]
        if file_name in files_with_hidden_rows:
            raise DumpError(f"The Delta table {table} hides rows behind deletion vectors. Purge them with REORG TABLE.")
        modified_ns = action["modification_time"] * _NANOSECONDS_PER_MILLISECOND
        yield DeltaFile(unquote(action["path"]), action["size_bytes"], modified_ns, partitions)


def refuse_table_folder(folder: str, names: Iterable[str], is_whole_listing: bool) -> None:
    """Check that a folder can be read as plain files.

    Args:
        folder: The folder, which is neither a Delta table nor a partition of one.
        names: The paths that were listed below it.
        is_whole_listing: Whether those are all of its entries, and not only the ones that match a glob.

    Raises:
        DumpError: The folder has a Delta table inside it, or holds or is part of a Hudi or an Iceberg table.
    """
    # A search in one long text is much faster than one for each of thousands of names.
    all_names = "\n".join(f"/{name}" for name in names)
    if "/_delta_log/" in all_names:
        raise DumpError(
            f"{folder} has a Delta table inside it. Use the table itself, or one of its partitions, as the path."
        )
    possible_roots = _list_possible_table_roots(folder)
    unlisted_roots = possible_roots[1:] if is_whole_listing else possible_roots
    if "/.hoodie" in all_names or any(files.is_folder(f"{root}/.hoodie") for root in unlisted_roots):
        kind = "a Hudi"
    elif ".metadata.json" in all_names or _is_iceberg_data_folder(possible_roots[-1]):
        kind = "an Iceberg"
    else:
        return
    raise DumpError(
        f"{folder} belongs to {kind} table, whose files also hold replaced rows. Export the night to Parquet."
    )


def _is_iceberg_data_folder(folder: str) -> bool:
    """Return whether a folder is an Iceberg table's `data` folder, which has the table's `metadata` beside it."""
    if not folder.endswith("/data"):
        return False
    metadata_names = files.listing(f"{folder.removesuffix('/data')}/metadata", recursive=False)
    return any(name.endswith(".metadata.json") for name in metadata_names)


def _list_possible_table_roots(folder: str) -> list[str]:
    """Return a folder and its parents, up to and including the first that is not a partition."""
    roots = [folder]
    parent, _, name = folder.rpartition("/")
    while _PARTITION_FOLDER.fullmatch(name):
        roots.append(parent)
        parent, _, name = parent.rpartition("/")
    return roots


def _format_partition_value(value: object) -> str:
    """Write a typed value from a Delta log as text, as `parse_partitions` would read it from a folder's name."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
