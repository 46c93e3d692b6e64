"""The places that hold a query's id, which may be its question: the rankings, their feed, and the compacted lists.

A release keeps its id, and lists keep their content digest. Both go on describing the dumps as they were delivered,
so a run of the night is still up to date, and a rollback still recognises the dumps that it has excluded.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from functools import cache, partial

import pyarrow as pa
import pyarrow.parquet as pq

from nightfuse.errors import DamagedError
from nightfuse.internal.erasure.erasure_list import QueryFilter
from nightfuse.internal.erasure.sweep import Change, Sweep
from nightfuse.internal.format_1.upgrading import upgrade_lists
from nightfuse.internal.release import exclusions
from nightfuse.internal.release.release_records import ReleaseRecord, load_release_records
from nightfuse.internal.stages.ingest import Ingested
from nightfuse.internal.store import bucket_files, commits, table_files
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.history import History
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import DataFile, Draft
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.runs import rewrite_record
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import publishing


def erase_rankings(sweep: Sweep) -> Iterator[Change]:
    """Take the erased queries out of the table, and out of the rows of every other release. The newest night leads."""
    if not sweep.queries:
        return
    store = sweep.store
    for night in sorted({*store.nights(), *store.nights_with_data()}, reverse=True):
        erased = sweep.find_erased_queries(night)
        names = [name for name in store.list_files(store.night_folder(night)) if name.endswith(".parquet")]
        affected = _find_affected_files(names, partial(_read_ranking_ids, store), erased)
        if affected:
            yield Change(affected, _RankingEraser(store, night, erased, affected).apply)


def erase_lists(sweep: Sweep) -> Iterator[Change]:
    """Take the erased queries out of the compacted lists."""
    if not sweep.queries:
        return
    store = sweep.store
    for night in store.nights():
        erased = sweep.find_erased_queries(night)
        names = [name for name in store.night_files(night) if name.endswith(".arrow")]
        affected = _find_affected_files(names, partial(_read_list_ids, store), erased)
        if affected:
            eraser = _ListsEraser(store, erased, affected)
            yield Change(affected, partial(replace_list_files, store, night, affected, eraser.rewrite))


def erase_change_feed(sweep: Sweep) -> Iterator[Change]:
    """Delete the files of Delta's change data feed that have an erased query. The log fixes their sizes."""
    if not sweep.queries:
        return
    store = sweep.store
    for name in store.list_files(store.table_file("_change_data")):
        night = re.search(r"/night=(\d{4}-\d\d-\d\d)/", name)
        erased = sweep.find_erased_queries(date.fromisoformat(night[1])) if night else sweep.queries_of_any_night
        if name.endswith(".parquet") and _find_affected_files([name], partial(_read_ranking_ids, store), erased):
            yield from sweep.delete([name])


def read_query_ids(store: Store, night: date) -> set[str]:
    """Return the query ids in a night's rankings and lists. A damaged file is left to the sweep."""
    readers = {".parquet": _read_ranking_ids, ".arrow": _read_list_ids}
    query_ids: set[str] = set()
    for name in {*store.list_files(store.night_folder(night)), *store.night_files(night)}:
        for ending, read_ids in readers.items():
            if name.endswith(ending):
                with suppress(DamagedError):
                    for ids in read_ids(store, name):
                        query_ids.update(ids.unique().drop_null().to_pylist())
    return query_ids


def replace_list_files(
    store: Store, night: date, names: set[str], rewrite: Callable[[CompactedLists], CompactedLists]
) -> None:
    """Change every copy of the records of a night's lists, and then delete the files that they no longer name.

    Args:
        store: The store that holds the lists.
        night: The lists' night.
        names: The files to delete.
        rewrite: Returns a record that names other files in place of those.

    Raises:
        DamagedError: The lists of a needed release are damaged.
    """

    def rewrite_if_affected(lists_record: CompactedLists, is_needed: bool = False) -> CompactedLists:
        if names.isdisjoint(file.name for file in lists_record.files):
            return lists_record
        try:
            # Lists of format 1 get their digest now, while they still have all their queries.
            return rewrite(upgrade_lists(store, lists_record))
        except DamagedError:
            if is_needed:
                raise
            return lists_record

    for record in load_release_records(Snapshot(store), night):
        models = dict(record.release.models)
        for name, model in models.items():
            if model.lists:
                models[name] = model.model_copy(update={"lists": rewrite_if_affected(model.lists, record.is_needed)})
        record.update(models=models)
    for model_name in store.models_with_lists(night):
        for lists_record in store.load_compacted_lists(night, model_name):
            rewritten = rewrite_if_affected(lists_record)
            if rewritten != lists_record:
                store.lists_file(night, model_name, lists_record.id).save(rewritten)
    for name in store.list_files(store.runs_folder(night)):
        file = RecordFile(store, name, Ingested)
        ingested = file.find_intact() if "/ingested-" in name else None
        if ingested and isinstance(ingested.dump, CompactedLists):
            dump = rewrite_if_affected(ingested.dump)
            if dump != ingested.dump:
                rewrite_record(file, Ingested(dump=dump))
    commits.announce_rewrite(store)
    for name in names:
        store.delete(name)


