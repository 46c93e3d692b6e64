"""List the data files of a dump, and notice whether their producer is still writing.

A dump is one model's hits for one night, and its producer is the program that writes them. Its path can be a file, a
folder, a glob or a Delta table. In a folder, every file at any depth counts as data, unless its name shows that it is
unfinished, or that it is something else, such as a `_SUCCESS` marker or a checksum. An unknown file is deliberately not
skipped: a refusal is better than a shard that is silently left out.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from pyarrow import fs

from nightfuse.errors import DumpError
from nightfuse.internal import files
from nightfuse.internal.dumps.discovery import table_formats
from nightfuse.internal.dumps.schema import name_rules

# Both patterns are searched for in a file's path within the dump.
_NOT_DATA = re.compile(
    r"""
      (^|/)[._]                             # A hidden file or folder, or one such as _SUCCESS.
    | (^|/)(success|done|readme)(\.\w+)?$   # A marker or a README.
    | \.(crc|md5|sha\d+|log|done)$          # A checksum, a log or a marker for one file.
    | \$$                                   # A placeholder for a folder, such as Hadoop's name_$folder$.
    """,
    re.IGNORECASE | re.VERBOSE,
)
# These are the skipped files that are known to hold no hits. Any other one, such as `_changes.jsonl`, might.
_BOOKKEEPING = re.compile(
    r"""
      (^|/)(_?(success|done|full)|_?readme(\.\w+)?|\.DS_Store|\.(git)?keep)$
    | (^|/)(_(common_)?metadata|_(started|committed)_\w+|\._.*)$  # Parquet, Databricks and macOS write these.
    | \.(crc|md5|sha\d+|log|done)$
    """,
    re.IGNORECASE | re.VERBOSE,
)
_UNFINISHED = re.compile(
    r"""
      (^|/)_temporary/                                  # Spark and Hadoop write here until the job commits.
    | \.(tmp|temp|part|partial|inprogress|crdownload)$  # A file that will be renamed when it is complete.
    | \._COPYING_$                                      # An upload by `hadoop fs -put`.
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class DumpFile:
    """One data file of a dump.

    Attributes:
        location: The file's full path or URL.
        name: Its path within the dump.
        size: Its size in bytes.
        modified_ns: When it was last modified, in nanoseconds since the epoch.
        changed_ns: When its inode last changed, which reveals a rewrite that kept the size and restored the
            modification time. It equals `modified_ns` on an object store and in a Delta table.
        partitions: The name and value of each partition column, from folders such as `model=e5` or from a Delta log.
        npy_group: For a `.npy` file, the locations of all the arrays that are read together with it, including its own.
    """

    location: str
    name: str
    size: int
    modified_ns: int
    changed_ns: int
    partitions: tuple[tuple[str, str], ...] = ()
    npy_group: tuple[str, ...] = ()

    @property
    def is_companion_array(self) -> bool:
        """Whether this `.npy` file is read along with the first file of its group, and so yields no rows itself."""
        return self.location in self.npy_group[1:]


@dataclass(frozen=True)
class DumpListing:
    """What was found at a dump's path.

    Attributes:
        files: The data files, in the order of their names.
        folder: The dump's path if it names a plain folder, where a `_SUCCESS` marker could be. Otherwise it is None.
        unfinished_files: The names of the files that a producer is still writing.
        skipped_files: The names of the files that are not data, such as markers and checksums.
        doubtful_files: Those of the skipped files that are not empty, and are of no known kind.
        is_committed: Whether the files come from a Delta log, which guarantees that they are complete.
        entries: Everything that was found in the folder, by name.
    """

    files: list[DumpFile]
    folder: str | None
    unfinished_files: list[str]
    skipped_files: list[str] = field(default_factory=list)
    doubtful_files: list[str] = field(default_factory=list)
    is_committed: bool = False
    entries: Mapping[str, fs.FileInfo] = field(default_factory=dict, compare=False, repr=False)


