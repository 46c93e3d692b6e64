"""Undo a night's current release, by restoring the previous one or by withdrawing the night from the table.

This implements `nightfuse rollback`. A release is one version of a night's rankings, and the night's history
(`store.history`) says which one the Delta table holds. The previous release's files stay in the store until vacuum
removes them, so a rollback is a single commit and needs no Spark. That commit also records exclusions, which keep later
runs from publishing the undone release again.
"""

import logging
from contextlib import suppress
from datetime import date

from nightfuse.errors import DamagedError, NightfuseError, Remedy
from nightfuse.internal.release import exclusions
from nightfuse.internal.store import table_files
from nightfuse.internal.store.history import History, HistoryEntry, ReleaseState
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import publishing

log = logging.getLogger("nightfuse.rollback")
_ADVICE_TO_WITHDRAW = (" Or take the night out of the table with ", Remedy("withdraw", True), ".")


def rollback(store: Store, night: date, withdraw: bool = False) -> tuple[HistoryEntry, HistoryEntry | None]:
    """Restore the release that a night's current release replaced. If it replaced none, withdraw the night.

    Args:
        store: The store whose table is changed.
        night: The night to roll back.
        withdraw: Whether to take the night out of the table even if it has a previous release.

    Returns:
        The release that was undone, and the one that was restored, which is None after a withdrawal.

    Raises:
        NightfuseError: The night has no current release, another one was published meanwhile, or vacuum has removed the
            previous one.
        DamagedError: The previous release's files are damaged.
    """
    first_snapshot = Snapshot(store)
    first_history = first_snapshot.effective_history(night)
    undone_index = first_history.current_index
    if undone_index is None:
        raise NightfuseError(f"The night {night} has no current release to roll back. See `nightfuse releases`.")
    undone = first_history.entries[undone_index]
    restored_index = None if withdraw else undone.replaced
    restored = None if restored_index is None else first_history.entries[restored_index]

    # This comes before the withdrawal, so that readers never find the table empty.
    if restored is None and list(first_snapshot.files_by_night) == [night]:
        _bring_back_earlier_night(first_snapshot, night)

    def decide(snapshot: Snapshot) -> History | None:
        history = snapshot.effective_history(night)
        # If another writer has committed meanwhile, going on would undo a release that the user has not seen.
        if history.current_index != undone_index:
            if history.entries[undone_index].state == ReleaseState.ROLLED_BACK:
                return None  # A concurrent rollback has done the job.
            raise NightfuseError(f"Another release of {night} was published just now. See `nightfuse releases`.")
        if restored_index is None:
            return _withdraw_all_entries(store, night, history)
        return _restore_entry(store, night, history, undone, restored_index)

    publishing.change_night(store, night, decide)
    if restored:
        log.info("rolled back %s of %s, and restored %s", undone.release_id, night, restored.release_id)
    else:
        log.info("withdrew %s, whose release was %s", night, undone.release_id)
    return undone, restored


def find_night_to_bring_back(snapshot: Snapshot, night: date) -> date | None:
    """Return the earlier night that would return to the table if withdrawing this one left the table empty.

    That is the newest night that `keep_nights` has taken out, provided that its release can still be restored. Nights
    that were only withdrawn, and damaged nights, are skipped.
    """
    earlier_nights = [other for other in snapshot.store.nights() if other < night]
    for earlier_night in reversed(earlier_nights):
        with suppress(DamagedError):
            history = snapshot.recorded_history(earlier_night)
            if any(entry.state == ReleaseState.EXPIRED for entry in history.entries):
                return None if find_expired_entry(history) is None else earlier_night
    return None


def find_expired_entry(history: History) -> int | None:
    """Return the index of the release that `keep_nights` took out of the table, if it can be brought back.

    It cannot be if another release of the night has been current since, or if vacuum has removed its files.
    """
    endings = [
        (entry.ended_at, index)
        for index, entry in enumerate(history.entries)
        if entry.ended_at and entry.state != ReleaseState.REBUILT
    ]
    if history.current or not endings:
        return None
    _, index = max(endings)
    entry = history.entries[index]
    return index if entry.state == ReleaseState.EXPIRED and not entry.vacuumed else None


def _restore_entry(store: Store, night: date, history: History, undone: HistoryEntry, restored_index: int) -> History:
    """Return the history in which the current release is rolled back and excluded, and an earlier one is current."""
    restored = history.entries[restored_index]
    earlier_exclusions = exclusions.read_exclusions(store, night, history)
    _require_restorable(store, night, restored)
    new_exclusion = exclusions.build_exclusion(store, night, undone, restored)
    history = history.with_current_ended(ReleaseState.ROLLED_BACK).with_exclusions([*earlier_exclusions, new_exclusion])
    return history.with_entry_changed(restored_index, state=ReleaseState.CURRENT, ended_at=None)


def _withdraw_all_entries(store: Store, night: date, history: History) -> History:
    """Return the history of a withdrawn night, in which every release is rolled back and excluded.

    This covers the superseded releases too, or else a run with the dumps of one of them would bring the night back.
    """
    all_exclusions = list(exclusions.read_exclusions(store, night, history))
    for index, entry in enumerate(history.entries):
        if entry.state in (ReleaseState.CURRENT, ReleaseState.SUPERSEDED):
            all_exclusions.append(exclusions.build_exclusion(store, night, entry, restored=None))
            ended_at = entry.ended_at or now()
            history = history.with_entry_changed(index, state=ReleaseState.ROLLED_BACK, ended_at=ended_at)
    return history.with_exclusions(all_exclusions)


def _require_restorable(store: Store, night: date, entry: HistoryEntry) -> None:
    subject = f"The previous release of {night}, {entry.release_id},"
    if entry.vacuumed:
        raise NightfuseError(f"{subject} was removed by vacuum. Run the night with its settings.", *_ADVICE_TO_WITHDRAW)
    try:
        table_files.require_intact(store, store.manifest_file(night, entry.manifest_name).load())
    except DamagedError as error:
        raise DamagedError(f"{subject} is not restored: ", *error.args, *_ADVICE_TO_WITHDRAW) from None


def _bring_back_earlier_night(snapshot: Snapshot, night: date) -> None:
    """Put the night that `keep_nights` last took out back into the table, if there is one."""
    earlier_night = find_night_to_bring_back(snapshot, night)
    if earlier_night is None:
        return

    def decide(snapshot: Snapshot) -> History | None:
        history = snapshot.recorded_history(earlier_night)
        index = find_expired_entry(history)
        if index is None:
            return None
        return history.with_entry_changed(index, state=ReleaseState.CURRENT, ended_at=None)

    with suppress(DamagedError):  # Damage to the earlier night must not keep a bad night in the table.
        if publishing.change_night(snapshot.store, earlier_night, decide):
            log.info("%s is back in the table", earlier_night)