class _ListsEraser:
    """Rewrites a night's files of lists, each once however many records name it."""

    def __init__(self, store: Store, erased: QueryFilter, affected: set[str]) -> None:
        self._store = store
        self._erased = erased
        self._affected = affected
        self._new_files: dict[str, StoredFile] = {}

    def rewrite(self, lists_record: CompactedLists) -> CompactedLists:
        """Return the record with files that lack the erased queries."""
        buckets = list(lists_record.buckets)
        checksums = dict(lists_record.checksums)
        for bucket, file in enumerate(lists_record.bucket_files):
            if file.name not in self._affected:
                continue
            if file.name not in self._new_files:
                self._new_files[file.name] = bucket_files.rewrite(self._store, file, bucket, self._erased.remove_rows)
            new_file = self._new_files[file.name]
            buckets[bucket] = new_file.name
            del checksums[file.name]
            checksums[new_file.name] = str(new_file.checksum)
        return lists_record.model_copy(update={"buckets": buckets, "checksums": checksums})


class _RankingEraser:
    """Replaces the affected files of one night's rankings, each once however many records name it."""

    def __init__(self, store: Store, night: date, erased: QueryFilter, affected: set[str]) -> None:
        self._store = store
        self._night = night
        self._erased = erased
        self._affected = affected
        # The successor of each file, and the number of rankings that it has lost.
        self._new_files: dict[str, tuple[DataFile, int]] = {}

    def apply(self) -> None:
        """Commit new rows for the table, change the other releases in place, and delete the old files."""
        store = self._store
        publishing.change_night(store, self._night, self._replace_current_release)
        snapshot = Snapshot(store)
        if self._list_affected_in_table(snapshot):
            # The rows are not those of the current release, and another writer's changes to them have to stay.
            NightInTable(snapshot, self._night).rewrite_rows(self._erased.remove_rows)
        for record in load_release_records(Snapshot(store), self._night):
            self._update_record(record)
        commits.announce_rewrite(store)
        for name in self._affected - self._list_affected_in_table(Snapshot(store)):
            store.delete(name)

    def _list_affected_in_table(self, snapshot: Snapshot) -> set[str]:
        return self._affected.intersection(map(self._store.table_file, snapshot.files_by_night.get(self._night, [])))

    def _replace_current_release(self, snapshot: Snapshot) -> History | None:
        history = snapshot.effective_history(self._night)
        release = snapshot.current_release(self._night)
        if release is None or history.current_index is None or not NightInTable(snapshot, self._night).holds(release):
            return None
        if not self._list_affected_in_table(snapshot):
            return None
        rewritten = release.model_copy(update=self._rewrite_files(release)).with_new_name()
        self._store.manifest_file(self._night, rewritten.name).save(rewritten)
        rollback_exclusions = exclusions.read_exclusions(self._store, self._night, history)
        return history.with_rebuilt(history.current_index, rewritten).with_exclusions(rollback_exclusions)

    def _update_record(self, record: ReleaseRecord) -> None:
        try:
            record.update(**self._rewrite_files(record.release))
        except DamagedError:
            if record.is_needed:
                raise

    def _rewrite_files(self, release: Draft) -> dict[str, object]:
        """Return the fields of a release that change when the erased queries leave its files."""
        results = [self._rewrite_file(release, release.files, bucket) for bucket in range(len(release.files))]
        fields: dict[str, object] = {
            "files": [file for file, _ in results],
            "rows": sum(file.rows for file, _ in results),
            "queries": release.queries - sum(lost_rankings for _, lost_rankings in results),
        }
        if release.unfiltered:
            buckets = range(len(release.unfiltered))
            fields["unfiltered"] = [self._rewrite_file(release, release.unfiltered, bucket)[0] for bucket in buckets]
        return fields

    def _rewrite_file(self, release: Draft, files: list[DataFile], bucket: int) -> tuple[DataFile, int]:
        file = files[bucket]
        if self._store.table_file(file.path) not in self._affected:
            return file, 0
        if file.path not in self._new_files:
            schema = table_files.release_schema(release)
            before = list(table_files.read(self._store, file, schema.names))
            after = list(map(self._erased.remove_rows, before))
            new_file = table_files.write(
                self._store, self._night, release.release_id, bucket, len(files), schema, after
            )
            lost_rankings = table_files.count_rankings(before) - table_files.count_rankings(after)
            self._new_files[file.path] = (new_file, lost_rankings)
        return self._new_files[file.path]


def _find_affected_files(names: list[str], read_ids: Callable[[str], list[pa.Array]], erased: QueryFilter) -> set[str]:
    """Return the files that have an erased query, or are too damaged to tell."""
    # A night's files repeat the same ids, and each test of one computes two digests.
    is_erased = cache(erased.__contains__)
    affected = set()
    for name in names:
        try:
            query_ids = pa.chunked_array(read_ids(name), pa.string()).unique().drop_null().to_pylist()
            if any(map(is_erased, query_ids)):
                affected.add(name)
        except DamagedError:
            affected.add(name)
    return affected


def _read_ranking_ids(store: Store, name: str) -> list[pa.Array]:
    """Return the distinct query ids in each part of a Parquet file."""
    with store.open(StoredFile(name, None)) as file:
        parquet_file = pq.ParquetFile(file, page_checksum_verification=True, read_dictionary=["query_id"])
        if not parquet_file.num_row_groups:  # PyArrow 18 cannot read such a file.
            return []
        return [ids.unique().cast(pa.string()) for ids in parquet_file.read(["query_id"])["query_id"].chunks]


def _read_list_ids(store: Store, name: str) -> list[pa.Array]:
    with store.open(StoredFile(name, None)) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(included_fields=[0]))
        ids = reader.read_all().column(0)
        ids.validate(full=True)
        return ids.cast(pa.string()).chunks
