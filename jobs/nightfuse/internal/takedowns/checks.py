"""Look for blocked documents in the rows that the table holds. Nothing here changes any row.

A document is *blocked* if the block list (`block_list`) orders it out of every ranking, as for a takedown request.
`verify`, `status` and the rewriting of rows all use these checks. A *snapshot* is the Delta table at one version
(`store.table`).
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date

import pyarrow as pa

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.arrays import concat_batches
from nightfuse.internal.release import catalog
from nightfuse.internal.store import commits, other_writers, table_files
from nightfuse.internal.store.manifest import DataFile, Draft, Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_filter import ID_COLUMNS, BlockFilter
from nightfuse.internal.takedowns.block_list import BlockList


def describe_block_problem(snapshot: Snapshot, night: date, release: Manifest | None) -> str | None:
    """Check a night's rows against the block list, for `verify`. This reads the rows, and trusts no record of them.

    Args:
        snapshot: The version of the table to check.
        night: The night to check.
        release: The night's current release, or None if it has none or its manifest is damaged.

    Returns:
        A sentence if the rows hold a blocked document or may be missing an unblocked one, and otherwise None.
    """
    if night not in snapshot.files_by_night:
        return None
    in_table = NightInTable(snapshot, night)
    blocked = snapshot.block_list.filter_for(release)
    blocked_ids: set[str] = set()
    is_missing_unblocked = False
    with suppress(DamagedError):  # `verify` reports a damaged file separately.
        if blocked and release and in_table.holds(release):
            ids_by_file = [find_blocked_in_file(snapshot.store, release, file, blocked) for file in release.files]
            blocked_ids = blocked_ids.union(*ids_by_file)
        elif blocked:
            blocked_ids = find_blocked_in_table(in_table, blocked)
        if release and in_table.holds(release):
            is_missing_unblocked = _can_restore_unblocked_hits(snapshot, release)
    if blocked_ids:
        return f"The rows of {night} hold {min(blocked_ids)!r}, which is blocked."
    if is_missing_unblocked:
        return f"The rows of {night} may be missing a document that was unblocked."
    return None


def find_nights_with_restored_blocks(snapshot: Snapshot, nights: list[date] | None = None) -> list[date]:
    """Return the nights into which another writer has put a blocked document, for `status` and the web pages.

    To stay quick, this reads only the nights that another writer may have touched.

    Args:
        snapshot: The version of the table to check.
        nights: The nights to check. The default is every night in the table.
    """
    if snapshot.is_checked or not snapshot.block_list.active:
        return []
    # After a RESTORE, a night can match its release and still be as it was before a block.
    was_restored = other_writers.was_table_restored(snapshot)
    if nights is None:
        nights = list(snapshot.files_by_night)
    affected_nights = []
    for night in nights:
        if night not in snapshot.files_by_night:
            continue
        release = catalog.find_intact_current(snapshot, night)
        in_table = NightInTable(snapshot, night)
        is_in_doubt = was_restored or not in_table.holds(release)
        if is_in_doubt and find_blocked_in_table(in_table, snapshot.block_list.filter_for(release)):
            affected_nights.append(night)
    return affected_nights


def record_if_free_of_restored_blocks(snapshot: Snapshot) -> None:
    """Spare `status` from reading the nights again, if other writers have put no blocked document into them."""
    with suppress(NightfuseError, OSError):  # Without the record, `status` is only slower.
        if not snapshot.is_checked and not find_nights_with_restored_blocks(snapshot):
            commits.mark_checked(snapshot)


def find_buckets_to_restore(store: Store, release: Manifest, block_list: BlockList) -> set[int]:
    """Return the buckets from which a block has removed a document after the fusion that is no longer blocked."""
    lifted = block_list.lifted_since(release.filter_block_commit_id, release.fusion.document)
    if not lifted:
        return set()
    blocked = block_list.filter_for(release)
    buckets = set()
    for bucket, fused_file in enumerate(release.without_block_filtering.files):
        was_filtered = fused_file != release.files[bucket]
        if was_filtered and blocked.keep_allowed(find_blocked_in_file(store, release, fused_file, lifted)):
            buckets.add(bucket)
    return buckets


def find_blocked_in_file(store: Store, release: Draft, file: DataFile, blocked: BlockFilter) -> set[str]:
    """Return the blocked ids in one of a release's Parquet files."""
    with table_files.open_file(store, file) as read_columns:
        return find_blocked_in_columns(read_columns, release, blocked)


def find_blocked_in_columns(
    read_columns: Callable[[list[str]], Iterator[pa.RecordBatch]], release: Draft, blocked: BlockFilter
) -> set[str]:
    """Return the blocked ids in a file that `table_files.open_file` has opened."""
    batches = list(read_columns(list({"doc_id", release.fusion.passage_column})))
    return blocked.find_blocked_ids(concat_batches(batches)) if batches else set()


def find_blocked_in_table(in_table: NightInTable, blocked: BlockFilter) -> set[str]:
    """Return the blocked ids that a Delta scan of a night finds, whoever wrote its files."""
    blocked_ids: set[str] = set()
    for rows in _scan_ids(in_table):
        blocked_ids |= blocked.find_blocked_ids(rows)
    return blocked_ids


def read_served_ids(snapshot: Snapshot) -> Iterator[str]:
    """Yield each id that a Delta scan of all nights finds, once."""
    distinct_ids = pa.array([], pa.string())
    for night in snapshot.files_by_night:
        batches = _scan_ids(NightInTable(snapshot, night))
        night_ids = [ids.drop_null().unique() for rows in batches for ids in rows.columns]
        distinct_ids = pa.chunked_array([distinct_ids, *night_ids]).unique()
    for doc_id in distinct_ids:
        yield doc_id.as_py()


def find_removed_ids(snapshot: Snapshot, blocked: BlockFilter) -> set[str]:
    """Return the ids that these blocks have taken out of any night since it was fused."""
    removed_ids: set[str] = set()
    for night in snapshot.files_by_night:
        release = snapshot.current_release(night)
        if release:
            for file in set(release.without_block_filtering.files) - set(release.files):
                removed_ids |= find_blocked_in_file(snapshot.store, release, file, blocked)
    return removed_ids


def _scan_ids(in_table: NightInTable) -> Iterator[pa.RecordBatch]:
    table = in_table.snapshot.delta
    assert table
    return in_table.scan([field.name for field in table.schema().fields if field.name in ID_COLUMNS])


def _can_restore_unblocked_hits(snapshot: Snapshot, release: Manifest) -> bool:
    """Return whether writing a release's rows again could bring back a document that was unblocked.

    A document that was removed after the fusion is still in the release's unfiltered files. One that was blocked
    before the fusion needs a new fusion, and for a reranked release that is left to a run.
    """
    if snapshot.block_list.lifted_since_fusion(release) and not release.rerank:
        return True
    return bool(find_buckets_to_restore(snapshot.store, release, snapshot.block_list))
