"""Which files make up a dump, and whether their producer has finished."""

import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pyarrow import fs

from nightfuse import files
from nightfuse.errors import DumpError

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


@dataclass(frozen=True)
class Listing:
    files: list[DumpFile]
    folder: str | None
    """Set where the dump's path names a folder."""
    unfinished: list[str]
    """Files that a producer is still writing."""


def list_dump(path: str) -> Listing:
    """The data files at a path: a file, a folder at any depth, or a glob."""
    found = files.info(path)
    if found.type == fs.FileType.File:
        return Listing([_described(path, found.base_name, found)], None, [])
    is_folder = found.type == fs.FileType.Directory
    root, pattern = (path, []) if is_folder else _split_glob(path)
    entries = files.listing(root) if is_folder else _glob(root, pattern)
    if files.exists(f"{root}/_delta_log") or any("_delta_log/" in name for name in entries):
        raise DumpError(f"{root} is a Delta table, whose folder also holds deleted rows. Export it to plain files.")
    data, unfinished = [], []
    for name, entry in entries.items():
        if entry.type == fs.FileType.Directory:
            continue
        if _BEING_WRITTEN.search(name) and not entry.base_name.startswith("."):
            unfinished.append(name)
        elif not _BESIDE_THE_DATA.search(name):
            if entry.type != fs.FileType.File:
                raise DumpError(f"{root}/{name} is not a readable file. Is it a broken link?")
            data.append(_described(f"{root}/{name}", name, entry))
    return Listing(data, path if is_folder else None, unfinished)


def _described(location: str, name: str, entry: fs.FileInfo) -> DumpFile:
    changed = entry.mtime_ns if files.is_remote(location) else os.stat(location).st_ctime_ns
    return DumpFile(location, name, entry.size, entry.mtime_ns, changed)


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
