"""Which files make up a dump, and whether their producer has finished."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from pyarrow import fs

from nightfuse.errors import DumpError
from nightfuse.internal import files
from nightfuse.internal.dumps.discovery import table_formats
from nightfuse.internal.dumps.schema import name_rules

_BESIDE_THE_DATA = re.compile(r"(^|/)([._]|(success|done|readme)(\.\w+)?$)|\.(crc|md5|sha\d+|log|done)$|\$$", re.I)
_BEING_WRITTEN = re.compile(r"(^|/)_temporary/|(\.(tmp|temp|part|partial|inprogress|crdownload)|\._COPYING_)$", re.I)


@dataclass(frozen=True)
class DumpFile:
    location: str
    name: str
    """Its path within the dump."""
    size: int
    modified_ns: int
    changed_ns: int
    """When its inode last changed, which shows a rewrite that kept the size and restored the time."""
    partitions: tuple[tuple[str, str], ...] = ()
    """The columns that are in its folders' names, or in a Delta log."""
    npy_group: tuple[str, ...] = ()
    """For one of several `.npy` files that belong together, the locations of all."""

    @property
    def is_companion_array(self) -> bool:
        return self.location in self.npy_group[1:]


@dataclass(frozen=True)
class DumpListing:
    files: list[DumpFile]
    folder: str | None
    """Set where the dump's path names a folder."""
    unfinished_files: list[str]
    """Files that a producer is still writing."""
    skipped_files: list[str] = field(default_factory=list)
    is_committed: bool = False
    """A table's log says that the files are complete."""


def list_dump(path: str, where: Mapping[str, str] = {}) -> DumpListing:
    """The data files at a path: a file, a folder at any depth, a glob, or a Delta table. `where` selects partitions."""
    try:
        listing = _list(path, where)
    except OSError as error:
        if not files.is_denied(error):
            raise
        raise DumpError(f"{path} may not be read from here: {error}") from None
    return replace(
        listing,
        files=_with_arrays([file for file in listing.files if table_formats.is_selected(dict(file.partitions), where)]),
    )


def _list(path: str, where: Mapping[str, str]) -> DumpListing:
    found = files.info(path)
    if found.type == fs.FileType.File:
        return DumpListing([_described(path, found.base_name, found)], None, [])
    is_folder = found.type == fs.FileType.Directory
    root, pattern = (path, []) if is_folder else _split_glob(path)
    if table := table_formats.delta_table_around(root):
        if pattern:
            raise DumpError(
                f"{table} is a Delta table, whose folder also holds deleted rows. Name it or a partition, not a glob."
            )
        logged = [
            DumpFile(f"{table}/{name}", name, size, time, time, partitions)
            for name, size, time, partitions in table_formats.delta_files(table, root, where)
        ]
        return DumpListing(logged, None, [], is_committed=True)
    entries = files.listing(root) if is_folder else _glob(root, pattern)
    table_formats.require_plain_files(root, entries)
    listing = DumpListing([], path if is_folder else None, [])
    for name, entry in entries.items():
        if entry.type == fs.FileType.Directory:
            continue
        if _BEING_WRITTEN.search(name) and not entry.base_name.startswith("."):
            listing.unfinished_files.append(name)
        elif _BESIDE_THE_DATA.search(name):
            listing.skipped_files.append(name)
        elif entry.type != fs.FileType.File:
            raise DumpError(f"{root}/{name} is not a readable file. Is it a broken link?")
        else:
            listing.files.append(_described(f"{root}/{name}", name, entry))
    return listing


def _described(location: str, name: str, entry: fs.FileInfo) -> DumpFile:
    changed = entry.mtime_ns if files.is_remote(location) else os.stat(location).st_ctime_ns
    partitions = table_formats.partitions_in(location.rpartition("/")[0], name.count("/")) if "=" in location else {}
    return DumpFile(location, name, entry.size, entry.mtime_ns, changed, tuple(partitions.items()))


def _with_arrays(dump: list[DumpFile]) -> list[DumpFile]:
    """`run_I.npy` goes with `run_D.npy`: the same name but for what the array holds."""
    groups: dict[str, list[str]] = {}
    for file in (file for file in dump if file.name.lower().endswith(".npy")):
        folder, _, name = file.location.rpartition("/")
        groups.setdefault(f"{folder}/{name_rules.split_array_name(name[:-4])[1]}", []).append(file.location)
    # A plain `query_ids.npy` goes with the only other arrays in its folder.
    for key, group in list(groups.items()):
        others = [other for other in groups if other != key and other.rpartition("/")[0] + "/" == key]
        if len(group) == len(others) == 1 and name_rules.is_name_for_role(group[0].rpartition("/")[2][:-4], "query_id"):
            groups[others[0]] += groups.pop(key)
    together = {location: tuple(group) for group in groups.values() for location in group}
    return [replace(file, npy_group=together[file.location]) if file.location in together else file for file in dump]


def _split_glob(path: str) -> tuple[str, list[str]]:
    parts = path.split("/")
    for place, part in enumerate(parts):
        if re.search(r"[*?[]", part) and not files.exists("/".join(parts[: place + 1])):
            return "/".join(parts[:place]), parts[place:]
    return path, []


def _glob(folder: str, pattern: list[str]) -> dict[str, fs.FileInfo]:
    """What matches, and all that lies in a matching folder. Only folders on the pattern's way are listed."""
    if not pattern:
        return {}
    head, *rest = pattern
    matches = _glob(folder, rest) if head == "**" else {}
    for name, entry in files.listing(folder, recursive=False).items():
        if name != "_temporary" and not fnmatchcase(name, head):
            continue
        if entry.type == fs.FileType.Directory:
            below = f"{folder}/{name}"
            whole = not rest or name == "_temporary"
            inner = files.listing(below) if whole else _glob(below, pattern if head == "**" else rest)
            matches |= {f"{name}/{child}": found for child, found in inner.items()}
        elif not rest:
            matches[name] = entry
    return dict(sorted(matches.items()))
