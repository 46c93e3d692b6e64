"""Undo a night's current release."""

import logging
from contextlib import suppress
from datetime import date

from nightfuse.errors import DamagedError, NightfuseError, Remedy
from nightfuse.internal.release import exclusions
from nightfuse.internal.store import table, table_files
from nightfuse.internal.store.history import History, HistoryEntry, ReleaseState
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns import publishing

log = logging.getLogger("nightfuse.rollback")
_OR_WITHDRAW = (" Or take the night out of the table with ", Remedy("withdraw", True), ".")


def rollback(store: Store, night: date, withdraw: bool = False) -> tuple[HistoryEntry, HistoryEntry | None]:
    """Restore the release that the current one replaced, or withdraw the night. Returns both releases."""
    snapshot = table.Snapshot(store)
    start = snapshot.history(night)
    undone, index = start.current, start.current_index
    if undone is None or index is None:
        raise NightfuseError(f"The night {night} has no current release to roll back. See `nightfuse releases`.")
    previous = None if withdraw else undone.replaced
    restored = None if previous is None else start.entries[previous]
    if restored is None and list(snapshot.files) == [night]:
        _bring_back_night_before(snapshot, night)

    def decide(snapshot: table.Snapshot) -> History | None:
        history = snapshot.history(night)
        if history.current_index != index:
            if history.entries[index].state == ReleaseState.ROLLED_BACK:
                return None
            raise NightfuseError(f"Another release of {night} was published just now. See `nightfuse releases`.")
        held = exclusions.exclusions_in(store, night, history)
        if previous is not None:
            _require_restorable(store, night, history.entries[previous])
            held = [*held, exclusions.build_exclusion(store, night, undone, history.entries[previous])]
            history = history.with_current_ended(ReleaseState.ROLLED_BACK).with_exclusions(held)
            return history.with_entry_changed(previous, state=ReleaseState.CURRENT, ended_at=None)
        # All of them, or the next run with an earlier release's dumps would bring the night back.
        for number, entry in enumerate(history.entries):
            if entry.state in (ReleaseState.CURRENT, ReleaseState.SUPERSEDED):
                held = [*held, exclusions.build_exclusion(store, night, entry, None)]
                history = history.with_entry_changed(
                    number, state=ReleaseState.ROLLED_BACK, ended_at=entry.ended_at or now()
                )
        return history.with_exclusions(held)

    publishing.change_night(store, night, decide)
    if restored:
        log.info("rolled back %s of %s, and restored %s", undone.release_id, night, restored.release_id)
    else:
        log.info("withdrew %s, whose release was %s", night, undone.release_id)
    return undone, restored


def _require_restorable(store: Store, night: date, entry: HistoryEntry) -> None:
    about = f"The previous release of {night}, {entry.release_id},"
    if entry.vacuumed:
        raise NightfuseError(f"{about} was removed by vacuum. Run the night with its settings.", *_OR_WITHDRAW)
    try:
        table_files.require_intact(store, store.manifest_file(night, entry.manifest).load())
    except DamagedError as error:
        raise DamagedError(f"{about} is not restored: ", *error.args, *_OR_WITHDRAW) from None


def _bring_back_night_before(snapshot: table.Snapshot, night: date) -> None:
    """`keep_nights` may have taken it out, and readers would be left with nothing."""
    if (before := last_expired(snapshot, night)) is None:
        return

    def decide(snapshot: table.Snapshot) -> History | None:
        history = snapshot.recorded_history(before)
        index = expired_index(history)
        return None if index is None else history.with_entry_changed(index, state=ReleaseState.CURRENT, ended_at=None)

    with suppress(DamagedError):
        if publishing.change_night(snapshot.store, before, decide):
            log.info("%s is back in the table", before)


def expired_index(history: History) -> int | None:
    """The release that `keep_nights` took out, if it is the night's last word and its files are still there."""
    ended = [
        (entry.ended_at, n)
        for n, entry in enumerate(history.entries)
        if entry.ended_at and entry.state != ReleaseState.REBUILT
    ]
    last = max(ended)[1] if ended and not history.current else None
    if last is not None and history.entries[last].state == ReleaseState.EXPIRED and not history.entries[last].vacuumed:
        return last
    return None


def last_expired(snapshot: table.Snapshot, night: date) -> date | None:
    """The newest night before this one that could be brought back. Withdrawn nights are passed over."""
    for before in reversed([other for other in snapshot.store.nights() if other < night]):
        with suppress(DamagedError):
            history = snapshot.recorded_history(before)
            if any(entry.state == ReleaseState.EXPIRED for entry in history.entries):
                return before if expired_index(history) is not None else None
    return None
