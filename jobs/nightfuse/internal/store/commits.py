"""Commit to the Delta table, so that a night's rows and its history always change together.

Publishing a release (one version of a night's rankings) or rolling it back changes two things: the night's files in the
table, and its history, the JSON record of which release is current. Storage cannot change two files atomically. So each
version of the history is a new file, named after a *commit id*, and the Delta commit that swaps the rows also records
that id. The night's history is whichever file the log names. The id is recorded as the version of a Delta application
transaction (a `txn` action), because those outlive the clean-up of the log, and commit metadata does not.

The release's Parquet files and its manifest are written beforehand, under unique names. Then a writer does this:

1. It opens the table's newest version (a `Snapshot`), decides on the new history, and checks the files that it is going
   to add.
   If it is killed here, nothing has changed.
2. It writes the history to `history/<night>/<commit id>.json`.
   If it is killed here, the log does not name that file, so readers still get the old rows and the old history.
3. It commits to the Delta log, which creates one file atomically. Only this step changes what readers see.
   If it is killed here, the commit has either landed whole or not at all. All that it names is already stored.
4. It writes the history's backup, and the night's `published` flag.
   If it is killed here, the commit stands, and is only missing its proof, which is the backup.

The proof matters if the log later loses commits, as in a partial copy of the store. A backup is only ever written after
its commit. So a backup with a higher id than the log has shows that the log is damaged, and not that a writer died.

There are no locks. Delta's own retry would let two writers of a new night both add their rows, so it is turned off. A
commit lands only on the very version that it was decided on, and a writer that loses the race starts again at step 1.
A commit can also land and still report a failure, for example if the connection drops. The writer then finds its own
commit id in the next snapshot, and goes on to step 4 instead of committing twice.

The block list, which names the documents that were taken down, is committed by the same steps, with `blocks/<commit
id>.json` in place of a history and no rows to swap. Its earlier versions are deleted after step 4.

One commit can change several nights. Each step is then done for all of them before the next one begins.
"""

import json
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import date
from errno import EDQUOT, ENOSPC
from functools import partial
from typing import NamedTuple

from deltalake import CommitProperties, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from nightfuse.errors import TransientError
from nightfuse.internal import files
from nightfuse.internal.store import delta, table_files
from nightfuse.internal.store.history import History
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import BLOCK_LIST, CHECKED_VERSION, Snapshot, transaction_app_id
from nightfuse.internal.takedowns.block_list import BlockEntry, BlockList

# Every commit conflicts with every other, even for another night, so a writer may lose several races in a row.
_ATTEMPTS = 12
# The longest pause before another attempt grows by this much with each failure.
_BACK_OFF_SECONDS = 0.05
# With `delta.setTransactionRetentionDuration`, engines drop a transaction whose time of update is old or absent. So
# ours carry the first day of the year 3000, in milliseconds.
_NEVER_EXPIRES = 32_503_680_000_000
# These bits move a commit id by about a microsecond at most, so it can still be read as the time of the commit.
_RANDOM_BITS_IN_ID = 10
# Opening the table reads every commit since the last checkpoint, with a few requests for each.
_COMMITS_PER_CHECKPOINT = 5
_THREADS = 16
# The commits of `announce_rewrite` are filed under this name.
_REWRITE = "rewrite"


class NightChange(NamedTuple):
    """What one commit does to one night.

    Attributes:
        night: The night to change.
        history: The night's new history.
        commit_id: A new id from `next_commit_id`.
        swaps: Whether the night's files become those of the history's current release, which are checked first.
        left_out: Whether to record that a rebuilt log omits the night's rows because another writer had changed them.
    """

    night: date
    history: History
    commit_id: int
    swaps: bool
    left_out: bool = False


