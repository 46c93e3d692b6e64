"""The Delta table. A commit swaps a night's files and moves its history in one step.

A night's history is an immutable file. Each commit names the new one in a Delta transaction marker, which, unlike
commit metadata, outlives the log's clean-up. So the rows and the history cannot disagree, whenever a writer dies.
"""

import json
import random
import time
from collections.abc import Callable
from datetime import date
from functools import cached_property

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.transaction import AddAction

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.store import table_files
from nightfuse.store.history import History, ReleaseState
from nightfuse.store.manifest import DataFile, Manifest
from nightfuse.store.store import Store

_ATTEMPTS = 12


class Snapshot:
    """The table at one version."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.delta: DeltaTable | None = None
        if store.exists(store.delta_log()):
            try:
                self.delta = DeltaTable(store.table, storage_options=store.delta_options)
            except TableNotFoundError:
                pass  # another writer is creating it
            except DeltaError as error:
                raise TransientError(f"The Delta table at {store.table} cannot be read: {error}") from None

    def refreshed(self) -> "Snapshot":
        """The newest version, which is this one, at the cost of one look, if nothing was committed since."""
        if self.delta and not self.store.exists(self.store.delta_log(self.delta.version() + 1)):
            return self
        return Snapshot(self.store)

    @cached_property
    def files(self) -> dict[date, list[str]]:
        """Each night's files, relative to the table, oldest night first."""
        nights: dict[date, list[str]] = {}
        if self.delta:
            added = pa.table(self.delta.get_add_actions(flatten=True))
            for night, path in zip(added["partition.night"].to_pylist(), added["path"].to_pylist(), strict=True):
                nights.setdefault(night, []).append(path)
        return {night: sorted(nights[night]) for night in sorted(nights)}

    @property
    def live_night(self) -> date | None:
        return max(self.files, default=None)

    def marker(self, night: date) -> int | None:
        return self.delta.transaction_version(_app(night)) if self.delta else None

    def history(self, night: date) -> History:
        marker = self.marker(night)
        if marker is None:
            return History()
        history = self.store.history(night, marker).load()
        # Another tool may have deleted the night's rows. A run must then publish them again.
        return history if night in self.files else history.ended(ReleaseState.EXPIRED)

    def current(self, night: date) -> Manifest | None:
        entry = self.history(night).current
        return self.store.manifest(night, entry.manifest).load() if entry else None

    def release(self, night: date | None = None) -> Manifest:
        """A night's current release; by default the live night's."""
        if self.live_night is None:
            raise NightfuseError(f"Nothing is published in {self.store.root}. Publish a night with `nightfuse run`.")
        found = self.current(night or self.live_night)
        if found is None:
            nights = f"{min(self.files)} to {self.live_night}"
            raise NightfuseError(
                f"The night {night} is not published. See `nightfuse releases` for those from {nights}."
            )
        return found


def _app(night: date) -> str:
    return f"nightfuse/{night}"


def change(store: Store, night: date, decide: Callable[[Snapshot], History | None]) -> bool:
    """Commit the history that `decide` gives, with the files of its current release. None commits nothing.

    Delta's own retry would let two writers of a new night both add their rows. So a commit goes through only on
    the very version that was decided on; otherwise the table is read again and `decide` is asked again.
    """
    tried: set[int | None] = set()
    failure: Exception | None = None
    for attempt in range(_ATTEMPTS + 1):
        snapshot = Snapshot(store)
        if snapshot.marker(night) in tried:
            return True  # the commit landed, although it reported a failure
        history = decide(snapshot)
        if history is None:
            return False
        if attempt == _ATTEMPTS:
            break
        marker = max(time.time_ns() + random.getrandbits(10), (snapshot.marker(night) or 0) + 1)
        tried.add(marker)
        try:
            if snapshot.delta is None:
                DeltaTable.create(
                    store.table,
                    table_files.SCHEMA,
                    partition_by=["night"],
                    mode="ignore",
                    storage_options=store.delta_options,
                )
                continue
            store.history(night, marker).save(history)
            _commit(snapshot, snapshot.delta, night, history, marker)
            return True
        except (DeltaError, OSError) as error:
            failure = error
            time.sleep(random.uniform(0, 0.05 * (attempt + 1)))
    raise TransientError(f"Could not commit {night} to {store.table}: {failure}. Try again.")


def _commit(snapshot: Snapshot, delta: DeltaTable, night: date, history: History, marker: int) -> None:
    before, after = snapshot.history(night).current, history.current
    swaps = (before and before.manifest) != (after and after.manifest)
    added = snapshot.store.manifest(night, after.manifest).load().files if after and swaps else []
    snapshot.store.require_visible(snapshot.store.table_file(file.path) for file in added)
    delta.create_write_transaction(
        [_add(file, night) for file in added],
        "overwrite" if swaps else "append",
        delta.schema(),
        ["night"],
        [("night", "=", str(night))] if swaps else None,
        commit_properties=CommitProperties(max_commit_retries=0, app_transactions=[Transaction(_app(night), marker)]),
    )


def _add(file: DataFile, night: date) -> AddAction:
    statistics: dict[str, object] = {"numRecords": file.rows}
    if file.rows:
        statistics |= {"minValues": {"query_id": file.first_query}, "maxValues": {"query_id": file.last_query}}
    return AddAction(
        file.path, file.bytes, {"night": str(night)}, time.time_ns() // 10**6, True, json.dumps(statistics)
    )
