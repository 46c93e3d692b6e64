"""Read the fused rankings or one model's hits for a few queries, without reading a whole night.

The reader, the report and the analysis commands use this. A release (one version of a night's rankings) is passed as a
`manifest.Draft`, the record that names its files.

No index is needed. The hash of a query id gives its partition, called a *bucket*, and so its file. A file is sorted by
query id, so in a Parquet file of rankings, the statistics in the footer give the one row group that can hold the query.

Nothing here leaves out documents that are blocked by a takedown. To show rankings to anyone, use `takedowns.reading`.
Every read raises a `DamagedError` if it meets a missing or damaged file.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightfuse.internal.files import map_overlapping
from nightfuse.internal.lists import packed
from nightfuse.internal.lists.buckets import compute_bucket
from nightfuse.internal.store import bucket_files, table_files
from nightfuse.internal.store.checksums import compute_checksum
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.manifest import DataFile, Draft
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

# A sample comes from the fullest of this many buckets, since one may be empty and each costs the read of a footer.
_BUCKETS_TO_SAMPLE_FROM = 8
# This bounds the memory that a long-lived reader spends on query ids.
_MAX_CACHED_FILES = 256
_READING_THREADS = 4
# A whole release is read in large batches, because threads that work on small ones mostly wait for the GIL.
_GROUPS_PER_BATCH = 8


def read_lists_for(store: Store, lists_record: CompactionResult, query_ids: Iterable[str]) -> pa.RecordBatch:
    """Return one model's hits for these queries as a `lists.packed` batch, sorted by id as `fusion.kernel` needs."""
    files = lists_record.buckets
    batches: list[pa.RecordBatch] = []
    for bucket, wanted_ids in _group_by_bucket(query_ids, len(files)).items():
        batches.extend(bucket_files.read_lists_for(store, lists_record.file(files[bucket]), pa.array(wanted_ids)))
    return packed.concat_lists(batches).sort_by("query_id")


