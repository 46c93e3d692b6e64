"""Read and write the files below one root, and detect damage while reading them.

`Folder` is the base class of `store.Store`, which adds the files' names. A data file is checked against the checksum in
the *record* that names it, which is a JSON file such as a manifest. A record holds its own checksum, and so does a file
that no record names. A failed check raises a `DamagedError`, and the `integrity` package does the repairs.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Generic, TypeVar
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal import files
from nightfuse.internal.store import checksums
from nightfuse.internal.store.records import Record, StoredFile

log = logging.getLogger("nightfuse.store")
R = TypeVar("R", bound=Record)
BACKUP_SUFFIX = ".copy"
_CHECKING_THREADS = 4
_WRITING_THREADS = 8
# Inside `writing_in_background`, this holds the threads that write and what they have been given.
_writes: ContextVar[tuple[ThreadPoolExecutor, list[Future[None]]] | None] = ContextVar("writes", default=None)

FilePart = tuple[str, int, int]
"""A file's name, and the start and the size of a part of it."""


@contextmanager
def writing_in_background() -> Iterator[None]:
    """Let this thread go on while the files that it writes are uploaded or flushed to disk, in any order.

    The files are all stored when the `with` block ends, which is also when the error of a write is raised. Until a
    file is stored, its content stays in memory.
    """
    writes: list[Future[None]] = []
    with ThreadPoolExecutor(_WRITING_THREADS) as pool:
        token = _writes.set((pool, writes))
        try:
            yield
        finally:
            _writes.reset(token)
    for write in writes:
        write.result()


@dataclass(frozen=True)
class Folder:
    """A local folder, or a prefix in an object store. Its methods take names that are relative to it.

    Attributes:
        root: The folder's path or URL.
        is_scratch: Whether its files may be lost in a power cut, which saves flushing them to disk.
    """

    root: str
    is_scratch: bool = False

    def __post_init__(self) -> None:
        # delta-rs cannot open an S3 prefix that holds an escape such as %20, so an escape is decoded.
        while files.is_remote(self.root) and unquote(self.root) != self.root:
            object.__setattr__(self, "root", unquote(self.root))

    def locate(self, name: str) -> str:
        """Return the full path or URL of a file."""
        return f"{self.root}/{name}"

    @contextmanager
    def open(self, file: StoredFile, whole: bool = False) -> Iterator[pa.NativeFile]:
        """Open a file so that every byte is checked against its checksum before the caller sees it.

        Args:
            file: The file's name and checksum. Without a checksum, an error that the caller meets while it decodes
                the file counts as damage.
            whole: Whether to read and check the file in one step, which is quicker if all of it is needed.

        Yields:
            The open file.

        Raises:
            DamagedError: The file is missing or damaged.
        """
        location = self.locate(file.name)
        build_error = partial(DamagedError.for_file, location)
        try:
            with files.open_file(location) as raw:
                if file.checksum:
                    expected_size = checksums.size_from_checksum(file.checksum)
                    if raw.size() != expected_size:
                        raise build_error(f"is damaged: it has {raw.size():,} bytes, not {expected_size:,}")
                if whole:
                    content = raw.read_buffer()
                    if file.checksum and checksums.compute_checksum(content) != file.checksum:
                        raise build_error()
                    yield pa.BufferReader(content)
                elif file.checksum:
                    yield pa.PythonFile(checksums.CheckedFile(raw, file.checksum, build_error), "r")
                else:
                    yield raw
        except FileNotFoundError:
            raise build_error("is missing") from None
        except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
            # Bytes that passed their checksum are not to blame for the error, and neither is a file during an outage.
            if file.checksum or files.is_outage(error):
                raise
            raise build_error() from None

    def require_intact(self, stored: Iterable[StoredFile]) -> None:
        """Read each of these files in full, and raise a DamagedError if one is missing or damaged."""

        def check(file: StoredFile) -> None:
            with self.open(file, whole=True):
                pass

        with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
            list(pool.map(check, stored))

    def read(self, name: str) -> bytes:
        """Return a file's content without checking it."""
        return files.read(self.locate(name))

    def read_parts(self, parts: Sequence[FilePart]) -> list[bytes]:
        """Return parts of some files. The caller has to check them."""
        if not files.is_remote(self.root):
            return [self._read_local_part(*part) for part in parts]
        contents = {}
        for name, own_parts in groupby(sorted(parts), key=itemgetter(0)):
            with self.open(StoredFile(name, None)) as file:
                for part in own_parts:
                    _, start, size = part
                    contents[part] = file.read_at(size, start)
        return [contents[part] for part in parts]

    def _read_local_part(self, name: str, start: int, size: int) -> bytes:
        # Every lookup with texts comes here, and Arrow takes several times as long to open a local file.
        try:
            descriptor = os.open(self.locate(name), os.O_RDONLY)
        except FileNotFoundError:
            raise DamagedError.for_file(self.locate(name), "is missing") from None
        try:
            return os.pread(descriptor, size, start)
        finally:
            os.close(descriptor)

    def write(self, name: str, content: bytes | pa.Buffer) -> StoredFile:
        """Write a file, and return its name and checksum for the record that will name it."""
        write = partial(files.write, self.locate(name), content, flush=not self.is_scratch)
        if background := _writes.get():
            pool, writes = background
            writes.append(pool.submit(write))
        else:
            write()
        return StoredFile(name, checksums.compute_checksum(content))

    def read_self_checked(self, name: str) -> bytes:
        """Return what `write_self_checked` was given, or raise a DamagedError if the file has changed."""
        content = checksums.strip_checksum(self.read(name))
        if content is None:
            raise DamagedError.for_file(self.locate(name))
        return content

    def write_self_checked(self, name: str, content: bytes) -> None:
        """Write a file that ends with its own checksum, because no record names it."""
        self.write(name, checksums.append_checksum(content))

    def delete(self, name: str) -> None:
        """Delete a file if it exists."""
        files.delete(self.locate(name))

    def exists(self, name: str) -> bool:
        """Return whether a file or folder of this name exists."""
        return files.exists(self.locate(name))

    def has_file(self, name: str) -> bool:
        """Return whether a file of this name exists, in one request if it does not."""
        return files.is_file(self.locate(name))

    def listing(self, folder: str, recursive: bool = True) -> dict[str, fs.FileInfo]:
        """Return the entries of a subfolder, by their names relative to that subfolder."""
        return files.listing(self.locate(folder), recursive)

    def list_files(self, folder: str) -> dict[str, fs.FileInfo]:
        """Return all files below a subfolder, by their names relative to the root."""
        return {f"{folder}/{name}": entry for name, entry in self.listing(folder).items() if entry.is_file}

    def find_missing_or_wrong_size(self, stored: Iterable[StoredFile]) -> list[str]:
        """Return the names of the files that are gone or have the wrong size, without reading any of them."""
        wanted = list(stored)
        entries: dict[str, fs.FileInfo] = {}
        folders = {file.name.rpartition("/")[0] for file in wanted}
        for listed in files.map_overlapping(self.list_files, folders, self.root):
            entries |= listed
        missing = []
        for name, checksum in wanted:
            entry = entries.get(name)
            if entry is None or (checksum and entry.size != checksums.size_from_checksum(checksum)):
                missing.append(name)
        return missing

    def require_visible_to_driver(self, stored: Iterable[StoredFile]) -> None:
        """Raise a NightfuseError if this process cannot see the files that Spark or local tasks have just written."""
        missing = self.find_missing_or_wrong_size(stored)
        if missing:
            raise NightfuseError(
                f"{self.locate(missing[0])} was written but cannot be seen from here. Under a cluster, the store must "
                "be in an object store, or on a file system that the driver and every executor mount at the same path."
            )


