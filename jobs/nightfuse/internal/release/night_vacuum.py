"""Vacuum one night, while runs, rollbacks and readers may be using it.

`vacuum` calls this for each night. *Run records* are the JSON files that each run saves (`store.runs`), *lists* are the
stored copy of a model's hits (`store.lists`), and a *history* says which of the night's releases is current
(`store.history`).

Nothing takes a lock, so the order of the steps is what keeps this safe:

1. List the night's files, and stop if a run is in progress. Only files in this listing can be deleted.
2. Read every record, and stop if one is damaged.
3. Commit a history that marks the old releases as vacuumed, so that no rollback restores files that are about to go.
4. Delete the records of unused lists, so that a run which starts from now on cannot find those lists.
5. List the run records again. If a run has started since step 1, it may have found the lists: undo step 4 and stop.
6. Delete the other files.
"""

from dataclasses import dataclass, field
from datetime import date, datetime

from pyarrow import fs

from nightfuse.errors import TransientError
from nightfuse.internal.release import exclusions, rollback
from nightfuse.internal.release.retention import ABANDONED_AFTER, find_retained_files
from nightfuse.internal.store import commits
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.records import now
from nightfuse.internal.store.runs import Finished, run_record_file
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot

# A listing has the size and the modification time of some files, by their names in the store.
Listing = dict[str, fs.FileInfo]


@dataclass
class VacuumResult:
    """What a vacuum has removed, or after a dry run, what it would remove.

    Attributes:
        files: The deleted files, as paths relative to the store.
        bytes: The total size of those files.
        nights: The nights that were taken out of the table because of `retention.keep_nights`.
        damaged: An error message for each night that was left alone because its records could not all be read.
    """

    files: list[str] = field(default_factory=list)
    bytes: int = 0
    nights: list[date] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NightVacuum:
    """The vacuum of one night.

    Attributes:
        store: The store to delete from.
        night: The night.
        cutoff: The time `keep_days` ago. Whatever was written or was still current after it stays.
        keep_nights: How many of the newest nights stay in the table, or None for all.
        dry_run: Whether to only report what would be deleted.
        result: The result of the whole vacuum, which this night's files are added to.
    """

    store: Store
    night: date
    cutoff: datetime
    keep_nights: int | None
    dry_run: bool
    result: VacuumResult

    def exceeds_keep_nights(self, snapshot: Snapshot) -> bool:
        """Return whether the night is in the table, but is not among the newest `keep_nights` nights."""
        if not self.keep_nights:
            return False
        return self.night in list(snapshot.files_by_night)[: -self.keep_nights]

    def run(self, snapshot: Snapshot) -> bool:
        """Delete the night's unused files.

        Returns:
            Whether the night is settled, which means that no file of it will become deletable just by time passing.

        Raises:
            DamagedError: A record or a commit of the night cannot be read.
        """
        # The run records are listed first. A run saves one before it does anything else, so any run that affects the
        # later listings is either in this one, or shows up as a change when the records are listed again.
        run_records = list_run_records(self.store, self.night)
        night_files = self.store.night_files(self.night) | run_records
        if has_run_in_progress(self.store, self.night, run_records, self.cutoff):
            return False

        # The table is read after the listing, so that it includes the commits of the runs that had finished by then.
        snapshot = snapshot.refreshed()
        # If a commit or the history is lost, a published release would look abandoned.
        snapshot.require_no_lost_commit(self.night)
        snapshot.require_history(self.night)
        # This call only serves to raise for a damaged record, before anything is committed.
        find_retained_files(snapshot, self.night, snapshot.effective_history(self.night), night_files, self.cutoff)

        marked_history = self._mark_old_releases(snapshot)
        if self.exceeds_keep_nights(snapshot):
            self.result.nights.append(self.night)
        if marked_history is None or self.dry_run:
            return self._delete_unused_files(snapshot, marked_history, night_files, run_records)

        try:
            commits.change_night(self.store, self.night, self._mark_old_releases)
        except (OSError, TransientError):
            # The disk is probably full, so make room first and commit afterwards. A rollback that comes in between
            # checks the files that it restores, and refuses if they are gone.
            snapshot = snapshot.refreshed()
            self._delete_unused_files(snapshot, self._mark_old_releases(snapshot), night_files, run_records)
            commits.change_night(self.store, self.night, self._mark_old_releases)
            return False
        return self._delete_unused_files(
            snapshot.refreshed(), uncommitted_history=None, night_files=night_files, run_records=run_records
        )

    def _mark_old_releases(self, snapshot: Snapshot) -> History | None:
        """Return the night's new history, or None if it does not change.

        Releases that stopped being current before the cutoff are marked as vacuumed. If the night exceeds
        `keep_nights`, its current release expires, which takes the night out of the table.
        """
        original = snapshot.effective_history(self.night)
        fallback_index = self._find_fallback_entry(snapshot, original)
        history = original
        for index, entry in enumerate(original.entries):
            is_old = entry.ended_at is not None and entry.ended_at <= self.cutoff
            if is_old and not entry.vacuumed and index != fallback_index:
                history = history.with_entry_changed(index, vacuumed=True)
        if self.exceeds_keep_nights(snapshot):
            history = history.with_current_ended(ReleaseState.EXPIRED)
        if history is original:
            return None
        # The exclusions (bans on publishing again what was rolled back) of a history from version 0.1.0 have to be
        # worked out while its releases still exist.
        return history.with_exclusions(exclusions.read_exclusions(self.store, self.night, original))

    def _find_fallback_entry(self, snapshot: Snapshot, history: History) -> int | None:
        """Return the index of this night's release that would come back if the table's only night were withdrawn."""
        if len(snapshot.files_by_night) != 1:
            return None
        index = rollback.find_expired_entry(history)
        if (
            index is not None
            and rollback.find_night_to_bring_back(snapshot, max(snapshot.files_by_night)) == self.night
        ):
            return index
        return None

    def _delete_unused_files(
        self, snapshot: Snapshot, uncommitted_history: History | None, night_files: Listing, run_records: Listing
    ) -> bool:
        """Delete the old files that nothing needs, and return whether the night is settled.

        Args:
            snapshot: The newest version of the table.
            uncommitted_history: The history to go by instead of the committed one, in a dry run or on a full disk.
            night_files: The files that may be deleted, as they were listed at the start.
            run_records: The run records, as they were listed at the start.
        """
        history = uncommitted_history or snapshot.effective_history(self.night)
        needed, waiting = find_retained_files(snapshot, self.night, history, night_files, self.cutoff)
        retained = needed | waiting
        unused = [name for name, info in night_files.items() if name not in retained and info.mtime <= self.cutoff]

        if not self.dry_run:
            if not self._hide_lists_from_new_runs(unused, run_records):
                return False
            # This process may be killed at any point. Records go first, so that none is left naming a deleted file.
            # The oldest go first, so that a run's last record, which says that it has finished, outlasts its others.
            for name in sorted(unused, key=lambda name: (".json" not in name, night_files[name].mtime_ns)):
                self.store.delete(name)
        self.result.files.extend(unused)
        self.result.bytes += sum(night_files[name].size for name in unused)

        are_ended_releases_gone = all(entry.vacuumed for entry in history.entries if entry.ended_at)
        are_remaining_files_needed = night_files.keys() <= needed.union(unused)
        return are_ended_releases_gone and are_remaining_files_needed and not self.dry_run

    def _hide_lists_from_new_runs(self, unused: list[str], run_records: Listing) -> bool:
        """Delete the records of unused lists, and return whether it is now safe to delete the lists themselves.

        A run saves a run record, and then looks for lists to reuse. Vacuum does the opposite: it deletes the lists'
        records, and then looks for new run records. So either the run does not find the lists, or vacuum sees the run
        and puts the records back.
        """
        store = self.store
        record_names = {
            file.name for model in store.models_with_lists(self.night) for file in store.lists_files(self.night, model)
        }
        content_by_name = {name: store.read(name) for name in record_names.intersection(unused)}
        for name in content_by_name:
            store.delete(name)

        if _get_modification_times(list_run_records(store, self.night)) == _get_modification_times(run_records):
            return True
        for name, content in content_by_name.items():
            if not store.exists(name):  # The run may have compacted the dump again, and written its own record.
                store.write(name, content)
        return False


