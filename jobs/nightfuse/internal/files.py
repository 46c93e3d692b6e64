"""List, read, write and delete files in the same way on the local disk and in object stores.

A location is either an absolute local path, or an address such as `s3://bucket/prefix/file`. Arrow's file systems do
the work, and this module evens out their differences. An error from an object store is an `OSError` whose message has
no secret in it.
"""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import md5
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from typing import Any, TypeVar
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from nightfuse.errors import NightfuseError
from nightfuse.internal import clouds

T = TypeVar("T")
R = TypeVar("R")

CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
"""The compression that each file extension indicates, as Arrow names it."""

_LOCAL = fs.LocalFileSystem()
# These are the `type_name` values of Arrow's file systems.
_AZURE = "abfs"
_GOOGLE = "gcs"
_S3 = "s3"
_GZIP_MAGIC = b"\x1f\x8b"
_UPLOAD_CHUNK_BYTES = 8 << 20
_OVERLAPPING_CALLS = 8
_MAX_REMEMBERED_FILE_BYTES = 256 << 10

# Arrow raises a plain OSError for all of these, so only the message tells them apart.
_DENIED = re.compile(r"AWS Error (ACCESS_DENIED|.*HTTP status 403)|Azure Error: \[\w*\] 40[13]|PERMISSION_DENIED")
_NO_BUCKET = re.compile("ContainerNotFound|container does not exist|NO_SUCH_BUCKET|bucket does not exist")
_FROM_A_CLOUD = re.compile("(AWS|Azure) Error|google::cloud")


def is_remote(location: str) -> bool:
    """Return whether a location is in an object store."""
    return not location.startswith("/") and "://" in location


def map_overlapping(function: Callable[[T], R], items: Iterable[T], *locations: str) -> list[R]:
    """Call a function on each item, and return the results in order. The first item's error is the one raised.

    Args:
        function: A function that mostly waits for files.
        items: Its arguments.
        *locations: Where those files are. If any is in an object store, the calls overlap in threads. On a local
            disk there is no wait to hide, so they run one after another.
    """
    if not any(map(is_remote, locations)):
        return [function(item) for item in items]
    with ThreadPoolExecutor(_OVERLAPPING_CALLS) as pool:
        return list(pool.map(function, items))


def info(location: str) -> fs.FileInfo:
    """Return a location's type, size and time. The type is `NotFound` if nothing is there."""
    system, path = _resolve(location)
    entry = system.get_file_info(path)
    # On Azure, Arrow misses the folder `night` if there is also one such as `night-old`, which sorts before `night/`.
    if entry.type == fs.FileType.NotFound and system.type_name == _AZURE and listing(location, recursive=False):
        return fs.FileInfo(path, fs.FileType.Directory)
    return entry


def exists(location: str) -> bool:
    """Return whether there is a file or a folder at a location."""
    return info(location).type != fs.FileType.NotFound


def is_file(location: str) -> bool:
    """Return whether there is a file at a location. If there is none, this takes fewer requests than `exists`."""
    system, path = _resolve(location)
    if system.type_name == _S3:
        try:
            system.open_input_file(path).close()
        except FileNotFoundError:
            return False
        except OSError as error:
            if is_outage(error):
                raise
    return bool(info(location).is_file)


def is_folder(location: str) -> bool:
    """Return whether there is a folder at a location. On S3, this takes a request for every 1,000 entries in it."""
    system, path = _resolve(location)
    if system.type_name != _S3:
        return bool(info(location).type == fs.FileType.Directory)
    try:
        system.get_file_info(fs.FileSelector(path))
    except FileNotFoundError:
        return False
    return True


