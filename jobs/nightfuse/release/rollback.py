"""Undo a night's current release."""

from datetime import date

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.store import table
from nightfuse.store.history import Entry, History, ReleaseState
from nightfuse.store.store import Store


def rollback(store: Store, night: date, withdraw: bool = False) -> tuple[Entry, Entry | None]:
    """Restore the release that the current one replaced, or withdraw the night. Returns both releases."""
    start = table.Snapshot(store).history(night)
    undone, index = start.current, start.current_index
    if undone is None:
        raise NightfuseError(f"The night {night} has no current release to roll back. See `nightfuse releases`.")
    previous = None if withdraw else undone.replaced

    def decide(snapshot: table.Snapshot) -> History | None:
        history = snapshot.history(night)
        if history.current_index != index:
            if history.entries[index or 0].state == ReleaseState.ROLLED_BACK:
                return None
            raise NightfuseError(f"Another release of {night} was published just now. See `nightfuse releases`.")
        history = history.ended(ReleaseState.ROLLED_BACK)
        if previous is None:
            # Or the next run with an earlier release's settings would bring the night back.
            for earlier, entry in enumerate(history.entries):
                history = (
                    history.changed(earlier, state=ReleaseState.ROLLED_BACK)
                    if entry.state == ReleaseState.SUPERSEDED
                    else history
                )
            return history
        if history.entries[previous].vacuumed:
            raise NightfuseError(
                f"The previous release of {night}, {history.entries[previous].release_id}, was removed by vacuum. "
                "Run the night with its settings, or take the night out of the table with ",
                Remedy("withdraw", True),
                ".",
            )
        return history.changed(previous, state=ReleaseState.CURRENT, ended_at=None)

    table.change(store, night, decide)
    return undone, None if previous is None else start.entries[previous]
