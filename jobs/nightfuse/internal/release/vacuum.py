"""Delete the files of superseded, held and abandoned releases once they are `keep_days` old. In doubt, a file stays.

A release is one version of a night's rankings, and a *held* one has failed the audit. Delta's own VACUUM cannot do this
job, because it would remove the files that a rollback needs. This module goes through the nights, leaving each to
`night_vacuum`, and then deletes the files that nights share. A pack of texts that is only partly in use is replaced by
a smaller one (`repacking`).

Listing every night of a large store each day would be slow. So a ledger remembers the settled nights, which have
nothing left that could expire, and those are skipped until they change.
"""

import logging
import time
from contextlib import nullcontext, suppress
from datetime import date, datetime, timedelta

from nightfuse.errors import DamagedError, TransientError
from nightfuse.internal import files
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.release.night_vacuum import (
    Listing,
    NightVacuum,
    VacuumResult,
    has_run_in_progress,
    list_run_records,
)
from nightfuse.internal.release.release_records import load_all_release_records
from nightfuse.internal.release.repacking import Repacking
from nightfuse.internal.release.retention import READER_GRACE_NS
from nightfuse.internal.store import miss_files
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.records import Record, digest, now
from nightfuse.internal.store.rewrite_lock import holding_rewrite_lock, is_rewrite_in_progress
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.vacuum")


class Ledger(Record):
    """The nights that vacuum need not look at again. Losing this record only makes the next vacuum slower.

    Attributes:
        settled: For each settled night, a digest of its files in the table. The entry no longer counts once those files
            change, or the night has a new run.
    """

    settled: dict[date, str] = {}


def ledger_file(store: Store) -> RecordFile[Ledger]:
    """Return the file of the store's ledger, which may not exist."""
    return RecordFile(store, store.vacuum_ledger(), Ledger)


def vacuum(store: Store, retention: Retention, dry_run: bool = False) -> VacuumResult:
    """Delete the files that are no longer needed, and take the nights beyond `keep_nights` out of the table.

    A night is skipped if it has a run in progress, or if any of its records is damaged.

    Args:
        store: The store to vacuum.
        retention: How long unused files stay, and how many nights the table holds.
        dry_run: Whether to only report what would be deleted.

    Returns:
        What was deleted, and the damage that made it skip any night.

    Raises:
        DamagedError: The Delta log cannot be read, so there is no telling which files are in use.
    """
    snapshot = Snapshot(store)
    previously_settled = (ledger_file(store).find_intact() or Ledger()).settled
    nights_with_runs = store.nights_with_runs()
    cutoff = now() - timedelta(days=retention.keep_days)
    result = VacuumResult()

    settled = {}
    for night in store.nights():
        night_vacuum = NightVacuum(store, night, cutoff, retention.keep_nights, dry_run=dry_run, result=result)
        files_digest = digest(snapshot.files_by_night.get(night))
        is_unchanged = previously_settled.get(night) == files_digest and str(night) not in nights_with_runs
        if is_unchanged and not night_vacuum.exceeds_keep_nights(snapshot):
            settled[night] = files_digest
            continue
        try:
            snapshot = snapshot.refreshed()
            is_settled = night_vacuum.run(snapshot)
            if is_settled:
                settled[night] = digest(snapshot.refreshed().files_by_night.get(night))
        except DamagedError as error:
            log.warning("%s is left as it is: %s", night, error)
            result.damaged.append(str(error))

    # Finding unused texts reads every manifest, which is worthwhile only if something was deleted. A damaged night may
    # use any of the texts.
    if result.files and not result.damaged:
        _delete_shared_files(snapshot.refreshed(), cutoff, dry_run, result)
    _delete_files(store, miss_files.list_expired(store), dry_run, result)
    if not dry_run:
        files.delete_empty_folders(store.root, result.files)
        if settled != previously_settled and snapshot.delta:
            with suppress(OSError):  # Vacuum has to work on a full disk, and can do without the ledger.
                ledger_file(store).save(Ledger(settled=settled))
    _log_result(result, dry_run)
    return result