def change_night(
    store: Store, night: date, decide: Callable[[Snapshot], History | None], newest: Snapshot | None = None
) -> bool:
    """Commit a new history for a night, together with the files of its current release.

    This does not remove blocked documents. A change that can put rows into the table goes through
    `takedowns.publishing`.

    Args:
        store: The store whose table is changed. The table is created if it does not exist.
        night: The night to change.
        decide: Returns the new history for a snapshot, or None to commit nothing. Each attempt calls it again.
        newest: A snapshot that has just been taken, for the first attempt. Afterwards, use only its `refreshed`.

    Returns:
        Whether a commit was made.

    Raises:
        TransientError: Every attempt failed.
        DamagedError: The log has lost a commit of the night, or the release's files are damaged.
    """

    def decide_for_night(snapshot: Snapshot) -> dict[date, History]:
        snapshot.require_no_lost_commit(night)
        history = decide(snapshot)
        return {} if history is None else {night: history}

    return bool(change_nights(store, decide_for_night, newest))


def change_nights(
    store: Store, decide: Callable[[Snapshot], dict[date, History]], newest: Snapshot | None = None
) -> list[date]:
    """Do what `change_night` does for several nights in one commit, and return the nights that it has changed.

    `decide` returns the new history of each night that is to change. It must call `require_no_lost_commit` for them.
    """
    tried: list[NightChange] = []
    failures: list[Exception] = []
    for attempt in range(_ATTEMPTS + 1):
        snapshot = newest if newest and attempt == 0 else Snapshot(store)
        landed = [change for change in tried if snapshot.last_commit_id(change.night) == change.commit_id]
        if landed:  # The commit landed, although it reported a failure.
            for change in landed:
                _confirm(store, change)
            return [change.night for change in landed]
        histories = decide(snapshot)
        if not histories:
            return []
        if attempt == _ATTEMPTS:  # The extra round only finds out whether the last attempt landed.
            break
        with _backing_off(failures):
            if snapshot.delta is None:
                delta.create_table(store)
                snapshot = Snapshot(store)
                # What was decided without a table also holds for an empty one.
                if snapshot.delta is None or snapshot.delta.version() > 0:
                    continue
            changes = [_plan_change(snapshot, night, history) for night, history in histories.items()]
            tried += changes
            commit(snapshot, changes)
            return list(histories)
    nights = ", ".join(map(str, histories))
    raise TransientError(
        f"Could not commit {nights} to {store.table}: {delta.describe_error(failures[-1])}. Try again."
    )


def change_block_list(store: Store, decide: Callable[[BlockList, int], list[BlockEntry] | None]) -> None:
    """Commit a new block list. A writer that has not seen it then fails to commit, and has to decide again.

    Args:
        store: The store whose block list is changed.
        decide: A function that takes the present list and the id of the coming commit. It returns all entries of the
            new list, or None to commit nothing. Each attempt calls it again. If an earlier attempt landed but reported
            a failure, the list that it gets already has the change.

    Raises:
        TransientError: Every attempt failed.
    """
    failures: list[Exception] = []
    for _ in range(_ATTEMPTS):
        snapshot = Snapshot(store)
        block_list = snapshot.block_list
        commit_id = next_commit_id(block_list.commit_id)
        entries = decide(block_list, commit_id)
        is_done = entries is None
        if entries is not None:
            with _backing_off(failures):
                if snapshot.delta is None:
                    delta.create_table(store)
                    continue
                block_list = BlockList(commit_id=commit_id, entries=entries)
                store.block_list_file(commit_id).primary.save(block_list)
                _transact(snapshot, {BLOCK_LIST: commit_id}, actions=[])
                is_done = True
        if is_done:
            # The backup is written even if nothing changed, since an earlier writer may have died before writing it.
            if block_list.commit_id:
                store.block_list_file(block_list.commit_id).backup.save(block_list)
                _delete_earlier_block_lists(store, block_list.commit_id)
            return
    raise TransientError(
        f"Could not commit the blocks to {store.table}: {delta.describe_error(failures[-1])}. Try again."
    )


