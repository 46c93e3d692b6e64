"""Dumps that are tables: Hive partitions in folders' names, Delta read through its log, and those that are refused."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

import pyarrow as pa

from nightfuse.errors import DamagedError, DumpError
from nightfuse.internal import files

_PARTITION = re.compile(r"([^/=]+)=([^/]*)")


def partitions_in(folder: str, levels: int = 0) -> dict[str, str]:
    """From the last `levels` folders of the path, and from those above them for as long as they are partitions."""
    found = {}
    for level, name in enumerate(reversed(folder.split("/"))):
        if match := _PARTITION.fullmatch(name):
            found[unquote(match[1])] = unquote(match[2]).replace("__HIVE_DEFAULT_PARTITION__", "")
        elif level >= levels:
            break
    return dict(reversed(found.items()))


def is_selected(partitions: Mapping[str, str], where: Mapping[str, str]) -> bool:
    return all(partitions.get(name, value) == value for name, value in where.items())


def _above_partitions(folder: str) -> list[str]:
    """The folder, and each above it up to the first that is no partition."""
    found = [folder]
    while _PARTITION.fullmatch(found[-1].rpartition("/")[2]):
        found.append(found[-1].rpartition("/")[0])
    return found


def delta_table_around(folder: str) -> str | None:
    return next((each for each in _above_partitions(folder) if files.exists(f"{each}/_delta_log")), None)


def delta_files(
    table: str, folder: str, where: Mapping[str, str]
) -> Iterator[tuple[str, int, int, tuple[tuple[str, str], ...]]]:
    """The name, size, time and partition values of each file that the table's newest version has in that folder."""
    from nightfuse.internal.store import delta

    wanted = partitions_in(folder.removeprefix(table))
    try:
        with delta.translating_errors(table):
            opened = delta.open_at(table)
            columns, is_mapped = (
                opened.metadata().partition_columns,
                opened.metadata().configuration.get("delta.columnMapping.mode"),
            )
            added, masked = (
                pa.table(opened.get_add_actions(flatten=True)).to_pylist(),
                delta.files_with_deletion_vectors(opened),
            )
    except DamagedError as error:
        raise DumpError(error.args[0]) from None
    if is_mapped in ("name", "id"):
        raise DumpError(f"The Delta table {table} uses column mapping, which is not read. Export the night to Parquet.")
    for name in wanted.keys() - set(columns):
        raise DumpError(
            f"The Delta table {table} is not partitioned by {name!r}. Name the table, and select with `where`."
        )
    for file in sorted(added, key=lambda file: file["path"]):
        values = {name: file[f"partition.{name}"] for name in columns}
        partitions = {
            name: "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in values.items()
        }
        if is_selected(partitions, wanted) and is_selected(partitions, where):
            if file["path"].rpartition("/")[2] in masked:
                raise DumpError(
                    f"The Delta table {table} hides rows behind deletion vectors. Purge them with REORG TABLE."
                )
            yield (
                unquote(file["path"]),
                file["size_bytes"],
                file["modification_time"] * 10**6,
                tuple(partitions.items()),
            )


def require_plain_files(folder: str, names: Iterable[str]) -> None:
    """Another table's folder also holds replaced rows, and only its own log knows which."""
    top = _above_partitions(folder)[-1]
    inside = "\n".join(f"/{name}" for name in names)
    if "/_delta_log/" in inside:
        raise DumpError(f"{folder} has a Delta table inside it. Name the table itself, or one of its partitions.")
    is_hudi = "/.hoodie" in inside or any(files.exists(f"{each}/.hoodie") for each in _above_partitions(folder))
    beside = files.listing(f"{top.removesuffix('/data')}/metadata", recursive=False) if top.endswith("/data") else ()
    is_iceberg = ".metadata.json" in inside or any(name.endswith(".metadata.json") for name in beside)
    if is_hudi or is_iceberg:
        kind = "a Hudi" if is_hudi else "an Iceberg"
        raise DumpError(
            f"{folder} belongs to {kind} table, whose files also hold replaced rows. Export the night to Parquet."
        )