def _delete_shared_files(snapshot: Snapshot, cutoff: datetime, dry_run: bool, result: VacuumResult) -> None:
    """Delete unused stored texts and old versions of the takedowns' block list, and add them to the result."""
    store = snapshot.store
    # The texts are listed before the runs are looked at, so that none written by a later run can be among them.
    texts = store.text_files()
    deleted_files = set(result.files)
    if _may_texts_be_in_use(store, cutoff):
        return
    try:
        unused_texts = texts.keys() - _find_used_texts(store, deleted_files) if texts else set()
        replaced_texts: set[str] = set()
        # A pack can have gained an unused text only if some index has fallen out of use.
        if any(name.endswith(".index") for name in unused_texts):
            replaced_texts = _repack_texts(store, cutoff, deleted_files, dry_run)
        if replaced_texts and not dry_run:
            if _may_texts_be_in_use(store, cutoff):
                return
            unused_texts = texts.keys() - _find_used_texts(store, deleted_files)
            replaced_texts &= unused_texts
    except (DamagedError, TransientError, OSError) as error:
        # A damaged manifest may name any of the texts. And the unused indexes make the next vacuum try to repack again.
        log.warning("The stored texts are left as they are: %s", error)
        return

    expired_texts = {name for name in unused_texts if texts[name].mtime <= cutoff}
    unused = {name: info for name, info in texts.items() if name in expired_texts or name in replaced_texts}
    unused |= _list_earlier_block_lists(snapshot)
    _delete_files(store, unused, dry_run, result)


def _delete_files(store: Store, unused: Listing, dry_run: bool, result: VacuumResult) -> None:
    for name, info in unused.items():
        result.files.append(name)
        result.bytes += info.size or 0  # A block list whose backup was never written has no size for it.
        if not dry_run:
            store.delete(name)


def _may_texts_be_in_use(store: Store, cutoff: datetime) -> bool:
    """Return whether a run of any night, or an erasure, may be about to use texts that no manifest names yet."""
    nights = map(date.fromisoformat, store.nights_with_runs())
    if any(has_run_in_progress(store, night, list_run_records(store, night), cutoff) for night in nights):
        return True
    return is_rewrite_in_progress(store)


def _repack_texts(store: Store, cutoff: datetime, deleted_files: set[str], dry_run: bool) -> set[str]:
    """Copy the used texts out of the packs that also hold unused ones, and return the files that this replaces."""
    with nullcontext() if dry_run else holding_rewrite_lock(store, wait_seconds=0):
        # A record that only waits to be deleted is left alone, because writing it would make it young again.
        records = [
            record
            for record in load_all_release_records(Snapshot(store))
            if (record.is_needed or record.release.created_at > cutoff) and record.file.name not in deleted_files
        ]
        repacking = Repacking(store, records)
        if repacking.outdated_files and not dry_run:
            repacking.apply()
    return repacking.outdated_files


def _find_used_texts(store: Store, deleted_files: set[str]) -> set[str]:
    """Return the files of texts that any manifest names, except for the manifests that a dry run would have deleted."""
    used_texts: set[str] = set()
    for night in store.nights():
        for manifest_file in store.manifest_files(night).values():
            if manifest_file.name not in deleted_files:
                used_texts.update(file.name for file in manifest_file.load().text_files)
    return used_texts


def _list_earlier_block_lists(snapshot: Snapshot) -> Listing:
    """Return the files of the block lists before the present one, unless a reader may be about to open one."""
    store = snapshot.store
    if snapshot.block_list_commit_id >= time.time_ns() - READER_GRACE_NS:
        return {}
    listing = {}
    for commit_id in store.block_list_commits():
        if commit_id < snapshot.block_list_commit_id:
            file = store.block_list_file(commit_id)
            for name in (file.name, file.backup.name):
                listing[name] = files.info(store.locate(name))
    return listing


def _log_result(result: VacuumResult, dry_run: bool) -> None:
    verb = "would remove" if dry_run else "removed"
    file_count = "1 file" if len(result.files) == 1 else f"{len(result.files):,} files"
    log.info("%s %s, %s MB", verb, file_count, f"{result.bytes / 1e6:,.1f}")
    for night in result.nights:
        log.info("%s %s out of the table", "would take" if dry_run else "took", night)
