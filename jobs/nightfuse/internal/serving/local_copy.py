"""A checked copy of a release on the local disk, so that serving it needs nothing from the store."""

import fcntl
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.arrays import SortedStringIndex, deserialize_batch, serialize_batch
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.serving.served_release import ServedRelease, ServedState
from nightfuse.internal.serving.unpacked import UnpackedBucket, UnpackedRankings, map_into_memory, unpack
from nightfuse.internal.store import other_writers, table_files
from nightfuse.internal.store.checksums import compute_checksum
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.lookup import FileRankings, KnownQueries
from nightfuse.internal.store.records import Record, StoredFile, digest
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_list import BlockList

log = logging.getLogger("nightfuse.reader")


class CopyRecord(Record):
    served: ServedState
    buckets: list[str]
    asked: str
    checksums: dict[str, str]


@dataclass(frozen=True)
class _Mapped(Store):
    """The copy's files, which stay readable when a later release has taken their place."""

    held: dict[str, pa.Buffer] = field(default_factory=dict, compare=False)

    @contextmanager
    def open(self, file: StoredFile, whole: bool = False) -> Iterator[pa.NativeFile]:
        yield pa.BufferReader(self.held[file.name])


class LocalCopy:
    """Processes may share its folder."""

    def __init__(self, folder: str, store: Store, name: str | None, corpus: str | None) -> None:
        self._store, self._corpus = store, corpus
        self._subfolder = digest([store.root, name])
        self._use_folder(folder)

    def _use_folder(self, folder: str) -> None:
        self._local = Store(f"{folder}/{self._subfolder}", is_scratch=True)
        self._record = RecordFile(self._local, "copied.json", CopyRecord)

    def _open_lock_file(self) -> IO[str]:
        """Open the lock file, after checking that the copy's folder can be written."""
        os.makedirs(self._local.root, 0o700, exist_ok=True)
        TemporaryFile(dir=self._local.root).close()
        return open(f"{self._local.root}.lock", "w")

    @contextmanager
    def _locked(self) -> Iterator[CopyRecord | None]:
        try:
            lock = self._open_lock_file()
        except OSError as error:
            # A copy that cannot be updated is not used at all, because it may lack newer blocks.
            log.warning(
                "%s cannot be written (%s), so the release is copied to a temporary folder instead. "
                "That copy does not outlast a restart.",
                os.path.dirname(self._local.root),
                error.strerror,
            )
            self._temporary_folder = TemporaryDirectory(prefix="nightfuse-")
            self._use_folder(self._temporary_folder.name)
            lock = self._open_lock_file()
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            copied = None
            with suppress(DamagedError):  # it is fetched again
                copied = self._record.find()
            yield copied

    def _sound(self, copied: CopyRecord | None, name: str) -> pa.Buffer | None:
        with suppress(FileNotFoundError):
            if copied and name in copied.checksums:
                content = map_into_memory(self._local.locate(name))
                return content if compute_checksum(content) == copied.checksums[name] else None
        return None

    def load_last(self) -> ServedRelease | None:
        """What was copied last, if it is whole."""
        with self._locked() as copied:
            held = {name: self._sound(copied, name) for name in copied.checksums} if copied else {}
            is_whole = all(content is not None for content in held.values())
            return self._release(copied, held) if copied and is_whole else None

    def clear(self) -> None:
        """Record that nothing is to be served."""
        with self._locked():
            self._record.delete()

    def save_blocks(self, blocks: BlockList) -> None:
        """Record a newer block list for the same rows."""
        with self._locked() as copied:
            if copied and copied.served.blocks.marker < blocks.marker:
                served = copied.served.model_copy(update={"blocks": blocks})
                self._record.save(copied.model_copy(update={"served": served}))

    def fetch(self, served: ServedState, source: FileRankings | other_writers.TableRankings) -> ServedRelease:
        """Only the files that it lacks are fetched."""
        store, release, schema = self._store, served.manifest, table_files.release_schema(served.manifest)

        def unpacked(batches: Callable[[], Iterable[pa.RecordBatch]]) -> pa.Buffer:
            return unpack(batches(), schema)

        def fetched(file: StoredFile) -> pa.Buffer:
            with store.open(file, whole=True) as opened:
                return opened.read_buffer()

        rows = {digest([release.name, served.table_version, served.blocks.marker]): source.batches}
        if isinstance(source, FileRankings):
            rows = {digest(file.path): partial(source.read_bucket, n) for n, file in enumerate(source.release.files)}
        in_dumps = KnownQueries(store, release, served.table_version is not None)
        asked = digest(in_dumps.files)
        makers: dict[str, Callable[[], pa.Buffer]] = {name: partial(unpacked, read) for name, read in rows.items()}
        makers[asked] = lambda: serialize_batch(pa.record_batch({"query_id": in_dumps.all()}))
        makers |= {file.name: partial(fetched, file) for file in release.text_files}

        with self._locked() as before:
            held, checksums = {}, {}
            for name, make in makers.items():
                if before and (content := self._sound(before, name)) is not None:
                    held[name], checksums[name] = content, before.checksums[name]
                else:
                    checksums[name] = str(self._local.write(name, make()).checksum)
                    held[name] = map_into_memory(self._local.locate(name))
            self._record.save(copied := CopyRecord(served=served, buckets=list(rows), asked=asked, checksums=checksums))
            for name, entry in self._local.listing("").items():
                if entry.is_file and name not in held and name != self._record.name:
                    self._local.delete(name)
        pa.default_memory_pool().release_unused()
        return self._release(copied, held)

    def _release(self, copied: CopyRecord, held: dict[str, pa.Buffer]) -> ServedRelease:
        rankings = UnpackedRankings([UnpackedBucket(held[name]) for name in copied.buckets])
        asked = SortedStringIndex(deserialize_batch(held[copied.asked])["query_id"])
        texts = ReleaseTexts(_Mapped(self._local.root, held=held), copied.served.manifest, self._corpus)
        return ServedRelease(
            copied.served, rankings, lambda ids: {one for one in ids if asked.find_position(one) is not None}, texts
        )
