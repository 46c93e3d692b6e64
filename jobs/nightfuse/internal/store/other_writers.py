"""Say what the Delta table of rankings holds for a night, given that other Delta writers may have changed it.

Any Delta engine, such as a user's own Spark job, can commit to the table. A DELETE, MERGE or RESTORE leaves a night
with rows that are not those of its current release (the version of its rankings that nightfuse published), and
nightfuse serves them as they are. A release is passed as its `Manifest`, or as that record's base class `Draft`.
Callers ask `NightInTable` instead of comparing files:

    in_table = NightInTable(snapshot, night)
    if not in_table.holds(release):
        print(in_table.describe_foreign_commit())  # another writer's commit 7 (DELETE)
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, write_deltalake
from deltalake.exceptions import DeltaError

from nightfuse.errors import NightfuseError, Remedy, TransientError
from nightfuse.internal.arrays import factorize_strings, mark_run_starts
from nightfuse.internal.store import delta, table_files
from nightfuse.internal.store.lookup import FileRankings
from nightfuse.internal.store.manifest import Draft, Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot

# This key marks a commit of `NightInTable.rewrite_rows`, which keeps another writer's changes and must not hide them.
_REWRITE_KEY = "nightfuse_block"
_ROW_ORDER = [("query_id", "ascending"), ("rank", "ascending")]
_RANKINGS_PER_BATCH = 1000
# This matches the names from `Store.new_table_path`, and the hidden names that they have while being written.
_OUR_FILE_NAME = re.compile(r"/\.?[0-9a-f]{16}-b\d+of\d+-[^/]*$")


@dataclass(frozen=True)
class NightInTable:
    """The rows that one version of the table holds for one night. Nothing is read until it is asked for.

    Attributes:
        snapshot: The table at one version.
        night: The night in question, which need not be published.
    """

    snapshot: Snapshot
    night: date

    def holds(self, release: Draft | None) -> bool:
        """Return whether the night's rows are exactly those of this release. If it is None, there must be no rows."""
        paths = self.snapshot.files_by_night.get(self.night)
        if release is None:
            return paths is None
        if paths != sorted(file.path for file in release.files):
            return False
        return not any(path.rpartition("/")[2] in self.snapshot.files_with_deletion_vectors for path in paths or [])

    def is_changed(self) -> bool:
        """Return whether the table holds anything but the night's current release, as its history records it."""
        entry = self.snapshot.recorded_history(self.night).current
        release = self.snapshot.load_manifest(self.night, entry.manifest_name) if entry else None
        return not self.holds(release)

    def has_changed_rows(self) -> bool:
        """Return whether the night is changed and still has rows, which is not so if all of them were deleted."""
        return self.night in self.snapshot.files_by_night and self.is_changed()

    def has_foreign_files(self) -> bool:
        """Return whether another writer wrote any of the files that the table has for the night."""
        store = self.snapshot.store
        return any(
            is_foreign_file(store, store.table_file(path)) for path in self.snapshot.files_by_night.get(self.night, [])
        )

    def describe_foreign_commit(self) -> str | None:
        """Name the last commit of another writer that touched the night since nightfuse put its files there.

        Returns:
            A phrase for a message, such as "another writer's commit 7 (DELETE)", or None if there surely is none.
        """
        store = self.snapshot.store
        last_version = self.snapshot.delta.version() if self.snapshot.delta else -1
        for version in range(last_version, -1, -1):
            try:
                actions = [json.loads(line) for line in store.read(store.delta_log(version)).splitlines()]
            except (FileNotFoundError, ValueError):
                return "a commit that the Delta log no longer holds"
            info: dict = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
            # A repair that writes a new log sets this key if it leaves out rows that another writer had changed.
            if info.get("left_out") == str(self.night):
                return "another writer, before the Delta log was lost"
            if _REWRITE_KEY in info or not _touches_night(actions, self.night):
                continue
            app_ids = [action.get("txn", {}).get("appId", "") for action in actions]
            if "nightfuse" in info or any(app_id.startswith("nightfuse/") for app_id in app_ids):
                return None
            return f"another writer's commit {version} ({info.get('operation', 'unnamed')})"
        return None

    def open_unfiltered_rankings(self, release: Draft) -> "FileRankings | TableRankings":
        """Open a release's rankings as the table has them, or as they were made if the table holds another release.

        These can include documents that a takedown has blocked. To show rankings to anyone, use
        `takedowns.reading.open_rankings`.
        """
        store = self.snapshot.store
        if self.holds(release):
            return FileRankings(store, release)
        if self.night in self.snapshot.files_by_night:
            with suppress(NightfuseError):
                if find_release_in_table(self.snapshot, self.night).name == release.name:
                    return TableRankings(self.snapshot, release)
        return FileRankings(store, release.without_block_filtering)

    def scan(self, columns: list[str], condition: str = "true") -> Iterator[pa.RecordBatch]:
        """Yield the night's rows that meet an SQL condition, in no particular order, as any Delta reader sees them."""
        assert self.snapshot.delta
        schema = pa.schema([table_files.SCHEMA.field(name) for name in columns])
        with delta.translating_errors(self.snapshot.store.table):
            for batch in self.snapshot.delta.scan(columns, f"night = '{self.night}' AND {condition}"):
                yield pa.record_batch(batch).cast(schema)

    def rewrite_rows(self, change: Callable[[pa.RecordBatch], pa.RecordBatch]) -> None:
        """Replace the night's rows, keeping what other writers have done to them. The whole night is held in memory.

        Args:
            change: A function that takes a batch of whole rankings, with all columns, and returns the rows to keep.

        Raises:
            TransientError: The commit failed, for example because the table has moved on since the snapshot.
        """
        table = self.snapshot.delta
        assert table
        location = self.snapshot.store.table
        predicate = f"night = '{self.night}'"
        with delta.translating_errors(location):
            rows = pa.table(table.scan(predicate=predicate))
        rows = rows.cast(pa.schema(table.schema().to_arrow())).sort_by(_ROW_ORDER)
        new_rows = pa.Table.from_batches(map(change, _split_rankings(rows, _RANKINGS_PER_BATCH)), rows.schema)
        properties = CommitProperties({_REWRITE_KEY: str(self.night)}, max_commit_retries=0)
        try:
            with delta.committing(location):
                write_deltalake(table, new_rows, mode="overwrite", predicate=predicate, commit_properties=properties)
        except DeltaError as error:
            raise TransientError(
                f"Could not commit {self.night} to {location}: {delta.describe_error(error)}. Try again."
            ) from None


