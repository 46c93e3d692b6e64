"""Keep a copy of a release on the local disk, so that serving it needs nothing from the store.

A release is one version of a night's rankings, and `tracker` copies it if the reader has a cache folder. The copy has
an uncompressed file (see `unpacked`) for each bucket of rankings, which is a hash partition of the queries. It also has
a file of known query ids, and the release's texts. The record `copied.json` lists them with their checksums, and is
saved after them, so a copy that was interrupted is never served. Each file's name is derived from what it was made
from, so the next release reuses the files that it shares.

Processes may share the folder. They take turns by a file lock, and each maps the files into memory, so a file stays
readable after another process has deleted it.
"""

import fcntl
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.arrays import SortedStringIndex, deserialize_batch, serialize_batch
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.serving.served_release import ServedRelease, ServedState, translate_storage_errors
from nightfuse.internal.serving.unpacked import UnpackedBucket, UnpackedRankings, map_into_memory, unpack
from nightfuse.internal.store import table_files
from nightfuse.internal.store.checksums import compute_checksum
from nightfuse.internal.store.folder import FilePart, RecordFile
from nightfuse.internal.store.lookup import FileRankings, KnownQueries
from nightfuse.internal.store.other_writers import TableRankings
from nightfuse.internal.store.records import Record, StoredFile, digest
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_list import BlockList

log = logging.getLogger("nightfuse.reader")

# The copy holds the corpus's texts, so other users of the machine must not be able to read it.
_OWNER_ONLY = 0o700

# A function that makes the content of one file. It is called only if the copy does not have that file yet.
_FileBuilder = Callable[[], pa.Buffer]


class CopyRecord(Record):
    """The contents of a local copy, which are saved as `copied.json`.

    Attributes:
        served: The release that was copied, and the newest known block list (the documents that are taken down).
        buckets: The names of the files of rankings, indexed by bucket number.
        asked: The name of the file of query ids that tells a query without hits from an unknown one.
        checksums: The checksum of every file in the copy, by the file's name.
    """

    served: ServedState
    buckets: list[str]
    asked: str
    checksums: dict[str, str]


