"""Read the Delta table at one version: its files, its nights' histories and its block list.

The module `commits` explains how a commit names a history, and makes the commits.
"""

from datetime import date, datetime
from functools import cached_property

import pyarrow as pa

from nightfuse.errors import DamagedError, NightfuseError, Remedy
from nightfuse.internal.store import delta
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.manifest import Draft, Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_list import BlockList

# The commits of the block list are filed under this name, as a night's commits are under its date.
BLOCK_LIST = "blocks"


class Snapshot:
    """The table at one version."""

    def __init__(self, store: Store) -> None:
        self.store, self.delta = store, delta.open_table(store)
        self._markers: dict[date | str, int | None] = {}

    def refreshed(self) -> "Snapshot":
        """The newest version, which is this one, at the cost of one look, if nothing was committed since."""
        if self.delta and not self.store.exists(self.store.delta_log(self.delta.version() + 1)):
            return self
        return Snapshot(self.store)

    @cached_property
    def add_actions(self) -> pa.Table:
        """What the log says of each file."""
        assert self.delta
        with delta.translating_errors(self.store.table):
            return pa.table(self.delta.get_add_actions(flatten=True))

    @cached_property
    def files(self) -> dict[date, list[str]]:
        """Each night's files, relative to the table, oldest night first."""
        nights: dict[date, list[str]] = {}
        with delta.translating_errors(self.store.table):
            for file in self.add_actions.select(["partition.night", "path"]).to_pylist() if self.delta else []:
                nights.setdefault(date.fromisoformat(str(file["partition.night"])), []).append(file["path"])
        return {night: sorted(nights[night]) for night in sorted(nights)}

    @cached_property
    def files_with_deletion_vectors(self) -> set[str]:
        """The base names of the files in which a deletion vector hides rows."""
        with delta.translating_errors(self.store.table):
            return delta.files_with_deletion_vectors(self.delta) if self.delta else set()

    @property
    def live_night(self) -> date | None:
        return max(self.files, default=None)

    def last_commit_id(self, night: date | str) -> int | None:
        if night not in self._markers:
            with delta.translating_errors(self.store.table):
                self._markers[night] = self.delta.transaction_version(transaction_app_id(night)) if self.delta else None
        return self._markers[night]

    @cached_property
    def block_list_commit_id(self) -> int:
        """Blocks hold even if the log has lost their commit."""
        landed = [marker for marker, has_landed in self.store.block_list_commits().items() if has_landed]
        return max([self.last_commit_id(BLOCK_LIST) or 0, *landed])

    @cached_property
    def block_list(self) -> BlockList:
        return (
            self.store.block_list_file(self.block_list_commit_id).load() if self.block_list_commit_id else BlockList()
        )

    def recorded_history(self, night: date) -> History:
        marker = self.last_commit_id(night)
        return History(exclusions=[]) if marker is None else self.store.history_file(night, marker).load()

    def history(self, night: date) -> History:
        # Another tool may have deleted the night's rows. A run must then publish them again.
        history = self.recorded_history(night)
        return history if night in self.files else history.with_current_ended(ReleaseState.EXPIRED)

    def find_lost_commit(self, night: date) -> int | None:
        """The marker of a commit that landed but is not in the log, as after a partial copy."""
        landed = max(
            (marker for marker, has_landed in self.store.history_commits(night).items() if has_landed), default=0
        )
        is_lost = landed > (self.last_commit_id(night) or 0) and landed > (self.refreshed().last_commit_id(night) or 0)
        return landed if is_lost else None

    def require_no_lost_commit(self, night: date) -> None:
        if self.find_lost_commit(night):
            raise DamagedError.for_file(self.store.locate(self.store.delta_log()), f"lacks the last commit of {night}")

    def has_lost_history(self, night: date) -> bool:
        store = self.store
        return (
            self.last_commit_id(night) is None
            and store.exists(store.published_flag(night))
            and not store.history_commits(night)
        )

    def require_history(self, night: date) -> None:
        if self.has_lost_history(night):
            fault = f"{night} was published, but its history and its commits are lost, and with them any rollback."
            raise DamagedError(fault, " Restore them, or run the night with ", Remedy("republish", True), ".")

    def require_newest_commits(self) -> None:
        """Raise a DamagedError if the Delta log has lost a commit of the live night or of a later night.

        A log that has lost a night's commits looks as if the night had been withdrawn, so the store's other records
        have to confirm it. Damage to earlier nights cannot change the live release, and must not hold up a block.
        """
        live_night = self.live_night or date.min
        for night in self.store.nights():
            if night < live_night:
                continue
            self.require_no_lost_commit(night)
            if night > live_night and self.has_lost_history(night):
                location = self.store.locate(self.store.delta_log())
                raise DamagedError.for_file(location, f"lacks {night}, which was published")

    def current_release(self, night: date) -> Manifest | None:
        entry = self.history(night).current
        return self.store.manifest_file(night, entry.manifest).load() if entry else None

    def published_at(self, release: Draft) -> datetime:
        """When it was first published. One that only another writer has put into the table has its time of making."""
        entries = self.history(release.night).entries
        return next((entry.published_at for entry in entries if entry.manifest == release.name), release.created_at)

    def require_published(self, night: date | None) -> date:
        """By default the live one."""
        if self.live_night is None:
            raise NightfuseError(f"Nothing is published in {self.store.root}. Publish a night with `nightfuse run`.")
        if night and night not in self.files:
            nights = f"{min(self.files)} to {self.live_night}"
            raise NightfuseError(
                f"The night {night} is not published. See `nightfuse releases` for those from {nights}."
            )
        return night or self.live_night


def transaction_app_id(subject: date | str) -> str:
    """Return the `appId` of the Delta transactions that commit a night, or the block list."""
    return f"nightfuse/{subject}"