@dataclass(frozen=True)
class TableRankings:
    """A release's rankings as another writer has left them. Reading them needs a Delta scan, which is slow.

    Attributes:
        snapshot: The version of the table to read.
        release: The release that the rows came from, which decides their night and their columns.
    """

    snapshot: Snapshot
    release: Draft

    @property
    def table_version(self) -> int | None:
        """The version of the table that the rows come from, which is needed since no manifest describes them."""
        return self.snapshot.delta.version() if self.snapshot.delta else None

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        """Return the rows, without `query_id`, of each of these queries that has any."""
        quoted_ids = ", ".join("'" + query_id.replace("'", "''") + "'" for query_id in query_ids)
        if not quoted_ids:
            return {}
        rankings = _split_rankings(self._read_sorted(f"query_id IN ({quoted_ids})"), rankings_per_batch=1)
        return {rows["query_id"][0].as_py(): rows.drop_columns(["query_id"]) for rows in rankings}

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Return all rows, in batches of whole rankings."""
        return _split_rankings(self._read_sorted(), _RANKINGS_PER_BATCH)

    def _read_sorted(self, condition: str = "true") -> pa.Table:
        schema = table_files.release_schema(self.release)
        batches = NightInTable(self.snapshot, self.release.night).scan(schema.names, condition)
        return pa.Table.from_batches(batches, schema).sort_by(_ROW_ORDER)


def find_release_in_table(snapshot: Snapshot, night: date | None = None) -> Manifest:
    """Return the release that the table's rows for a night come from. The default is the newest night.

    After another writer's RESTORE, this can be an earlier release than the current one.

    Raises:
        NightfuseError: The night is not published, or its rows do not come from one known release.
    """
    night = snapshot.require_published(night)
    snapshot.require_no_lost_commit(night)
    in_table = NightInTable(snapshot, night)
    current = snapshot.current_release(night)
    if current and in_table.holds(current):
        return current

    # A RESTORE brings back the very files of some release.
    manifests = [file.find_intact() for file in snapshot.store.manifest_files(night).values()]
    releases = [release for release in [current, *manifests] if release and not release.held]
    for release in releases:
        if in_table.holds(release):
            return release

    # A DELETE or an OPTIMIZE writes new files, so only the rows themselves say which release they are from.
    release_ids: set[str] = set()
    for rows in in_table.scan(["release_id"]):
        release_ids.update(pc.unique(rows["release_id"]).to_pylist())
    for release in releases:
        if release_ids <= {release.release_id}:
            return release
    cause = in_table.describe_foreign_commit() or "damage to the Delta log"
    raise NightfuseError(
        f"After {cause}, the rows of {night} are not those of one known release. See `nightfuse verify`, or run the "
        "night with ",
        Remedy("republish", True),
        ".",
    )


def is_foreign_file(store: Store, name: str) -> bool:
    """Return whether this file of the store is one that another writer has put into the table's folder."""
    return name.startswith(store.table_file("")) and not _OUR_FILE_NAME.search(name)


def was_table_restored(snapshot: Snapshot) -> bool:
    """Return whether the Delta log records a RESTORE, which can bring back the very files of an earlier release."""
    if snapshot.delta is None:
        return False
    with delta.translating_errors(snapshot.store.table):
        return any(commit.get("operation") == "RESTORE" for commit in snapshot.delta.history())


def was_changed_before_log_was_lost(store: Store, night: date, old_log: bytes) -> bool:
    """Return whether another writer seems to have changed a night of a table whose log no longer opens.

    Args:
        store: The store, whose files for the night are listed.
        night: The night in question.
        old_log: The concatenated text of what is left of the log's commits.
    """
    if any(is_foreign_file(store, name) for name in store.list_files(store.night_folder(night))):
        return True
    # The text may not be valid JSON any more, so the night's last commit is found by searching it.
    commits = [commit for commit in old_log.split(b'{"commitInfo"') if f"night={night}/".encode() in commit]
    return bool(commits) and re.search(rb'"operation":\s*"(DELETE|RESTORE|UPDATE|MERGE)"', commits[-1]) is not None


def _touches_night(actions: list[dict], night: date) -> bool:
    """Return whether a commit adds or removes a file of this night, or a file whose path names no night."""
    paths = [action[kind].get("path", "") for action in actions for kind in ("add", "remove") if kind in action]
    return any(f"night={night}/" in path or "night=" not in path for path in paths)


def _split_rankings(rows: pa.Table, rankings_per_batch: int) -> Iterator[pa.RecordBatch]:
    """Cut rows that are sorted by query into batches of whole rankings."""
    if not len(rows):
        return
    is_first_hit = mark_run_starts(factorize_strings(rows["query_id"].combine_chunks()))
    starts = np.flatnonzero(is_first_hit)[::rankings_per_batch].tolist()
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        yield from rows[start:stop].combine_chunks().to_batches()