def announce_rewrite(store: Store) -> None:
    """Make an empty commit, after manifests were changed in place and before the files that they had are deleted.

    Readers then load the manifests again. A writer that has read an old one fails to commit, and decides again.

    Raises:
        TransientError: Every attempt failed.
    """
    failures: list[Exception] = []
    for _ in range(_ATTEMPTS):
        snapshot = Snapshot(store)
        with _backing_off(failures):
            if snapshot.delta:
                _transact(snapshot, {_REWRITE: next_commit_id(snapshot.last_commit_id(_REWRITE))}, actions=[])
            return
    raise TransientError(f"Could not commit to {store.table}: {delta.describe_error(failures[-1])}. Try again.")


def mark_checked(snapshot: Snapshot) -> None:
    """Record that no other writer has put a blocked document into this version, unless the table has moved on."""
    assert snapshot.delta
    with suppress(DeltaError):
        _transact(snapshot, {CHECKED_VERSION: snapshot.delta.version() + 1}, actions=[])


def next_commit_id(last_id: int | None) -> int:
    """Return a new commit id, which is the time in nanoseconds with a random part that tells writers apart.

    The id exceeds `last_id` even if this machine's clock runs slow, so a later commit always has a higher id.
    """
    return max(time.time_ns() + random.getrandbits(_RANDOM_BITS_IN_ID), (last_id or 0) + 1)


def commit(snapshot: Snapshot, changes: list[NightChange]) -> None:
    """Make one attempt to commit nights' histories on top of a snapshot. The module's docstring explains the steps.

    Args:
        snapshot: The version of the table that the histories were decided on.
        changes: What happens to each night.

    Raises:
        DeltaError: The commit failed, for example because another one came first.
        DamagedError: A release's files are damaged.
    """
    store = snapshot.store
    with ThreadPoolExecutor(_THREADS) as pool:
        releases = list(pool.map(partial(_load_intact_release, store), changes))
        for name in table_files.LATER_COLUMNS:
            if any(release and name in table_files.release_schema(release).names for release in releases):
                delta.require_column(snapshot.delta, name)
        actions: list[AddAction | RemoveAction] = []
        overwritten_night = None
        for change, release in zip(changes, releases, strict=True):
            if not change.swaps:
                continue
            new_files = release.files if release else []
            actions += [_build_add_action(file, change.night) for file in new_files]
            old_paths = set(snapshot.files_by_night.get(change.night, []))
            new_paths = {file.path for file in new_files}
            # An overwrite removes all of one night's old files, whoever wrote them. A file that stays, as after a
            # block or another writer's RESTORE, would be both added and removed. Then the others are removed by name.
            if len(changes) == 1 and old_paths.isdisjoint(new_paths):
                overwritten_night = change.night
            else:
                actions += [_build_remove_action(path, change.night) for path in old_paths - new_paths]
        commit_ids: dict[date | str, int] = {change.night: change.commit_id for change in changes}
        left_out = next((change.night for change in changes if change.left_out), None)

        # The order of these three writes is what makes a kill harmless. They are steps 2, 3 and 4.
        list(pool.map(partial(_save_history, store), changes))
        _transact(snapshot, commit_ids, actions, overwritten_night, left_out)
        list(pool.map(partial(_confirm, store), changes))


def _plan_change(snapshot: Snapshot, night: date, history: History) -> NightChange:
    # A change that leaves the same manifest current, as vacuum's often does, leaves the rows alone.
    swaps = _get_current_manifest_name(snapshot.effective_history(night)) != _get_current_manifest_name(history)
    return NightChange(night, history, next_commit_id(snapshot.last_commit_id(night)), swaps)


def _load_intact_release(store: Store, change: NightChange) -> Manifest | None:
    """Return the release whose files a change puts into the table, if there is one, after checking those files."""
    if not (change.swaps and change.history.current):
        return None
    release = store.manifest_file(change.night, change.history.current.manifest_name).load()
    table_files.require_intact(store, release)
    return release


def _save_history(store: Store, change: NightChange) -> None:
    store.history_file(change.night, change.commit_id).primary.save(change.history)