def list_dump(path: str, where: Mapping[str, str] = {}) -> DumpListing:
    """List the files of a dump. If nothing exists at the path, the listing is empty.

    Args:
        path: The absolute path or URL of a file, a folder, a glob, a Delta table or one of its partitions.
        where: The value that each of some columns must have. Files whose partitions have another value are left out.
            Conditions on other columns are applied later, when the rows are read.

    Raises:
        DumpError: Access is denied, a link is broken, or the path belongs to a table that cannot be read correctly.

    Example:
        >>> from pathlib import Path
        >>> Path("dump/model=e5").mkdir(parents=True)
        >>> for name in ("_SUCCESS", "model=e5/0.csv", "model=e5/1.csv.tmp"):
        ...     Path("dump", name).touch()
        >>> listing = list_dump(str(Path("dump").resolve()))
        >>> [(file.name, file.partitions) for file in listing.files]
        [('model=e5/0.csv', (('model', 'e5'),))]
        >>> listing.unfinished_files, listing.skipped_files
        (['model=e5/1.csv.tmp'], ['_SUCCESS'])
    """
    try:
        listing = _list_path(path, where)
    except OSError as error:
        if not files.is_denied(error):
            raise
        raise DumpError(f"{path} may not be read with this process's permissions: {error}") from None
    selected_files = listing.files
    if where:
        selected_files = [
            file for file in listing.files if table_formats.matches_partitions(dict(file.partitions), where)
        ]
    return replace(listing, files=_group_npy_files(selected_files))


def _list_path(path: str, where: Mapping[str, str]) -> DumpListing:
    """List a path according to what it names: a file, a Delta table, a folder or a glob."""
    if files.is_file(path) and (entry := files.info(path)).is_file:
        return DumpListing([_describe_file(path, entry.base_name, entry)], folder=None, unfinished_files=[])

    root, pattern = _split_glob(path)
    if table := table_formats.find_enclosing_delta_table(root):
        if pattern:
            raise DumpError(
                f"{table} is a Delta table, whose folder also holds deleted rows. "
                "Use the table or one of its partitions as the path, not a glob."
            )
        return _list_delta_table(table, root, where)

    # In an object store, the listing itself shows whether there is a folder, which saves asking first.
    may_be_folder = not pattern and (files.is_remote(path) or files.is_folder(path))
    entries = files.listing(root) if may_be_folder else _expand_glob(root, pattern)
    is_folder = may_be_folder and (bool(entries) or files.is_folder(path))
    table_formats.refuse_table_folder(root, entries, is_whole_listing=is_folder)
    listing = DumpListing([], folder=path if is_folder else None, unfinished_files=[], entries=entries)
    for name, entry in entries.items():
        is_file = entry.is_file
        if not is_file and entry.type == fs.FileType.Directory:
            continue
        kind = _classify_name(name)
        if kind == "unfinished":
            listing.unfinished_files.append(name)
        elif kind == "other":
            listing.skipped_files.append(name)
            if entry.size and not _BOOKKEEPING.search(name):
                listing.doubtful_files.append(name)
        elif not is_file:
            raise DumpError(f"{root}/{name} is not a readable file. Is it a broken link?")
        else:
            listing.files.append(_describe_file(f"{root}/{name}", name, entry))
    return listing


# A run lists each dump three times, and the models' files often have the same names.
@lru_cache(maxsize=1 << 16)
def _classify_name(name: str) -> Literal["data", "unfinished", "other"]:
    # A hidden temporary file, such as an editor leaves behind, must not keep the dump waiting.
    is_hidden = name.rpartition("/")[2].startswith(".")
    if _UNFINISHED.search(name) and not is_hidden:
        return "unfinished"
    return "other" if _NOT_DATA.search(name) else "data"


def _list_delta_table(table: str, folder: str, where: Mapping[str, str]) -> DumpListing:
    data_files = [
        DumpFile(
            location=f"{table}/{file.name}",
            name=file.name,
            size=file.size,
            modified_ns=file.modified_ns,
            changed_ns=file.modified_ns,
            partitions=tuple(file.partitions.items()),
        )
        for file in table_formats.list_delta_files(table, folder, where)
    ]
    return DumpListing(data_files, folder=None, unfinished_files=[], is_committed=True)