class FileRankings:
    """A release's rankings, read straight from the Parquet files that its manifest names. Threads may share it.

    Attributes:
        release: The release whose rankings are read.
        schema: The columns of its rows.
        table_version: Always None. Unlike those of `other_writers.TableRankings`, which can be used in place of this
            class, the rows are the same in every version of the table.
    """

    table_version = None

    def __init__(self, store: Store, release: Draft) -> None:
        self.release = release
        self.schema = table_files.release_schema(release)
        self._store = store
        self._files = [_RankingFile(store, file, release) for file in release.files]
        self._columns = self.schema.names

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        """Return the rows, without the column `query_id`, of each of these queries that has any."""
        rankings = {}
        for bucket, wanted_ids in _group_by_bucket(query_ids, len(self._files)).items():
            file = self._files[bucket]
            wanted_id_set = set(wanted_ids)
            for rows in file.read_row_groups(file.find_row_groups(wanted_ids), self._columns):
                hits = rows.drop_columns(["query_id"])
                # Each ranking starts with the rank 1, and ends where the next one starts.
                starts = np.flatnonzero(pc.equal(rows["rank"], 1).to_numpy(zero_copy_only=False)).tolist()
                stops = [*starts[1:], len(rows)]
                ids_in_group = rows["query_id"].take(starts).dictionary_decode().to_pylist()
                for query_id, start, stop in zip(ids_in_group, starts, stops, strict=True):
                    if query_id in wanted_id_set:
                        rankings[query_id] = hits[start:stop]
        return rankings

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield all rows, bucket by bucket, in batches of whole rankings."""
        for file in self.release.files:
            yield from table_files.read(self._store, file, self._columns, _GROUPS_PER_BATCH)

    def read_bucket(self, bucket: int) -> Iterator[pa.RecordBatch]:
        """Return one bucket's rows, sorted by query id and rank, in batches of whole rankings."""
        return table_files.read(self._store, self.release.files[bucket], self._columns)

    def sample_query_ids(self, groups: int) -> Sequence[str]:
        """Return a sample of query ids that is cheap to look up. In a small night, it holds all of them.

        Args:
            groups: How many row groups to take the ids from. They are spread evenly over one bucket's file.
        """
        file = max(self._files[:_BUCKETS_TO_SAMPLE_FROM], key=lambda file: file.row_count)
        group_count = file.metadata.num_row_groups
        if not group_count:
            return []
        chosen_groups = sorted({number * group_count // groups for number in range(groups)})

        def read_query_ids(group: int) -> list[str]:
            batches = file.read_row_groups([group], ["query_id"])
            return [query_id for rows in batches for query_id in rows["query_id"].dictionary.to_pylist()]

        return list(chain.from_iterable(map_overlapping(read_query_ids, chosen_groups, self._store.root)))


class KnownQueries:
    """The queries in a release's input, by which a reader tells a query without hits from one that was never asked.

    A reader asks only about queries that have no rows. So if every query of the fused models is known to have rows,
    the lists of those models are not consulted, and their queries may be missing from the answers.

    Args:
        store: The store that has the release's compacted lists, which are its copy of the models' hits.
        release: The release in question.
        is_changed_by_other_writer: Whether another Delta writer has changed the release's rows, and so may have deleted
            a query's hits.

    Attributes:
        files: The files of the compacted lists that are consulted.
    """

    def __init__(self, store: Store, release: Draft, is_changed_by_other_writer: bool) -> None:
        fused_queries_have_rows = (
            release.every_query_has_hits and not release.has_emptied and not is_changed_by_other_writer
        )
        skipped_models = release.input_lists if fused_queries_have_rows else {}
        self._lists_records = [
            release_model.lists
            for name, release_model in release.models.items()
            if release_model.lists and name not in skipped_models
        ]
        self.files = [file for lists_record in self._lists_records for file in lists_record.bucket_files]
        self._read_query_ids = lru_cache(maxsize=_MAX_CACHED_FILES)(partial(_read_query_ids, store))

    def read_all_query_ids(self) -> pa.Array:
        """Return the distinct query ids in `files`, in byte order."""
        with ThreadPoolExecutor(_READING_THREADS) as pool:
            chunks = [chunk for file_ids in pool.map(self._read_query_ids, self.files) for chunk in file_ids.chunks]
        return pa.chunked_array(chunks, pa.string()).unique().sort()

    def find_known(self, query_ids: set[str]) -> set[str]:
        """Return those of these query ids that are in one of `files`."""
        known_ids: set[str] = set()
        if not query_ids:
            return known_ids
        for lists_record in self._lists_records:
            for bucket, wanted_ids in _group_by_bucket(query_ids - known_ids, len(lists_record.buckets)).items():
                file_ids = self._read_query_ids(lists_record.file(lists_record.buckets[bucket]))
                known_ids.update(file_ids.filter(pc.is_in(file_ids, pa.array(wanted_ids))).to_pylist())
        return known_ids


class _RankingFile:
    """One bucket's Parquet file of rankings. Its footer is read when it is first needed, and then kept."""

    def __init__(self, store: Store, file: DataFile, release: Draft) -> None:
        self._store = store
        self._file = file
        self._release = release

    @property
    def row_count(self) -> int:
        """The number of rows, according to the manifest."""
        return self._file.rows

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        """The file's footer."""
        with self._store.open(self._checked_file) as opened:
            return pq.read_metadata(opened)

    def find_row_groups(self, query_ids: Iterable[str]) -> list[int]:
        """Return the numbers of the row groups that can hold these queries, in ascending order."""
        last_ids = self._last_query_ids
        groups = {bisect_left(last_ids, query_id) for query_id in query_ids}
        # An id that sorts after all of the file's ids gets a number beyond the last row group.
        groups.discard(len(last_ids))
        return sorted(groups)

    def read_row_groups(self, groups: Iterable[int], columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows of these row groups, with `query_id` as a dictionary column."""
        # The file is opened for each call, so that threads share nothing but the footer.
        with self._store.open(self._checked_file) as opened:
            parquet = pq.ParquetFile(opened, metadata=self.metadata, read_dictionary=["query_id"], pre_buffer=False)
            for group in groups:
                yield from parquet.read_row_group(group, columns, use_threads=False).combine_chunks().to_batches()

    @cached_property
    def _checked_file(self) -> StoredFile:
        """The file's name, and a checksum for all reads of it.

        A file from version 0.1.0 has no checksum. It is validated once in full, and the checksum that is computed on
        that occasion shows any later change.
        """
        stored_file = self._store.data_file(self._file)
        if stored_file.checksum:
            return stored_file
        with self._store.open(stored_file, whole=True) as opened:
            checksum = compute_checksum(opened.read_buffer())
        table_files.require_intact(self._store, self._release.model_copy(update={"files": [self._file]}))
        return StoredFile(stored_file.name, checksum)

    @cached_property
    def _last_query_ids(self) -> list[str]:
        """The last query id of each row group."""
        if not self._file.checksum:
            # Without a stored checksum the statistics may be damaged, and reading them could then abort the process.
            return [rows["query_id"][-1].as_py() for rows in table_files.read(self._store, self._file, ["query_id"])]
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        return [group.column(table_files.QUERY_ID_COLUMN_INDEX).statistics.max for group in groups]


def _group_by_bucket(query_ids: Iterable[str], bucket_count: int) -> dict[int, list[str]]:
    """Return the distinct query ids, sorted, by the number of their bucket."""
    ids_by_bucket: dict[int, list[str]] = {}
    for query_id in sorted(set(query_ids)):
        ids_by_bucket.setdefault(compute_bucket(query_id, bucket_count), []).append(query_id)
    return ids_by_bucket


def _read_query_ids(store: Store, file: StoredFile) -> pa.ChunkedArray:
    return pa.chunked_array(bucket_files.read_query_ids(store, file), pa.string())