def listing(folder: str, recursive: bool = True) -> dict[str, fs.FileInfo]:
    """List the files and folders in a folder.

    Args:
        folder: The folder's location. One that does not exist counts as empty.
        recursive: Whether to include the content of its subfolders.

    Returns:
        The entries by their path relative to the folder, in sorted order.
    """
    system, path = _resolve(folder)
    # Arrow leaves folders out of a listing on Google Cloud Storage, so they are derived from the files below them.
    is_google = system.type_name == _GOOGLE
    prefix = path.rstrip("/") + "/"
    selector = fs.FileSelector(path, allow_not_found=True, recursive=recursive or is_google)
    try:
        found = system.get_file_info(selector)
    except FileNotFoundError:
        # Despite `allow_not_found`, Arrow fails if another task creates the folder during the call.
        found = system.get_file_info(selector)
    entries = {entry.path[len(prefix) :].rstrip("/"): entry for entry in found}
    if is_google:
        for name in list(entries):
            for parent in PurePosixPath(name).parents[:-1]:
                entries.setdefault(str(parent), fs.FileInfo(f"{prefix}{parent}", fs.FileType.Directory))
    return {name: entries[name] for name in sorted(entries) if name and (recursive or "/" not in name)}


def require_bucket(location: str) -> None:
    """Check that a location's bucket exists. Call this after finding nothing there, to give the real cause.

    Raises:
        NightfuseError: The bucket or container does not exist.
    """
    bucket = "/".join(location.split("/")[:3])
    with suppress(OSError):  # The credentials may allow a prefix, but not access to the bucket itself.
        if is_remote(location) and not exists(bucket):
            raise NightfuseError(_describe_missing_bucket(bucket))


# Reading


def open_file(location: str) -> pa.NativeFile:
    """Open a file for reading at any offset."""
    system, path = _resolve(location)
    file = system.open_input_file(path)
    if system.type_name == _GOOGLE and _is_gzip_encoded(file):
        file.close()
        return _download_decompressed(system, path)
    if system.type_name == _AZURE:  # On Azure, the error from a later read can quote a SAS token.
        return pa.PythonFile(_WithCleanErrors(file, system.cloud), "r")
    return file


def read(location: str) -> bytes:
    """Return a file's whole content."""
    with open_file(location) as file:
        if not location.startswith("s3://") or file.size() > _MAX_REMEMBERED_FILE_BYTES:
            return file.read()
        # Opening has taken one request, which told the file's version. Reading a version again needs no second one.
        metadata = file.metadata()
        if not metadata.get("ETag"):
            return file.read()
        written = _get_remembered_content(location, metadata["ETag"], None)
        remembered = written or _get_remembered_content(location, metadata["ETag"], metadata.get("Last-Modified"))
        if not remembered:
            remembered.append(file.read())
        return remembered[0]


@lru_cache(maxsize=64)
def _get_remembered_content(location: str, etag: bytes, modified_at: bytes | None) -> list[bytes]:
    """Return the list that holds the content of one version of a file. It is empty until the caller fills it."""
    return []


def read_text(location: str) -> str:
    """Return a user's UTF-8 file as text, decompressed by its extension, and with every line end as a line feed.

    Raises:
        NightfuseError: The file is missing, or is not UTF-8.
    """
    try:
        stream = pa.input_stream(open_file(location), compression=CODECS.get(Path(location).suffix))
        with io.TextIOWrapper(stream, encoding="utf-8-sig") as file:
            return file.read()
    except FileNotFoundError:
        raise NightfuseError(f"There is no file {location}.") from None
    except UnicodeError:
        raise NightfuseError(f"{location} is not UTF-8 text. Save it as UTF-8.") from None


def _is_gzip_encoded(file: pa.NativeFile) -> bool:
    """Return whether an open Google object was saved with `Content-Encoding: gzip`."""
    file.size()  # This starts the download. `metadata` would start it too, but block all other threads meanwhile.
    return file.metadata().get("Content-Encoding") == b"gzip"