def _describe_file(location: str, name: str, entry: fs.FileInfo) -> DumpFile:
    changed_ns = entry.mtime_ns if files.is_remote(location) else os.stat(location).st_ctime_ns
    partitions = {}
    if "=" in location:
        partitions = table_formats.parse_partitions(_get_parent(location), levels_in_dump=name.count("/"))
    return DumpFile(location, name, entry.size, entry.mtime_ns, changed_ns, tuple(partitions.items()))


def _get_parent(location: str) -> str:
    return location.rpartition("/")[0]


def _group_npy_files(dump: list[DumpFile]) -> list[DumpFile]:
    """Fill in `npy_group` for the `.npy` files of a dump.

    Files belong together if they are in one folder, and their names differ only in the part that says what the array
    holds. So `run1_I.npy` goes with `run1_D.npy`, but not with `run2_D.npy`.
    """
    groups: dict[tuple[str, str], list[str]] = {}
    for file in dump:
        if file.name.lower().endswith(".npy"):
            _, shard_name = name_rules.split_array_name(_get_npy_stem(file.location))
            groups.setdefault((_get_parent(file.location), shard_name), []).append(file.location)

    # A plain `query_ids.npy` has no shard name. It joins the other arrays in its folder if they form a single group.
    for (folder, shard_name), locations in list(groups.items()):
        if shard_name or len(locations) > 1 or not name_rules.is_name_for_role(_get_npy_stem(locations[0]), "query_id"):
            continue
        other_shards = [shard for shard_folder, shard in groups if shard_folder == folder and shard]
        if len(other_shards) == 1:
            groups[folder, other_shards[0]] += groups.pop((folder, shard_name))

    group_of = {location: tuple(locations) for locations in groups.values() for location in locations}
    return [replace(file, npy_group=group_of[file.location]) if file.location in group_of else file for file in dump]


def _get_npy_stem(location: str) -> str:
    """Return the name of a `.npy` file without its folder and its ending, which may be in any case."""
    return location.rpartition("/")[2][: -len(".npy")]


def _split_glob(path: str) -> tuple[str, list[str]]:
    """Split a glob into the folder before its first wildcard and the remaining parts, if it has a wildcard.

    A name that exists is taken literally, even if it has wildcard characters in it, such as `run [1]`.
    """
    parts = path.split("/")
    for index, part in enumerate(parts):
        if _WILDCARD.search(part) and not files.exists("/".join(parts[: index + 1])):
            return "/".join(parts[:index]), parts[index:]
    return path, []


def _expand_glob(folder: str, pattern: list[str]) -> dict[str, fs.FileInfo]:
    """Return the files that match a glob and the contents of the folders that match, by their path below `folder`.

    Only folders that the pattern can lead into are listed, since listing a whole S3 bucket could take very long. A
    `_temporary` folder on the way is always included, because it shows that the producer has not finished.

    Args:
        folder: Where the pattern starts.
        pattern: The glob's parts between slashes. The part `**` matches any number of folders, including none.
    """
    if not pattern:
        return {}
    first_part, *later_parts = pattern
    is_any_depth = first_part == "**"
    matches = _expand_glob(folder, later_parts) if is_any_depth else {}
    for name, entry in files.listing(folder, recursive=False).items():
        is_temporary = name == "_temporary"
        if not is_temporary and not fnmatchcase(name, first_part):
            continue
        if entry.type == fs.FileType.Directory:
            subfolder = f"{folder}/{name}"
            if is_temporary or not later_parts:
                children = files.listing(subfolder)
            else:
                children = _expand_glob(subfolder, pattern if is_any_depth else later_parts)
            matches |= {f"{name}/{child_name}": child for child_name, child in children.items()}
        elif not later_parts:
            matches[name] = entry
    return dict(sorted(matches.items()))
