"""What other Delta writers have done to a night, and its rows as they have left them."""

import json
import re
from collections.abc import Iterable, Iterator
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
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_filter import BlockFilter

_BLOCKING = "nightfuse_block"  # marks a commit of ours that keeps another writer's changes
_ORDER = [("query_id", "ascending"), ("rank", "ascending")]


def describe_last_foreign_commit(snapshot: Snapshot, night: date) -> str | None:
    """The last one that touched the night since nightfuse put its files there. None if there surely is none."""
    store, folder = snapshot.store, f"night={night}/"
    for version in range(snapshot.delta.version() if snapshot.delta else -1, -1, -1):
        try:
            actions = [json.loads(line) for line in store.read(store.delta_log(version)).splitlines()]
        except (FileNotFoundError, ValueError):
            return "a commit that the Delta log no longer holds"
        paths = [action[kind].get("path", "") for action in actions for kind in ("add", "remove") if kind in action]
        info: dict = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
        is_ours = "nightfuse" in info or any(
            action.get("txn", {}).get("appId", "").startswith("nightfuse/") for action in actions
        )
        touches = any(folder in path or "night=" not in path for path in paths)
        if info.get("left_out") == str(night):
            return "another writer, before the Delta log was lost"
        if touches and _BLOCKING not in info:
            return None if is_ours else f"the outside commit {version} ({info.get('operation', 'unnamed')})"
    return None


def was_removed_by_other_writer(log: bytes, night: date) -> bool:
    """Whether, in the text of a log that no longer opens, another writer was the last to touch the night."""
    commits = [commit for commit in log.split(b'{"commitInfo"') if f"night={night}/".encode() in commit]
    return bool(commits) and re.search(rb'"operation":\s*"(DELETE|RESTORE|UPDATE|MERGE)"', commits[-1]) is not None


def was_changed_by_other_writer(snapshot: Snapshot, night: date) -> bool:
    """Whether the table shows anything but the night's current release."""
    entry = snapshot.recorded_history(night).current
    return (
        not snapshot.has_rows_of(snapshot.store.manifest_file(night, entry.manifest).load())
        if entry
        else night in snapshot.files
    )


def find_release_in_table(snapshot: Snapshot, night: date | None = None) -> Manifest:
    """The release whose rows the table holds for a night; by default for the live one."""
    night = snapshot.require_published(night)
    snapshot.require_no_lost_commit(night)
    current = snapshot.current_release(night)
    if current and snapshot.has_rows_of(current):
        return current
    known = [file.find_intact() for file in snapshot.store.manifest_files(night).values()]
    releases = [release for release in [current, *known] if release and not release.held]
    if shown := next(filter(snapshot.has_rows_of, releases), None):
        return shown
    ids = {
        name for rows in _scan(snapshot, night, ["release_id"]) for name in pc.unique(rows["release_id"]).to_pylist()
    }
    if found := next((release for release in releases if ids <= {release.release_id}), None):
        return found
    raise NightfuseError(
        f"After {describe_last_foreign_commit(snapshot, night) or 'damage to the Delta log'}, the rows of {night} are not those of "
        "one known release. See `nightfuse verify`, or run the night with ",
        Remedy("republish", True),
        ".",
    )


def _scan(snapshot: Snapshot, night: date, columns: list[str], condition: str = "true") -> Iterator[pa.RecordBatch]:
    assert snapshot.delta
    schema = pa.schema([table_files.SCHEMA.field(name) for name in columns])
    with delta.translating_errors(snapshot.store.table):
        for batch in snapshot.delta.scan(columns, f"night = '{night}' AND {condition}"):
            yield pa.record_batch(batch).cast(schema)


@dataclass(frozen=True)
class TableRankings:
    """The slower way, through a Delta scan, to files that we did not write."""

    snapshot: Snapshot
    release: Draft

    def _sorted(self, condition: str = "true") -> pa.Table:
        schema = table_files.release_schema(self.release)
        batches = _scan(self.snapshot, self.release.night, schema.names, condition)
        return pa.Table.from_batches(batches, schema).sort_by(_ORDER)

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        quoted = ", ".join("'" + query_id.replace("'", "''") + "'" for query_id in query_ids)
        rows = self._sorted(f"query_id IN ({quoted})") if quoted else []
        return {batch["query_id"][0].as_py(): batch.drop_columns(["query_id"]) for batch in _rankings(rows)}

    def batches(self) -> Iterator[pa.RecordBatch]:
        return _rankings(self._sorted(), 1000)


def _rankings(rows: pa.Table, at_once: int = 1) -> Iterator[pa.RecordBatch]:
    if len(rows):
        starts = np.flatnonzero(mark_run_starts(factorize_strings(rows["query_id"].combine_chunks())))[
            ::at_once
        ].tolist()
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
            yield from rows[start:stop].combine_chunks().to_batches()


@dataclass(frozen=True)
class PublishedRankings:
    """A release's rankings without what is blocked now, whether or not its rows have been written again yet."""

    source: FileRankings | TableRankings
    blocked: BlockFilter

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        return {query: self.blocked.remove_blocked(rows) for query, rows in self.source.get(query_ids).items()}

    def batches(self) -> Iterator[pa.RecordBatch]:
        return filter(len, map(self.blocked.remove_blocked, self.source.batches()))


def open_rankings(snapshot: Snapshot, release: Draft) -> PublishedRankings:
    """As the table has them, if it is the release that the table holds. Otherwise as they were made."""
    source: FileRankings | TableRankings = FileRankings(snapshot.store, release.without_block_filtering)
    if snapshot.has_rows_of(release):
        source = FileRankings(snapshot.store, release)
    elif release.night in snapshot.files:
        with suppress(NightfuseError):
            if find_release_in_table(snapshot, release.night).name == release.name:
                source = TableRankings(snapshot, release)
    return PublishedRankings(source, snapshot.block_list.build_filter(release.fusion.document))


def find_blocked_ids(snapshot: Snapshot, night: date, blocked: BlockFilter) -> set[str]:
    """The blocked ids that a Delta scan of the night finds."""
    assert snapshot.delta
    columns = [field.name for field in snapshot.delta.schema().fields if field.name in ("doc_id", "chunk_id")]
    return {name for rows in _scan(snapshot, night, columns) for name in blocked.find_blocked_ids(rows)}


def remove_blocked(snapshot: Snapshot, night: date, blocked: BlockFilter) -> None:
    """From a night that another writer has changed, whose changes stay. It is held in memory."""
    assert snapshot.delta
    with delta.translating_errors(snapshot.store.table):
        rows = pa.table(snapshot.delta.scan(predicate=f"night = '{night}'"))
    rows = rows.cast(pa.schema(snapshot.delta.schema().to_arrow())).sort_by(_ORDER)
    kept = pa.Table.from_batches(map(blocked.remove_blocked, _rankings(rows, 1000)), rows.schema)
    try:
        only_on_this_version = CommitProperties({_BLOCKING: str(night)}, max_commit_retries=0)
        with delta.committing(snapshot.store.table):
            write_deltalake(
                snapshot.delta,
                kept,
                mode="overwrite",
                predicate=f"night = '{night}'",
                commit_properties=only_on_this_version,
            )
    except DeltaError as error:
        raise TransientError(
            f"Could not commit {night} to {snapshot.store.table}: {delta.describe_error(error)}. Try again."
        ) from None
