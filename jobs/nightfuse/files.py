"""Files by location: an absolute local path, or `s3://bucket/key`."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from nightfuse.errors import NightfuseError

_LOCAL = fs.LocalFileSystem()


def is_remote(location: str) -> bool:
    return location.startswith("s3://")


@cache
def _s3() -> fs.FileSystem:
    return fs.S3FileSystem(endpoint_override=os.environ.get("AWS_ENDPOINT_URL"), region=os.environ.get("AWS_REGION"))


def _resolve(location: str) -> tuple[fs.FileSystem, str]:
    return (_s3(), location.removeprefix("s3://")) if is_remote(location) else (_LOCAL, location)


def info(location: str) -> fs.FileInfo:
    system, path = _resolve(location)
    return system.get_file_info(path)


def exists(location: str) -> bool:
    return info(location).type != fs.FileType.NotFound


def listing(folder: str, recursive: bool = True) -> dict[str, fs.FileInfo]:
    """The files and folders under a folder, by their path relative to it, in order."""
    system, path = _resolve(folder)
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive))
    skip = len(path.rstrip("/")) + 1
    return {entry.path[skip:]: entry for entry in sorted(found, key=lambda entry: entry.path)}


def open_file(location: str) -> pa.NativeFile:
    system, path = _resolve(location)
    return system.open_input_file(path)


def read(location: str) -> bytes:
    with open_file(location) as file:
        return file.read()


def read_text(location: str) -> str:
    """UTF-8, with line feeds for line ends."""
    system, path = _resolve(location)
    try:
        with io.TextIOWrapper(system.open_input_stream(path), encoding="utf-8-sig") as file:
            return file.read()
    except FileNotFoundError:
        raise NightfuseError(f"There is no file {location}.") from None
    except UnicodeError:
        raise NightfuseError(f"{location} is not UTF-8 text. Save it as UTF-8.") from None


@contextmanager
def create(location: str, flush: bool = False) -> Iterator[pa.NativeFile]:
    """A file that appears whole or not at all. With `flush`, it is on the disk by then."""
    if is_remote(location):
        # Arrow cannot abort an upload: closing it would put half a file in the old one's place.
        with NamedTemporaryFile() as draft:
            with pa.OSFile(draft.name, "wb") as file:
                yield file
            system, path = _resolve(location)
            fs.copy_files(draft.name, path, source_filesystem=_LOCAL, destination_filesystem=system, chunk_size=8 << 20)
        return
    target = Path(location)
    hidden = target.with_name(f".{target.name}.{uuid4().hex[:8]}")
    new_folders = [folder for folder in target.parents if not folder.exists()]
    try:
        with _new_file(hidden) as file:
            yield file
            if flush:
                os.fsync(file.fileno())
        hidden.replace(target)
    except BaseException:
        with suppress(OSError):
            hidden.unlink()
        raise
    for entry in [target, *new_folders] if flush else []:
        flush_to_disk(str(entry.parent))


def _new_file(path: Path) -> pa.NativeFile:
    with suppress(FileNotFoundError):  # vacuum removes empty folders, and may take this one just now
        path.parent.mkdir(parents=True, exist_ok=True)
        return pa.OSFile(str(path), "wb")
    path.parent.mkdir(parents=True, exist_ok=True)
    return pa.OSFile(str(path), "wb")


def flush_to_disk(location: str) -> None:
    if not is_remote(location):
        descriptor = os.open(location, os.O_RDONLY)
        with suppress(OSError):  # some mounts cannot flush a folder
            os.fsync(descriptor)
        os.close(descriptor)


def write(location: str, content: bytes | pa.Buffer, flush: bool = False) -> None:
    with create(location, flush) as file:
        file.write(content)


def is_denied(error: Exception) -> bool:
    return isinstance(error, PermissionError) or bool(
        re.search(r"AWS Error (ACCESS_DENIED|.*HTTP status 403)", str(error))
    )


def is_outage(error: Exception) -> bool:
    """Arrow raises OSError both for damaged bytes and for a failing disk or network, which is worth a retry."""
    return isinstance(error, OSError) and bool(error.errno or "AWS Error" in str(error))


def delete(location: str) -> None:
    """Remove a file, or a folder with all that it holds."""
    system, path = _resolve(location)
    with suppress(FileNotFoundError):
        (system.delete_dir if info(location).type == fs.FileType.Directory else system.delete_file)(path)


def delete_empty_folders(root: str, names: Iterable[str]) -> None:
    """Remove the folders that these deleted files leave empty, below the first level. S3 has no folders."""
    folders = {folder for name in names for folder in PurePosixPath(name).parents[:-2]}
    for folder in [] if is_remote(root) else sorted(folders, reverse=True):
        with suppress(OSError):
            os.rmdir(f"{root}/{folder}")