@dataclass(frozen=True)
class RecordFile(Generic[R]):
    """The JSON file of one record, which may or may not exist.

    Attributes:
        store: The folder that holds the file.
        name: The file's name in that folder.
        kind: The record's class.
        has_backup: Whether a second copy is kept, because the record could not be rebuilt from anything else.
    """

    store: Folder
    name: str
    kind: type[R]
    has_backup: bool = False

    @property
    def primary(self) -> "RecordFile[R]":
        """The first copy alone, which does not fall back on the backup."""
        return RecordFile(self.store, self.name, self.kind)

    @property
    def backup(self) -> "RecordFile[R]":
        """The second copy alone."""
        return RecordFile(self.store, self.name + BACKUP_SUFFIX, self.kind)

    def save(self, record: R) -> None:
        """Write the record, and then its backup if it has one."""
        self.store.write(self.name, record.to_json())
        if self.has_backup:
            self.backup.save(record)

    def overwrite(self, record: R) -> None:
        """Replace the record. The backup goes first, so that an attempt that is killed halfway is repeated."""
        if self.has_backup:
            self.backup.save(record)
        self.primary.save(record)

    def find(self) -> R | None:
        """Return the record, or None if it does not exist. The backup replaces a missing or damaged first copy.

        Raises:
            DamagedError: The record exists, but no copy of it is intact.
        """
        location = self.store.locate(self.name)
        try:
            return self.kind.from_json(self.store.read(self.name), location)
        except (FileNotFoundError, DamagedError) as error:
            record = self.backup.find() if self.has_backup else None
            if record:
                log.warning("%s is damaged or missing, so its copy is used", location)
            elif isinstance(error, DamagedError):
                raise
            return record

    def find_intact(self) -> R | None:
        """Return the record, or None if it does not exist or is damaged. Damage is logged as a warning."""
        try:
            return self.find()
        except DamagedError as error:
            log.warning("%s", error)
            return None

    def load(self) -> R:
        """Return a record that has to exist, or raise a DamagedError if it is missing or damaged."""
        record = self.find()
        if record is None:
            raise DamagedError.for_file(self.store.locate(self.name), "is missing")
        return record

    def delete(self) -> None:
        """Delete the first copy. A backup stays."""
        files.delete_file(self.store.locate(self.name))
