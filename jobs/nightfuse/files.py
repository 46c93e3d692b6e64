"""Files by location: an absolute local path, or `s3://bucket/key`."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import PurePosixPath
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
def create(location: str) -> Iterator[pa.NativeFile]:
    """A file that appears whole or not at all."""
    system, path = _resolve(location)
    folder, _, name = path.rpartition("/")
    remote = is_remote(location)
    if not remote:
        system.create_dir(folder)
    draft = path if remote else f"{folder}/.{name}.{uuid4().hex[:8]}"
    try:
        with system.open_output_stream(draft, compression=None) as file:
            yield file
    except BaseException:
        with suppress(OSError):
            system.delete_file(draft)
        raise
    if not remote:
        system.move(draft, path)


def write(location: str, content: bytes) -> None:
    with create(location) as file:
        file.write(content)


def delete(location: str) -> None:
    """Remove a file, or a folder with all that it holds."""
    system, path = _resolve(location)
    with suppress(FileNotFoundError):
        (system.delete_dir if info(location).type == fs.FileType.Directory else system.delete_file)(path)


def missing(root: str, names: Iterable[str]) -> list[str]:
    """Those of the files, named relative to `root`, that are not there. Lists each folder once."""
    wanted = list(names)
    folders = {name.rpartition("/")[0] for name in wanted}
    there = {f"{folder}/{name}" for folder in folders for name in listing(f"{root}/{folder}", recursive=False)}
    return [name for name in wanted if name not in there]


def delete_empty_folders(root: str, names: Iterable[str]) -> None:
    """Remove the folders that these deleted files leave empty, below the first level. S3 has no folders."""
    folders = {folder for name in names for folder in PurePosixPath(name).parents[:-2]}
    for folder in [] if is_remote(root) else sorted(folders, reverse=True):
        with suppress(OSError):
            os.rmdir(f"{root}/{folder}")