def _delete_earlier_block_lists(store: Store, commit_id: int) -> None:
    """Delete the lists before this one, which has all their entries. A reader that was about to open one takes it."""
    with suppress(OSError):  # Vacuum deletes whatever is left.
        for earlier_id in store.block_list_commits():
            if earlier_id < commit_id:
                store.block_list_file(earlier_id).backup.delete()
                store.block_list_file(earlier_id).delete()


def _get_current_manifest_name(history: History) -> str | None:
    return history.current.manifest_name if history.current else None


@contextmanager
def _backing_off(failures: list[Exception]) -> Iterator[None]:
    """Catch the failure of an attempt, append it to `failures`, and pause. A full disk is not worth another attempt."""
    try:
        yield
    except (DeltaError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT):
            raise
        failures.append(error)
        time.sleep(random.uniform(0, _BACK_OFF_SECONDS * len(failures)))


def _transact(
    snapshot: Snapshot,
    commit_ids: dict[date | str, int],
    actions: list[AddAction | RemoveAction],
    overwritten_night: date | None = None,
    left_out: date | None = None,
) -> None:
    """Write one commit of some nights or of the block list to the Delta log, and flush it to disk.

    Args:
        snapshot: The version to commit on top of. The commit fails if the table has a newer one.
        commit_ids: The id that the log records for each night, or for `BLOCK_LIST`.
        actions: The files to add and to remove.
        overwritten_night: A night whose earlier files are all removed too.
        left_out: See `NightChange`.
    """
    store = snapshot.store
    table = snapshot.delta
    assert table
    version = table.version() + 1
    # `other_writers` reads this metadata to tell nightfuse's commits from those of other engines.
    metadata = {"nightfuse": " ".join(map(str, commit_ids))}
    if left_out:
        metadata["left_out"] = str(left_out)
    if snapshot.is_checked:
        commit_ids = commit_ids | {CHECKED_VERSION: version}
    transactions = [
        Transaction(transaction_app_id(subject), commit_id, _NEVER_EXPIRES) for subject, commit_id in commit_ids.items()
    ]
    properties = CommitProperties(custom_metadata=metadata, max_commit_retries=0, app_transactions=transactions)
    with delta.committing(store.table):
        table.create_write_transaction(
            actions,
            "overwrite" if overwritten_night else "append",
            table.schema(),
            ["night"],
            [("night", "=", str(overwritten_night))] if overwritten_night else None,
            commit_properties=properties,
        )
    # The commit has to reach the disk before its proof does, or a power cut could make it look like a lost commit.
    for name in (store.delta_log(version), store.delta_log()):
        with suppress(FileNotFoundError):
            files.flush_to_disk(store.locate(name))
    if version % _COMMITS_PER_CHECKPOINT == 0:
        delta.write_checkpoint(store)


def _confirm(store: Store, change: NightChange) -> None:
    """Leave proof outside the Delta log that a commit has landed."""
    with suppress(OSError):  # The commit stands without the proof.
        store.history_file(change.night, change.commit_id).backup.save(change.history)
        store.write(store.published_flag(change.night), b"")


def _build_add_action(file: DataFile, night: date) -> AddAction:
    """Return the log's entry for a new file, with the statistics by which other engines can skip it."""
    statistics: dict[str, object] = {"numRecords": file.rows}
    if file.rows:
        statistics |= {"minValues": {"query_id": file.first_query}, "maxValues": {"query_id": file.last_query}}
    return AddAction(
        path=file.path,
        size=file.bytes,
        partition_values={"night": str(night)},
        modification_time=_now_in_milliseconds(),
        data_change=True,
        stats=json.dumps(statistics),
    )


def _build_remove_action(path: str, night: date) -> RemoveAction:
    return RemoveAction(
        path=path, data_change=True, deletion_timestamp=_now_in_milliseconds(), partition_values={"night": str(night)}
    )


def _now_in_milliseconds() -> int:
    return time.time_ns() // 1_000_000
