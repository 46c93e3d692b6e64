"""Read the Delta table at one version: its files, its nights' histories and its block list.

For each night, the Delta log holds the *commit id* of the night's last commit, and that id names the night's *history*
file, which says what release (version of its rankings) is current. The *block list*, which names the documents that are
taken down, is found in the same way. The module `commits` makes those commits, and explains them.

A log that has lost its newest commits, as after a partial copy, looks like a valid older table. So every commit also
leaves proof outside the log, a backup of its history file, which `Snapshot.find_lost_commit` and the methods after it
compare with the log.
"""

from collections import Counter
from datetime import date, datetime
from functools import cached_property

import pyarrow as pa
from deltalake import DeltaTable

from nightfuse.errors import DamagedError, NightfuseError, Remedy
from nightfuse.internal.store import delta, transactions
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.manifest import Draft, Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_list import BlockList

# The commits of the block list are filed under this name, as a night's commits are under its date.
BLOCK_LIST = "blocks"
# The log records a version of the table under this name. See `Snapshot.is_checked`.
CHECKED_VERSION = "checked"


class Snapshot:
    """A store's table at the version that was the newest when this object was created.

    Any access can raise a `DamagedError` for a damaged log or record, or a `TransientError` for an outage.

    Args:
        store: The store that has the table.
        open_table: The table, if it is open already.

    Attributes:
        store: The store that has the table.
        delta: The open Delta table, or None if it has not been created yet.

    Example:
        >>> snapshot = Snapshot(Store("empty-store"))
        >>> snapshot.files_by_night
        {}
        >>> snapshot.current_release(date(2026, 12, 30)) is None
        True
    """

    def __init__(self, store: Store, open_table: DeltaTable | None = None) -> None:
        self.store = store
        self.delta = open_table or delta.open_table(store)
        self._version = self.delta.version() if self.delta else None
        self._last_commit_ids: dict[date | str, int | None] = {}
        self._histories: dict[date, History] = {}
        self._manifests: dict[tuple[date, str], Manifest] = {}

    def refreshed(self) -> "Snapshot":
        """Return a snapshot of the newest version. If that is still this one, finding out costs only one request."""
        if self.delta and self.delta.version() != self._version:
            # A commit on top of this snapshot has moved the open table forward, so it need not be opened again.
            return Snapshot(self.store, self.delta).refreshed()
        if self.delta and not self.store.has_file(self.store.delta_log(self.delta.version() + 1)):
            return self
        return Snapshot(self.store)

    @cached_property
    def add_actions(self) -> pa.Table:
        """The Delta log's entry for each file in the table, with its path, size and night. The table must exist."""
        assert self.delta
        with delta.translating_errors(self.store.table):
            return pa.table(self.delta.get_add_actions(flatten=True))

    @cached_property
    def files_by_night(self) -> dict[date, list[str]]:
        """The sorted paths of each published night's files, relative to the table, with the oldest night first."""
        if not self.delta:
            return {}
        paths_by_night: dict[date, list[str]] = {}
        with delta.translating_errors(self.store.table):
            for action in self.add_actions.select(["partition.night", "path"]).to_pylist():
                night = date.fromisoformat(str(action["partition.night"]))
                paths_by_night.setdefault(night, []).append(action["path"])
        return {night: sorted(paths_by_night[night]) for night in sorted(paths_by_night)}

    @cached_property
    def bytes_by_night(self) -> Counter[date]:
        """The total size of each published night's files. The table must exist."""
        sizes: Counter[date] = Counter()
        for action in self.add_actions.select(["partition.night", "size_bytes"]).to_pylist():
            sizes[date.fromisoformat(str(action["partition.night"]))] += action["size_bytes"]
        return sizes

    @cached_property
    def files_with_deletion_vectors(self) -> set[str]:
        """The base names of the files in which a deletion vector hides rows."""
        with delta.translating_errors(self.store.table):
            return delta.files_with_deletion_vectors(self.delta) if self.delta else set()

    @property
    def live_night(self) -> date | None:
        """The newest night in the table, or None if the table is empty."""
        return max(self.files_by_night, default=None)

    def require_published(self, night: date | None) -> date:
        """Return this night, or the live night if it is None. Raise a NightfuseError if it is not in the table."""
        if self.live_night is None:
            raise NightfuseError(f"Nothing is published in {self.store.root}. Publish a night with `nightfuse run`.")
        if night and night not in self.files_by_night:
            raise NightfuseError(
                f"The night {night} is not published. The table has nights from {min(self.files_by_night)} to "
                f"{self.live_night}, which `nightfuse releases` lists."
            )
        return night or self.live_night

    def last_commit_id(self, subject: date | str) -> int | None:
        """Return the id of the log's last commit of a night, or of `BLOCK_LIST`. It is None if the log has none."""
        if not self.delta:
            return None
        if self._transaction_versions is not None:
            return self._transaction_versions.get(transaction_app_id(subject))
        if subject not in self._last_commit_ids:
            with delta.translating_errors(self.store.table):
                self._last_commit_ids[subject] = self.delta.transaction_version(transaction_app_id(subject))
        return self._last_commit_ids[subject]

    @property
    def is_checked(self) -> bool:
        """Whether no other writer has committed since the table was created, or last searched for blocked documents.

        Each of nightfuse's commits on top of such a version records its own version. Another writer's commit does not,
        and so ends the series until `commits.mark_checked` starts a new one.
        """
        return self.delta is None or (self.last_commit_id(CHECKED_VERSION) or 0) == self.delta.version()

    def load_log(self) -> None:
        """Read what is common to all nights now, so that threads that share this snapshot do not each read it."""
        _ = self.files_by_night, self.files_with_deletion_vectors, self.block_list

    def load_manifest(self, night: date, name: str) -> Manifest:
        """Return the manifest that has this `Manifest.name`. A snapshot reads each manifest only once."""
        if (night, name) not in self._manifests:
            self._manifests[night, name] = self.store.manifest_file(night, name).load()
        return self._manifests[night, name]

    @cached_property
    def block_list_commit_id(self) -> int:
        """The commit id of the block list that is in force, or 0 if nothing was ever blocked.

        A commit that is proved to have landed counts even if the log has lost it, so that damage cannot lift a block.
        """
        proved_id = _find_last_proved_commit(self.store.block_list_commits())
        return max(self.last_commit_id(BLOCK_LIST) or 0, proved_id)

    @cached_property
    def block_list(self) -> BlockList:
        """The block list that is in force."""
        if not self.block_list_commit_id:
            return BlockList()
        return self.store.load_block_list(self.block_list_commit_id)

    def recorded_history(self, night: date) -> History:
        """Return a night's history exactly as it was committed. It is empty if the night was never published."""
        commit_id = self.last_commit_id(night)
        if commit_id is None:
            # An exclusion is a rollback's ban on publishing the same release or dump again.
            return History(exclusions=[])
        if night not in self._histories:
            self._histories[night] = self.store.history_file(night, commit_id).load()
        return self._histories[night]

    def effective_history(self, night: date) -> History:
        """Return a night's history, in which no release is current if the table has no files for the night.

        This differs from `recorded_history` if another writer has deleted the night. A run then publishes it again.
        """
        history = self.recorded_history(night)
        return history if night in self.files_by_night else history.with_current_ended(ReleaseState.EXPIRED)

    def current_release(self, night: date) -> Manifest | None:
        """Return the manifest of a night's current release, or None if the night has none."""
        entry = self.effective_history(night).current
        return self.load_manifest(night, entry.manifest_name) if entry else None

    def published_at(self, release: Draft) -> datetime:
        """Return when a release was first published, or when it was made if only another writer put it in the table."""
        for entry in self.effective_history(release.night).entries:
            if entry.manifest_name == release.name:
                return entry.published_at
        return release.created_at

    def find_lost_commit(self, night: date) -> int | None:
        """Return the id of a night's last commit if it is proved to have landed, but is not in the log."""
        proved_id = _find_last_proved_commit(self.store.history_commits(night))
        if proved_id <= (self.last_commit_id(night) or 0):
            return None
        # The commit is not lost if it merely landed after this snapshot was taken.
        if proved_id <= (self.refreshed().last_commit_id(night) or 0):
            return None
        return proved_id

    def require_no_lost_commit(self, night: date) -> None:
        """Raise a DamagedError if the Delta log has lost the last commit of a night."""
        if self.find_lost_commit(night):
            raise self._build_log_error(f"is missing the last commit of {night}")

    def has_lost_history(self, night: date) -> bool:
        """Return whether a night was once published, although neither a commit nor a history file of it is left."""
        return (
            self.last_commit_id(night) is None
            and self.store.has_file(self.store.published_flag(night))
            and not self.store.history_commits(night)
        )

    def require_history(self, night: date) -> None:
        """Raise a DamagedError if a night's history is lost, since a run could then undo a rollback unawares."""
        if self.has_lost_history(night):
            raise DamagedError(
                f"{night} was published, but its history and its commits are lost, and with them any rollback.",
                " Restore them, or run the night with ",
                Remedy("republish", True),
                ".",
            )

    def require_newest_commits(self) -> None:
        """Raise a DamagedError if the Delta log has lost a commit of the live night or of a later night.

        A log that has lost a night's commits looks as if the night had been withdrawn, so the store's other records
        have to confirm it. Damage to earlier nights cannot change the live release, and must not delay a takedown.
        """
        live_night = self.live_night or date.min
        for night in self.store.nights():
            if night < live_night:
                continue
            self.require_no_lost_commit(night)
            if night > live_night and self.has_lost_history(night):
                raise self._build_log_error(f"is missing the night {night}, which was published")

    @cached_property
    def _transaction_versions(self) -> dict[str, int] | None:
        assert self.delta
        with delta.translating_errors(self.store.table):
            return transactions.read_transaction_versions(self.store, self.delta)

    def _build_log_error(self, problem: str) -> DamagedError:
        return DamagedError.for_file(self.store.locate(self.store.delta_log()), problem)


def transaction_app_id(subject: date | str) -> str:
    """Return the `appId` of the Delta transactions that commit a night, or the block list."""
    return f"nightfuse/{subject}"


def _find_last_proved_commit(commits: dict[int, bool]) -> int:
    """Return the highest id that is proved to have landed in a result of `Store.history_commits`, or 0 if none is."""
    return max((commit_id for commit_id, has_landed in commits.items() if has_landed), default=0)