class LocalCopy:
    """The local copy of the release that one reader serves.

    Args:
        folder: The cache folder. Each pair of a store and a `night_or_id` gets a subfolder of its own.
        store: The store to copy from.
        night_or_id: The night or release that the reader was opened for, or None for the live release.
        corpus: The location of a corpus to read instead of the release's own texts. It is not copied.
    """

    def __init__(self, folder: str, store: Store, night_or_id: str | None, corpus: str | None) -> None:
        self._store = store
        self._corpus = corpus
        self._subfolder = digest([store.root, night_or_id])
        self._use_folder(folder)

    @translate_storage_errors
    def load_last(self) -> ServedRelease | None:
        """Return the release that was copied last, or None if there is none or one of its files is damaged."""
        with self._lock() as record:
            if record is None:
                return None
            contents = {}
            for name in record.checksums:
                content = self._map_if_intact(record, name)
                if content is None:
                    return None
                contents[name] = content
            return self._open_release(record, contents)

    def fetch(self, state: ServedState, rankings: FileRankings | TableRankings) -> ServedRelease:
        """Copy a release in place of the previous one. Files that the copy already has intact are not read again.

        Args:
            state: The release to copy.
            rankings: The release's rows in the store.

        Returns:
            The release, which reads the copy.
        """
        bucket_builders = _plan_bucket_files(state, rankings)
        known_queries = KnownQueries(
            self._store, state.manifest, is_changed_by_other_writer=state.table_version is not None
        )
        query_ids_name = digest(known_queries.files)
        builders = dict(bucket_builders)
        builders[query_ids_name] = partial(_serialize_query_ids, known_queries)
        for file in state.manifest.text_files:
            builders[file.name] = partial(self._download, file)

        with self._lock() as previous_record:
            contents, checksums = self._write_missing_files(builders, previous_record)
            record = CopyRecord(served=state, buckets=list(bucket_builders), asked=query_ids_name, checksums=checksums)
            self._record_file.save(record)
            self._delete_unlisted_files(record)
        # Arrow would otherwise keep the memory that unpacking needed for as long as the server runs.
        pa.default_memory_pool().release_unused()
        return self._open_release(record, contents)

    def save_blocks(self, blocks: BlockList) -> None:
        """Record a block list for the copied release, unless the copy already has a newer one."""
        with self._lock() as record:
            if record and record.served.blocks.commit_id < blocks.commit_id:
                state = record.served.model_copy(update={"blocks": blocks})
                self._record_file.save(record.model_copy(update={"served": state}))

    def clear(self) -> None:
        """Forget the copied release, so that a withdrawn night is not served after a restart."""
        with self._lock():
            self._record_file.delete()

    @property
    def folder(self) -> str:
        """The folder of the copy's files."""
        return self._local.root

    def is_outdated(self, files_to_go: set[str]) -> bool:
        """Return whether the copy was made from a file that the store has lost, or from one of these."""
        if not os.path.isdir(self.folder):
            return False
        with self._lock() as record:
            names = {name for name, entry in self._local.listing("").items() if entry.is_file}
            if record is None or not names <= {*record.checksums, self._record_file.name}:
                return bool(names)  # Nothing says what these files were made from.
        release = record.served.manifest
        sources = [*release.text_files, *map(self._store.data_file, release.files)]
        sources += [file for lists_record in release.input_lists.values() for file in lists_record.bucket_files]
        return any(file.name in files_to_go for file in sources) or bool(
            self._store.find_missing_or_wrong_size(sources)
        )

    def delete(self) -> None:
        """Delete the copy's files. A running server has them mapped, and goes on answering."""
        with self._lock():
            for name in self._local.listing("", recursive=False):
                self._local.delete(name)

    def _use_folder(self, folder: str) -> None:
        self._local = Store(f"{folder}/{self._subfolder}", is_scratch=True)
        self._record_file = RecordFile(self._local, "copied.json", CopyRecord)

    @contextmanager
    def _lock(self) -> Iterator[CopyRecord | None]:
        """Lock the copy against other threads and processes, and yield its record, or None if it has no intact one."""
        try:
            lock_file = self._open_lock_file()
        except OSError as error:
            # A copy that cannot be updated is not used at all, because it may be missing newer blocks.
            log.warning(
                "%s cannot be written (%s), so the release is copied to a temporary folder instead. "
                "That copy does not outlast a restart.",
                os.path.dirname(self._local.root),
                error.strerror,
            )
            # The temporary folder is deleted as soon as nothing refers to it.
            self._temporary_folder = TemporaryDirectory(prefix="nightfuse-")
            self._use_folder(self._temporary_folder.name)
            lock_file = self._open_lock_file()
        with lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            record = None
            with suppress(DamagedError):  # Without a record, the whole release is fetched again.
                record = self._record_file.find()
            yield record

    def _open_lock_file(self) -> IO[str]:
        """Open the lock file, after checking that the copy's folder can be written."""
        os.makedirs(self._local.root, _OWNER_ONLY, exist_ok=True)
        TemporaryFile(dir=self._local.root).close()
        return open(f"{self._local.root}.lock", "w")

    def _map_if_intact(self, record: CopyRecord, name: str) -> pa.Buffer | None:
        """Map one of the copy's files into memory, or return None if it is unlisted, missing or damaged."""
        if name not in record.checksums:
            return None
        try:
            content = map_into_memory(self._local.locate(name))
        except FileNotFoundError:
            return None
        return content if compute_checksum(content) == record.checksums[name] else None

    def _write_missing_files(
        self, builders: dict[str, _FileBuilder], previous_record: CopyRecord | None
    ) -> tuple[dict[str, pa.Buffer], dict[str, str]]:
        """Write the files that the copy does not have intact, and return all files' contents and checksums by name."""
        contents = {}
        checksums = {}
        for name, build in builders.items():
            if previous_record and (content := self._map_if_intact(previous_record, name)) is not None:
                contents[name] = content
                checksums[name] = previous_record.checksums[name]
            else:
                # The file is mapped and the built bytes are dropped, so only one file is on the heap at a time.
                checksums[name] = str(self._local.write(name, build()).checksum)
                contents[name] = map_into_memory(self._local.locate(name))
        return contents, checksums

    def _download(self, file: StoredFile) -> pa.Buffer:
        with self._store.open(file, whole=True) as opened:
            return opened.read_buffer()

    def _delete_unlisted_files(self, record: CopyRecord) -> None:
        for name, entry in self._local.listing("").items():
            if entry.is_file and name not in record.checksums and name != self._record_file.name:
                self._local.delete(name)

    def _open_release(self, record: CopyRecord, contents: dict[str, pa.Buffer]) -> ServedRelease:
        """Return a release that answers from these mapped files."""
        rankings = UnpackedRankings([UnpackedBucket(contents[name]) for name in record.buckets])
        known_ids = SortedStringIndex(deserialize_batch(contents[record.asked])["query_id"])
        texts = ReleaseTexts(_MappedStore(self._local.root, contents=contents), record.served.manifest, self._corpus)

        def find_known_queries(query_ids: set[str]) -> set[str]:
            return {query_id for query_id in query_ids if known_ids.find_position(query_id) is not None}

        return ServedRelease(record.served, rankings, find_known_queries, texts)


@dataclass(frozen=True)
class _MappedStore(Store):
    """A store that reads mapped files, which stay readable after a later release has replaced them on the disk."""

    contents: dict[str, pa.Buffer] = field(default_factory=dict, compare=False)

    @contextmanager
    def open(self, file: StoredFile, whole: bool = False) -> Iterator[pa.NativeFile]:
        yield pa.BufferReader(self.contents[file.name])

    def read_parts(self, parts: Sequence[FilePart]) -> list[bytes]:
        return [self.contents[name].slice(start, size).to_pybytes() for name, start, size in parts]


def _plan_bucket_files(state: ServedState, rankings: FileRankings | TableRankings) -> dict[str, _FileBuilder]:
    """Return the name and the builder of each file of rankings, in the order of their buckets."""
    schema = table_files.release_schema(state.manifest)

    def build(read_rows: Callable[[], Iterable[pa.RecordBatch]]) -> pa.Buffer:
        return unpack(read_rows(), schema)

    if isinstance(rankings, FileRankings):
        return {
            digest(file.path): partial(build, partial(rankings.read_bucket, bucket))
            for bucket, file in enumerate(rankings.release.files)
        }
    # Rows that another writer has changed are no longer divided into buckets, so they all go into one file.
    name = digest([state.manifest.name, state.table_version, state.blocks.commit_id])
    return {name: partial(build, rankings.batches)}


def _serialize_query_ids(known_queries: KnownQueries) -> pa.Buffer:
    return serialize_batch(pa.record_batch({"query_id": known_queries.read_all_query_ids()}))