def _download_decompressed(system: fs.FileSystem, path: str) -> pa.NativeFile:
    """Copy a Google object that was saved with `Content-Encoding: gzip` to a temporary file, and open that.

    Google decompresses such an object as it sends it, but reports the compressed size and ignores ranges. So it can
    only be read as one stream. An object named `*.gz` is compressed again, since its readers go by the name.
    """
    with NamedTemporaryFile() as copy, system.open_input_stream(path, compression=None) as stream:
        start = stream.read(len(_GZIP_MAGIC))
        compression = "gzip" if path.lower().endswith(".gz") and start != _GZIP_MAGIC else None
        with pa.output_stream(copy.name, compression=compression) as output:
            output.write(start)
            shutil.copyfileobj(stream, output)
        return pa.OSFile(copy.name)  # It stays readable after its name is removed.


# Writing


def create(location: str, flush: bool = False) -> AbstractContextManager[pa.NativeFile]:
    """Open a file for writing. It appears whole when the `with` block ends, or not at all if the block fails.

    Args:
        location: The file. Missing folders are created, and an existing file is replaced.
        flush: Whether a local file must be safely on the disk by then, so that it would outlast a power cut.

    Returns:
        A context manager that gives the open file.
    """
    return _create_remote(location) if is_remote(location) else _create_local(Path(location), flush)


def write(location: str, content: bytes | pa.Buffer, flush: bool = False) -> None:
    """Write a whole file, with the guarantees of `create`."""
    with create(location, flush) as file:
        file.write(content)
    if location.startswith("s3://") and len(content) <= _MAX_REMEMBERED_FILE_BYTES:
        # Unless it is encrypted with KMS, a small object has its MD5 as its ETag, so `read` can recognise it.
        etag = f'"{md5(content, usedforsecurity=False).hexdigest()}"'.encode()
        _get_remembered_content(location, etag, None)[:] = [bytes(content)]


def flush_to_disk(location: str) -> None:
    """Make a local file or folder outlast a power cut. An object store needs no such step."""
    if is_remote(location):
        return
    descriptor = os.open(location, os.O_RDONLY)
    with suppress(OSError):  # Some mounts cannot flush a folder.
        os.fsync(descriptor)
    os.close(descriptor)


@contextmanager
def _create_remote(location: str) -> Iterator[pa.NativeFile]:
    # Arrow cannot abort an upload: closing it would put half a file in the old one's place. So the file is written
    # locally first.
    with NamedTemporaryFile() as temporary:
        with pa.OSFile(temporary.name, "wb") as file:
            yield file
        cloud, path = clouds.resolve(location)
        with _cleaning_errors(cloud):
            _upload(temporary.name, cloud.files, path)


def _upload(local_path: str, system: fs.FileSystem, path: str) -> None:
    # In Azure, Arrow empties a blob as it opens it. So the upload gets another name, and is copied once it is whole.
    folder, _, name = path.rpartition("/")
    target = f"{folder}/{_temporary_name(name)}" if system.type_name == _AZURE else path
    fs.copy_files(
        local_path, target, source_filesystem=_LOCAL, destination_filesystem=system, chunk_size=_UPLOAD_CHUNK_BYTES
    )
    if target != path:
        system.copy_file(target, path)
        system.delete_file(target)


