"""The Delta table. A commit swaps a night's files and moves its history in one step.

A night's history is an immutable file. Each commit names the new one in a Delta transaction marker, which, unlike
commit metadata, outlives the log's clean-up. So the rows and the history cannot disagree, whenever a writer dies.
A copy of the history follows the commit, and is the proof of it should the log ever lose it.
"""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime
from errno import EDQUOT, ENOSPC
from functools import cached_property

import pyarrow as pa
from deltalake import CommitProperties, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from nightfuse.errors import DamagedError, NightfuseError, Remedy, TransientError
from nightfuse.internal import files
from nightfuse.internal.store import delta, table_files
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.manifest import DataFile, Draft, Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_list import BlockEntry, BlockList

_ATTEMPTS, _BLOCKS = 12, "blocks"
# With `delta.setTransactionRetentionDuration`, engines drop a marker whose time of update is old or absent. So ours
# carry the first day of the year 3000, in milliseconds.
_NEVER_EXPIRES = 32_503_680_000_000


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
    def _masked(self) -> set[str]:
        with delta.translating_errors(self.store.table):
            return delta.files_with_deletion_vectors(self.delta) if self.delta else set()

    def has_rows_of(self, release: Draft) -> bool:
        """Whether the night's rows are exactly those of the release's files."""
        paths = sorted(file.path for file in release.files)
        return self.files.get(release.night) == paths and not any(p.rpartition("/")[2] in self._masked for p in paths)

    @property
    def live_night(self) -> date | None:
        return max(self.files, default=None)

    def last_commit_id(self, night: date | str) -> int | None:
        if night not in self._markers:
            with delta.translating_errors(self.store.table):
                self._markers[night] = self.delta.transaction_version(_app(night)) if self.delta else None
        return self._markers[night]

    @cached_property
    def block_list_commit_id(self) -> int:
        """Blocks hold even if the log has lost their commit."""
        landed = [marker for marker, has_landed in self.store.block_list_commits().items() if has_landed]
        return max([self.last_commit_id(_BLOCKS) or 0, *landed])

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


def _app(night: date | str) -> str:
    return f"nightfuse/{night}"


def change_night(store: Store, night: date, decide: Callable[[Snapshot], History | None]) -> bool:
    """Commit the history that `decide` gives, with the files of its current release. None commits nothing.

    Delta's own retry would let two writers of a new night both add their rows. So a commit goes through only on
    the very version that was decided on; otherwise the table is read again and `decide` is asked again.
    """
    tried: set[int] = set()
    failures: list[Exception] = []
    for attempt in range(_ATTEMPTS + 1):
        snapshot = Snapshot(store)
        if (
            marker := snapshot.last_commit_id(night) or 0
        ) in tried:  # the commit landed, although it reported a failure
            _confirm(store, night, marker, store.history_file(night, marker).load())
            return True
        snapshot.require_no_lost_commit(night)
        history = decide(snapshot)
        if history is None:
            return False
        if attempt == _ATTEMPTS:
            break
        tried.add(marker := next_commit_id(marker))
        with _backing_off(failures):
            if snapshot.delta is None:
                delta.create_table(store)
                continue
            before, after = snapshot.history(night).current, history.current
            commit(snapshot, night, history, marker, swaps=(before and before.manifest) != (after and after.manifest))
            return True
    raise TransientError(f"Could not commit {night} to {store.table}: {delta.describe_error(failures[-1])}. Try again.")


def change_block_list(store: Store, decide: Callable[[BlockList, int], list[BlockEntry] | None]) -> None:
    """Commit the entries that `decide` gives for a marker. A writer that has not seen them then has to decide again."""
    failures: list[Exception] = []
    for _ in range(_ATTEMPTS):
        snapshot = Snapshot(store)
        blocks, marker = snapshot.block_list, next_commit_id(snapshot.block_list.marker)
        if (entries := decide(blocks, marker)) is not None:
            with _backing_off(failures):
                if snapshot.delta is None:
                    delta.create_table(store)
                    continue
                store.block_list_file(marker).primary.save(BlockList(marker=marker, entries=entries))
                _transact(
                    snapshot, [], None, {"nightfuse": _BLOCKS}, Transaction(_app(_BLOCKS), marker, _NEVER_EXPIRES)
                )
                blocks, entries = store.block_list_file(marker).load(), None
        if entries is None:
            if blocks.marker:
                store.block_list_file(blocks.marker).backup.save(blocks)
            return
    raise TransientError(
        f"Could not commit the blocks to {store.table}: {delta.describe_error(failures[-1])}. Try again."
    )


@contextmanager
def _backing_off(failures: list[Exception]) -> Iterator[None]:
    try:
        yield
    except (DeltaError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT):
            raise
        failures.append(error)
        time.sleep(random.uniform(0, 0.05 * len(failures)))


def next_commit_id(last: int | None) -> int:
    """A marker is the time of its commit, in nanoseconds."""
    return max(time.time_ns() + random.getrandbits(10), (last or 0) + 1)


def commit(snapshot: Snapshot, night: date, history: History, marker: int, swaps: bool, left_out: bool = False) -> None:
    """One attempt. With `swaps`, the night's files become those of the current release, which are checked first.

    `left_out` records that a new log lacks the night's rows because another writer had changed them.
    """
    store, added = snapshot.store, []
    if swaps and history.current:
        release = store.manifest_file(night, history.current.manifest).load()
        table_files.require_intact(store, release)
        added = release.files
        if release.fusion.merge_chunks:
            delta.require_column(snapshot.delta, "chunk_id")
    actions: list[AddAction | RemoveAction] = [_add(file, night) for file in added]
    there, wanted = set(snapshot.files.get(night, [])), {file.path for file in added}
    # After an outside RESTORE some files are there already, and an overwrite would both add and remove them.
    overwrites = swaps and there.isdisjoint(wanted)
    if swaps and not overwrites:
        actions += [
            RemoveAction(path, True, time.time_ns() // 10**6, partition_values={"night": str(night)})
            for path in there - wanted
        ]
    store.history_file(night, marker).primary.save(history)
    notes = {"nightfuse": str(night)} | ({"left_out": str(night)} if left_out else {})
    _transact(snapshot, actions, night if overwrites else None, notes, Transaction(_app(night), marker, _NEVER_EXPIRES))
    _confirm(store, night, marker, history)


def _transact(
    snapshot: Snapshot, actions: list, overwritten: date | None, notes: dict[str, str], marker: Transaction
) -> None:
    store, table = snapshot.store, snapshot.delta
    assert table
    with delta.committing(store.table):
        table.create_write_transaction(
            actions,
            "overwrite" if overwritten else "append",
            table.schema(),
            ["night"],
            [("night", "=", str(overwritten))] if overwritten else None,
            commit_properties=CommitProperties(custom_metadata=notes, max_commit_retries=0, app_transactions=[marker]),
        )
    for name in (store.delta_log(table.version() + 1), store.delta_log()):
        with suppress(FileNotFoundError):
            files.flush_to_disk(store.locate(name))


def _confirm(store: Store, night: date, marker: int, history: History) -> None:
    with suppress(OSError):  # the commit stands without it
        store.history_file(night, marker).backup.save(history)
        store.write(store.published_flag(night), b"")


def _add(file: DataFile, night: date) -> AddAction:
    statistics: dict[str, object] = {"numRecords": file.rows}
    if file.rows:
        statistics |= {"minValues": {"query_id": file.first_query}, "maxValues": {"query_id": file.last_query}}
    return AddAction(
        file.path, file.bytes, {"night": str(night)}, time.time_ns() // 10**6, True, json.dumps(statistics)
    )
