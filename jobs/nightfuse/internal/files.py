"""Files by location: an absolute local path, or an address in one of the `clouds`."""

import io
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import NamedTemporaryFile
from typing import Any
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from nightfuse.errors import NightfuseError
from nightfuse.internal import clouds

_LOCAL = fs.LocalFileSystem()
_GZIP_MAGIC = b"\x1f\x8b"
CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}


def is_remote(location: str) -> bool:
    return not location.startswith("/") and "://" in location


def _resolve(location: str) -> tuple[Any, str]:
    if not is_remote(location):
        return _LOCAL, location
    cloud, path = clouds.resolve(location)
    return _Discreet(cloud.files, cloud), path


@contextmanager
def _explaining(cloud: clouds.Cloud) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = f" Check {cloud.credentials}." if is_denied(error) else ""
        if re.search("ContainerNotFound|container does not exist|NO_SUCH_BUCKET|bucket does not exist", str(error)):
            advice = f" {_no_bucket(cloud.root)}"
        error.strerror = error.strerror and clouds.without_queries(error.strerror) + advice
        error.args = tuple(clouds.without_queries(arg) + advice if isinstance(arg, str) else arg for arg in error.args)
        raise


@dataclass(frozen=True)
class _Discreet:
    """A cloud's file system or file. Arrow's errors quote the address that it asked for, with any SAS token."""

    inner: Any
    cloud: clouds.Cloud

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.inner, name)
        return _explaining(self.cloud)(found) if callable(found) else found


def info(location: str) -> fs.FileInfo:
    system, path = _resolve(location)
    found = system.get_file_info(path)
    # On Azure, Arrow misses the folder `night` if there is also one such as `night-old`, which sorts before `night/`.
    if found.type == fs.FileType.NotFound and system.type_name == "abfs" and listing(location, recursive=False):
        return fs.FileInfo(path, fs.FileType.Directory)
    return found


def exists(location: str) -> bool:
    return info(location).type != fs.FileType.NotFound


def listing(folder: str, recursive: bool = True) -> dict[str, fs.FileInfo]:
    """The files and folders under a folder, by their path relative to it, in order."""
    system, path = _resolve(folder)
    # Arrow leaves folders out of a listing on Google Cloud Storage, so they are derived from the files below them.
    is_google = system.type_name == "gcs"
    prefix = path.rstrip("/") + "/"
    found = system.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=recursive or is_google))
    entries = {entry.path[len(prefix) :].rstrip("/"): entry for entry in found}
    if is_google:
        for name in list(entries):
            for parent in PurePosixPath(name).parents[:-1]:
                entries.setdefault(str(parent), fs.FileInfo(f"{prefix}{parent}", fs.FileType.Directory))
    return {name: entries[name] for name in sorted(entries) if name and (recursive or "/" not in name)}


def open_file(location: str) -> pa.NativeFile:
    system, path = _resolve(location)
    file = system.open_input_file(path)
    if system.type_name == "gcs" and _is_gzip_encoded(file):
        file.close()
        return _download_decompressed(system, path)
    return pa.PythonFile(_Discreet(file, system.cloud), "r") if system.type_name == "abfs" else file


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


def require_bucket(location: str) -> None:
    """For a location where nothing was found."""
    root = "/".join(location.split("/")[:3])
    with suppress(OSError):  # one may be allowed a prefix alone
        if is_remote(location) and not exists(root):
            raise NightfuseError(_no_bucket(root))


def _no_bucket(name: str) -> str:
    return f"There is no bucket or container {name}. Create it, or mend the address."


def read(location: str) -> bytes:
    with open_file(location) as file:
        return file.read()


def read_text(location: str) -> str:
    """UTF-8, with line feeds for line ends."""
    try:
        with io.TextIOWrapper(
            pa.input_stream(open_file(location), compression=CODECS.get(Path(location).suffix)), encoding="utf-8-sig"
        ) as file:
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
            cloud, path = clouds.resolve(location)
            with _explaining(cloud):
                _upload(draft.name, cloud.files, path)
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


def _upload(draft: str, system: fs.FileSystem, path: str) -> None:
    # In Azure, Arrow empties a blob as it opens it. So the upload gets another name, and is copied once it is whole.
    folder, _, name = path.rpartition("/")
    target = f"{folder}/.{name}.{uuid4().hex[:8]}" if system.type_name == "abfs" else path
    fs.copy_files(draft, target, source_filesystem=_LOCAL, destination_filesystem=system, chunk_size=8 << 20)
    if target != path:
        system.copy_file(target, path)
        system.delete_file(target)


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
        re.search(
            r"AWS Error (ACCESS_DENIED|.*HTTP status 403)|Azure Error: \[\w*\] 40[13]|PERMISSION_DENIED", str(error)
        )
    )


def is_outage(error: Exception) -> bool:
    """Arrow raises OSError both for damaged bytes and for a failing disk or network, which is worth a retry."""
    return isinstance(error, OSError) and bool(error.errno or re.search("(AWS|Azure) Error|google::cloud", str(error)))


def delete(location: str) -> None:
    """Remove a file, or a folder with all that it holds."""
    system, path = _resolve(location)
    with suppress(FileNotFoundError):
        (system.delete_dir if info(location).type == fs.FileType.Directory else system.delete_file)(path)


def delete_empty_folders(root: str, names: Iterable[str]) -> None:
    """Remove the folders that these deleted files leave empty, below the first level. Object stores have none."""
    folders = {folder for name in names for folder in PurePosixPath(name).parents[:-2]}
    for folder in [] if is_remote(root) else sorted(folders, reverse=True):
        with suppress(OSError):
            os.rmdir(f"{root}/{folder}")