@contextmanager
def _create_local(target: Path, flush: bool) -> Iterator[pa.NativeFile]:
    temporary = target.with_name(_temporary_name(target.name))
    new_folders = [folder for folder in target.parents if not folder.exists()]
    try:
        with _open_new_file(temporary) as file:
            yield file
            if flush:
                # The file is opened a second time, because `fileno` fails on a writable file in older PyArrow.
                with temporary.open("rb") as written:
                    os.fsync(written.fileno())
        temporary.replace(target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise
    if flush:
        # A new name is on the disk only once the folder that holds it has been flushed.
        for entry in [target, *new_folders]:
            flush_to_disk(str(entry.parent))


def _open_new_file(path: Path) -> pa.NativeFile:
    # A concurrent `nightfuse vacuum` deletes empty folders, and may delete this one after `mkdir` and before the file
    # is opened. So there is one retry.
    with suppress(FileNotFoundError):
        path.parent.mkdir(parents=True, exist_ok=True)
        return pa.OSFile(str(path), "wb")
    path.parent.mkdir(parents=True, exist_ok=True)
    return pa.OSFile(str(path), "wb")


def is_temporary(name: str) -> bool:
    """Return whether a path is that of a file which is still being written, or whose writer was killed."""
    return re.fullmatch(r"\..+\.[0-9a-f]{8}", name.rpartition("/")[2]) is not None


def _temporary_name(name: str) -> str:
    """Return a unique name for an unfinished file. Readers skip it, because it starts with a dot."""
    return f".{name}.{uuid4().hex[:8]}"


# Deleting


def delete(location: str) -> None:
    """Delete a file, or a folder with all its content. It is no error if nothing is there."""
    system, path = _resolve(location)
    with suppress(FileNotFoundError):
        if info(location).type == fs.FileType.Directory:
            system.delete_dir(path)
        else:
            system.delete_file(path)


def delete_file(location: str) -> None:
    """Delete a file if there is one. This takes fewer requests than `delete`."""
    system, path = _resolve(location)
    with suppress(FileNotFoundError):
        system.delete_file(path)


def delete_empty_folders(root: str, deleted_files: Iterable[str]) -> None:
    """Delete the local folders that some deleted files have left empty, except those directly under the root.

    Args:
        root: The location of the store. In an object store this does nothing, since folders there are only prefixes.
        deleted_files: The files' paths, relative to the root.
    """
    if is_remote(root):
        return
    folders = {folder for name in deleted_files for folder in PurePosixPath(name).parents[:-2]}
    for folder in sorted(folders, reverse=True):  # Reverse order puts a subfolder before its parent.
        with suppress(OSError):  # The folder is not empty.
            os.rmdir(f"{root}/{folder}")


# Errors


def is_denied(error: Exception) -> bool:
    """Return whether an error means that the credentials or permissions do not allow the access."""
    return isinstance(error, PermissionError) or bool(_DENIED.search(str(error)))


def is_outage(error: Exception) -> bool:
    """Return whether an error comes from a failing disk or network, so that a retry may succeed.

    Arrow raises `OSError` for damaged bytes too, but without an error number or a cloud's name.
    """
    return isinstance(error, OSError) and bool(error.errno or _FROM_A_CLOUD.search(str(error)))


def _describe_missing_bucket(name: str) -> str:
    return f"There is no bucket or container {name}. Create it, or fix the address."


@contextmanager
def _cleaning_errors(cloud: clouds.Cloud) -> Iterator[None]:
    """Remove secrets from an `OSError` that is raised inside the block, and add advice to it.

    Arrow's errors quote the address that it asked for, which on Azure can include a SAS token.
    """
    try:
        yield
    except OSError as error:
        advice = ""
        if _NO_BUCKET.search(str(error)):
            advice = f" {_describe_missing_bucket(cloud.root)}"
        elif is_denied(error):
            advice = f" Check {cloud.credentials}."
        if error.strerror:
            error.strerror = clouds.without_queries(error.strerror) + advice
        error.args = tuple(clouds.without_queries(arg) + advice if isinstance(arg, str) else arg for arg in error.args)
        raise


@dataclass(frozen=True)
class _WithCleanErrors:
    """A proxy for a cloud's file system or open file, which runs each method inside `_cleaning_errors`."""

    wrapped: Any
    cloud: clouds.Cloud

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self.wrapped, name)
        return _cleaning_errors(self.cloud)(attribute) if callable(attribute) else attribute


def _resolve(location: str) -> tuple[Any, str]:
    """Return the file system that holds a location, and the location's path in it."""
    if not is_remote(location):
        return _LOCAL, location
    cloud, path = clouds.resolve(location)
    return _WithCleanErrors(cloud.files, cloud), path
