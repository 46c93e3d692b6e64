"""A few queries' rows and lists, read without going through a whole night."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightfuse.internal.lists import packed as packed
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store import bucket_files, table_files
from nightfuse.internal.store.checksums import compute_checksum
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.manifest import DataFile, Draft
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store


def _by_bucket(query_ids: Iterable[str], buckets: int) -> dict[int, list[str]]:
    wanted = sorted(set(query_ids))
    found: dict[int, list[str]] = {}
    for query_id, bucket in zip(wanted, compute_buckets(pa.array(wanted, pa.string()), buckets).tolist(), strict=True):
        found.setdefault(bucket, []).append(query_id)
    return found


def read_lists_for(store: Store, lists: CompactionResult, query_ids: Iterable[str]) -> pa.RecordBatch:
    """Sorted by query id, as the kernel wants them."""
    found = [
        batch
        for bucket, wanted in _by_bucket(query_ids, len(lists.buckets)).items()
        for batch in bucket_files.read_lists_for(store, lists.file(lists.buckets[bucket]), pa.array(wanted))
    ]
    return packed.concat_lists(found).sort_by("query_id")


class _File:
    def __init__(self, store: Store, file: DataFile, release: Draft) -> None:
        self._store, self._file, self._release = store, file, release

    @cached_property
    def _stored(self) -> StoredFile:
        """A file without a checksum is validated once, and must stay as it is from then on."""
        stored = self._store.data_file(self._file)
        if stored.checksum:
            return stored
        with self._store.open(stored, whole=True) as opened:
            checksum = compute_checksum(opened.read_buffer())
        table_files.require_intact(self._store, self._release.model_copy(update={"files": [self._file]}))
        return stored._replace(checksum=checksum)

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        with self._store.open(self._stored) as file:
            return pq.read_metadata(file)

    @cached_property
    def last_queries(self) -> list[str]:
        """Each row group's last query id."""
        if not self._file.checksum:  # nothing vouches for the statistics, and a damaged one can abort the process
            return [rows["query_id"][-1].as_py() for rows in table_files.read(self._store, self._file, ["query_id"])]
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return [group.column(table_files.QUERY_COLUMN).statistics.max for group in groups]

    def read(self, groups: Iterable[int], columns: list[str]) -> Iterable[pa.RecordBatch]:
        # Opened for each call, so that threads share nothing but the footer.
        with self._store.open(self._stored) as file:
            parquet = pq.ParquetFile(file, metadata=self.metadata, read_dictionary=["query_id"], pre_buffer=False)
            for group in groups:
                yield from parquet.read_row_group(group, columns, use_threads=False).combine_chunks().to_batches()


class FileRankings:
    """A release's rankings, from its files. The hash names a query's file, and its footer the row group."""

    # Unlike `other_writers.TableRankings`, these rows are the same in every version of the table.
    table_version = None

    def __init__(self, store: Store, release: Draft) -> None:
        self._store, self.release = store, release
        self._files = [_File(store, file, release) for file in release.files]
        self.schema = table_files.release_schema(release)
        self._columns = self.schema.names

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        """The rows, without `query_id`, of each query that has any."""
        found = {}
        for bucket, wanted in _by_bucket(query_ids, len(self._files)).items():
            file, wanted_set = self._files[bucket], set(wanted)
            groups = {bisect_left(file.last_queries, query_id) for query_id in wanted} - {len(file.last_queries)}
            for rows in file.read(sorted(groups), self._columns):
                queries, rest = rows["query_id"], rows.drop_columns(["query_id"])
                starts = np.flatnonzero(pc.equal(rows["rank"], 1).to_numpy(zero_copy_only=False)).tolist()
                names = queries.take(starts).dictionary_decode().to_pylist()
                for name, start, stop in zip(names, starts, [*starts[1:], len(rows)], strict=True):
                    if name in wanted_set:
                        found[name] = rest[start:stop]
        return found

    def batches(self) -> Iterator[pa.RecordBatch]:
        for bucket in range(len(self._files)):
            yield from self.read_bucket(bucket)

    def read_bucket(self, bucket: int) -> Iterator[pa.RecordBatch]:
        return table_files.read(self._store, self.release.files[bucket], self._columns)

    def sample_query_ids(self, groups: int) -> Sequence[str]:
        """The queries of a few row groups, spread over one bucket. In a small night, that is all of them."""
        file = max(self._files[:8], key=lambda file: file.metadata.num_rows)
        total = file.metadata.num_row_groups
        chosen = sorted({number * total // groups for number in range(groups if total else 0)})
        return [name for rows in file.read(chosen, ["query_id"]) for name in rows["query_id"].dictionary.to_pylist()]


class KnownQueries:
    """Queries that a release's dumps had: at least all those for which its rows have no hit."""

    def __init__(self, store: Store, release: Draft, is_altered: bool) -> None:
        answered = release.fused_lists if release.answers_all and not (release.has_emptied or is_altered) else {}
        self._lists = [member.lists for name, member in release.models.items() if member.lists and name not in answered]
        self.files = [file for lists in self._lists for file in lists.bucket_files]
        self._query_ids = lru_cache(maxsize=256)(
            lambda file: pa.chunked_array(bucket_files.read_query_ids(store, file), pa.string())
        )

    def all(self) -> pa.Array:
        """In byte order."""
        with ThreadPoolExecutor(4) as pool:
            chunks = [ids for stored in pool.map(self._query_ids, self.files) for ids in stored.chunks]
        return pa.chunked_array(chunks, pa.string()).unique().sort()

    def find_known(self, query_ids: set[str]) -> set[str]:
        found: set[str] = set()
        for lists in self._lists if query_ids else []:
            for bucket, wanted in _by_bucket(query_ids - found, len(lists.buckets)).items():
                stored = self._query_ids(lists.file(lists.buckets[bucket]))
                found.update(stored.filter(pc.is_in(stored, pa.array(wanted))).to_pylist())
        return found
