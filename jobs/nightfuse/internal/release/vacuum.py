"""Remove what has not been current for a while: superseded, held and abandoned files. In doubt, a file stays."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from pyarrow import fs

from nightfuse.errors import DamagedError, TransientError
from nightfuse.internal import files
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.release import exclusions, rollback
from nightfuse.internal.release.retention import ABANDONED_AFTER, READERS_NS, find_retained_files
from nightfuse.internal.store import commits, table
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.records import Record, digest, now
from nightfuse.internal.store.runs import Finished, run_record_file
from nightfuse.internal.store.store import Store

log = logging.getLogger("nightfuse.vacuum")


class Ledger(Record):
    settled: dict[date, str] = {}
    """Nights with nothing left to run out, and a digest of their files in the table. A run or commit stirs one."""


def ledger_file(store: Store) -> RecordFile[Ledger]:
    return RecordFile(store, store.vacuum_ledger(), Ledger)


@dataclass
class VacuumResult:
    files: list[str] = field(default_factory=list)
    bytes: int = 0
    nights: list[date] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    """Why nights were left as they are."""


def vacuum(store: Store, retention: Retention, dry_run: bool = False) -> VacuumResult:
    snapshot, removed = table.Snapshot(store), VacuumResult()
    known, settled = (ledger_file(store).find_intact() or Ledger()).settled, {}
    stirred, cutoff = store.nights_with_runs(), now() - timedelta(days=retention.keep_days)
    for night in store.nights():
        sweep = _Sweep(store, night, cutoff, retention.keep_nights)
        state = digest(snapshot.files.get(night))
        if known.get(night) == state and str(night) not in stirred and not sweep.is_surplus(snapshot):
            settled[night] = state
            continue
        try:
            snapshot = snapshot.refreshed()
            if sweep.run(snapshot, removed, dry_run):
                settled[night] = digest(snapshot.refreshed().files.get(night))
        except DamagedError as error:
            log.warning("%s is left as it is: %s", night, error)
            removed.damaged.append(str(error))
    if removed.files and not removed.damaged:
        _sweep_shared(snapshot.refreshed(), cutoff, removed, dry_run)
    if not dry_run:
        files.delete_empty_folders(store.root, removed.files)
        if settled != known and snapshot.delta:
            with suppress(OSError):
                ledger_file(store).save(Ledger(settled=settled))
    verb = "would remove" if dry_run else "removed"
    log.info("%s %s files, %s MB", verb, f"{len(removed.files):,}", f"{removed.bytes / 1e6:,.1f}")
    for night in removed.nights:
        log.info("%s %s out of the table", "would take" if dry_run else "took", night)
    return removed


def _sweep_shared(snapshot: table.Snapshot, cutoff: datetime, removed: VacuumResult, dry_run: bool) -> None:
    """Texts that no release names, and earlier lists of blocks. A run at work may be about to use any text."""
    store, gone = snapshot.store, set(removed.files)
    found = {name: entry for name, entry in store.text_files().items() if entry.mtime <= cutoff}
    sweeps = [_Sweep(store, date.fromisoformat(night), cutoff, None) for night in store.nights_with_runs()]
    if any(sweep.in_progress(sweep.notes()) for sweep in sweeps):
        return
    try:
        for night in store.nights() if found else []:
            for manifest in (file for file in store.manifest_files(night).values() if file.name not in gone):
                for file in manifest.load().text_files:
                    found.pop(file.name, None)
    except DamagedError:
        return
    if snapshot.block_list_commit_id < time.time_ns() - READERS_NS:
        earlier = [
            store.block_list_file(marker)
            for marker in store.block_list_commits()
            if marker < snapshot.block_list_commit_id
        ]
        found |= {one.name: files.info(store.locate(one.name)) for file in earlier for one in (file, file.backup)}
    for name, entry in found.items():
        removed.files.append(name)
        removed.bytes += entry.size or 0
        if not dry_run:
            store.delete(name)


@dataclass(frozen=True)
class _Sweep:
    store: Store
    night: date
    cutoff: datetime
    keep_nights: int | None

    def is_surplus(self, snapshot: table.Snapshot) -> bool:
        return bool(self.keep_nights) and self.night in list(snapshot.files)[: -(self.keep_nights or 0)]

    def run(self, snapshot: table.Snapshot, removed: VacuumResult, dry_run: bool) -> bool:
        """Whether the night is settled afterwards."""
        store, night = self.store, self.night
        # The notes come first, and are looked at again before anything goes: a run leaves one before it does anything.
        notes = self.notes()
        found = store.night_files(night) | notes
        if self.in_progress(notes):
            return False
        snapshot = snapshot.refreshed()
        snapshot.require_no_lost_commit(night)
        snapshot.require_history(night)
        # This raises for a damaged record, before anything is recorded.
        find_retained_files(snapshot, night, snapshot.history(night), found, self.cutoff)
        history = self._marked(snapshot)
        removed.nights += [night] * self.is_surplus(snapshot)
        if history and not dry_run:
            try:
                # Recorded before anything is deleted, so that a rollback cannot restore files that are going.
                commits.change_night(store, night, self._marked)
            except (OSError, TransientError):
                # The disk is probably full. A rollback checks its files, so make room first and record it then.
                self._delete(snapshot.refreshed(), self._marked(snapshot.refreshed()), found, notes, removed, dry_run)
                commits.change_night(store, night, self._marked)
                return False
            snapshot, history = snapshot.refreshed(), None
        return self._delete(snapshot, history, found, notes, removed, dry_run)

    def notes(self) -> dict[str, fs.FileInfo]:
        return {name: entry for notes in self.store.run_files(self.night).values() for name, entry in notes.items()}

    def in_progress(self, notes: dict[str, fs.FileInfo]) -> bool:
        since = min(self.cutoff, now() - ABANDONED_AFTER)
        for run_id, of_run in self.store.run_files(self.night).items():
            finished = notes.get(run_record_file(self.store, self.night, run_id, Finished).name)
            if any(
                note.mtime > since and not (finished and finished.mtime_ns >= note.mtime_ns) for note in of_run.values()
            ):
                return True
        return False

    def _marked(self, snapshot: table.Snapshot) -> History | None:
        """The night's history with what has run out marked, or None if nothing has."""
        history = before = snapshot.history(self.night)
        # While the table has one night, withdrawing that must be able to bring back the one before.
        spare = rollback.expired_index(before) if len(snapshot.files) == 1 else None
        if spare is not None and rollback.last_expired(snapshot, max(snapshot.files)) != self.night:
            spare = None
        for index, entry in enumerate(before.entries):
            if entry.ended_at and entry.ended_at <= self.cutoff and not entry.vacuumed and index != spare:
                history = history.with_entry_changed(index, vacuumed=True)
        if self.is_surplus(snapshot):
            history = history.with_current_ended(ReleaseState.EXPIRED)
        return (
            None
            if history is before
            else history.with_exclusions(exclusions.exclusions_in(self.store, self.night, before))
        )

    def _delete(
        self,
        snapshot: table.Snapshot,
        history: History | None,
        found: dict[str, fs.FileInfo],
        notes: dict[str, fs.FileInfo],
        removed: VacuumResult,
        dry_run: bool,
    ) -> bool:
        store, history = self.store, history or snapshot.history(self.night)
        needed, waiting = find_retained_files(snapshot, self.night, history, found, self.cutoff)
        staying = needed | waiting
        doomed = [name for name, entry in found.items() if name not in staying and entry.mtime <= self.cutoff]
        if not dry_run:
            # A run finds lists by their record. Once that is gone, a run that has not shown itself cannot find them.
            records = {
                file.name
                for model in store.models_with_lists(self.night)
                for file in store.lists_files(self.night, model)
            }
            taken = {name: store.read(name) for name in records.intersection(doomed)}
            for name in taken:
                store.delete(name)
            if _times(self.notes()) != _times(notes):
                for name in (name for name in taken if not store.exists(name)):
                    store.write(name, taken[name])
                return False
            # Records go before the files that they name, and a run's last note last.
            for name in sorted(doomed, key=lambda name: (".json" not in name, found[name].mtime_ns)):
                store.delete(name)
        removed.files += doomed
        removed.bytes += sum(found[name].size for name in doomed)
        is_all_marked = all(entry.vacuumed or not entry.ended_at for entry in history.entries)
        return is_all_marked and not dry_run and found.keys() <= needed.union(doomed)


def _times(notes: dict[str, fs.FileInfo]) -> dict[str, int]:
    return {name: entry.mtime_ns for name, entry in notes.items()}