def list_run_records(store: Store, night: date) -> Listing:
    """Return the files that all the runs of a night have saved in their folders."""
    return {name: info for run_files in store.run_files(night).values() for name, info in run_files.items()}


def has_run_in_progress(store: Store, night: date, run_records: Listing, cutoff: datetime) -> bool:
    """Return whether a run of the night may still be working.

    A run is over if its `Finished` record is its newest. A later record means that it was resumed, as when a task is
    cleared in Airflow. A run that was killed never finishes, and counts as over after the silence that
    `cutoff` describes below.

    Args:
        store: The store that holds the runs.
        night: The night.
        run_records: An earlier result of `list_run_records`. A run that has finished only since then counts as in
            progress, because the caller's other listings may be from before its end.
        cutoff: The time `keep_days` ago. A killed run must have been silent since then, and for two days at least.
    """
    abandoned_before = min(cutoff, now() - ABANDONED_AFTER)
    for run_id, run_files in store.run_files(night).items():
        finished = run_records.get(run_record_file(store, night, run_id, Finished).name)
        for info in run_files.values():
            has_finished_since = finished is not None and finished.mtime_ns >= info.mtime_ns
            if info.mtime > abandoned_before and not has_finished_since:
                return True
    return False


def _get_modification_times(listing: Listing) -> dict[str, int]:
    return {name: info.mtime_ns for name, info in listing.items()}
