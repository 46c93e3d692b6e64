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
id>.json` in place of a history and no rows to swap.
"""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from errno import EDQUOT, ENOSPC

from deltalake import CommitProperties, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction

from nightfuse.errors import TransientError
from nightfuse.internal import files
from nightfuse.internal.store import delta, table_files
from nightfuse.internal.store.history import History
from nightfuse.internal.store.manifest import DataFile
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import BLOCK_LIST, Snapshot, transaction_app_id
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


def change_night(store: Store, night: date, decide: Callable[[Snapshot], History | None]) -> bool:
    """Commit a new history for a night, together with the files of its current release.

    This does not remove blocked documents. A change that can put rows into the table goes through
    `takedowns.publishing`.

    Args:
        store: The store whose table is changed. The table is created if it does not exist.
        night: The night to change.
        decide: Returns the new history for a snapshot, or None to commit nothing. Each attempt calls it again.

    Returns:
        Whether a commit was made.

    Raises:
        TransientError: Every attempt failed.
        DamagedError: The log has lost a commit of the night, or the release's files are damaged.
    """
    tried_ids: set[int] = set()
    failures: list[Exception] = []
    for attempt in range(_ATTEMPTS + 1):
        snapshot = Snapshot(store)
        last_id = snapshot.last_commit_id(night) or 0
        if last_id in tried_ids:  # The commit landed, although it reported a failure.
            _confirm(store, night, last_id, store.history_file(night, last_id).load())
            return True
        snapshot.require_no_lost_commit(night)
        history = decide(snapshot)
        if history is None:
            return False
        if attempt == _ATTEMPTS:  # The extra round only finds out whether the last attempt landed.
            break
        commit_id = next_commit_id(last_id)
        tried_ids.add(commit_id)
        with _backing_off(failures):
            if snapshot.delta is None:
                delta.create_table(store)
                continue
            # A change that leaves the same manifest current, as vacuum's often does, leaves the rows alone.
            swaps = _get_current_manifest_name(snapshot.effective_history(night)) != _get_current_manifest_name(history)
            commit(snapshot, night, history, commit_id, swaps=swaps)
            return True
    raise TransientError(f"Could not commit {night} to {store.table}: {delta.describe_error(failures[-1])}. Try again.")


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
                store.block_list_file(commit_id).primary.save(BlockList(commit_id=commit_id, entries=entries))
                _transact(snapshot, BLOCK_LIST, commit_id, actions=[])
                block_list = store.block_list_file(commit_id).load()
                is_done = True
        if is_done:
            # The backup is written even if nothing changed, since an earlier writer may have died before writing it.
            if block_list.commit_id:
                store.block_list_file(block_list.commit_id).backup.save(block_list)
            return
    raise TransientError(
        f"Could not commit the blocks to {store.table}: {delta.describe_error(failures[-1])}. Try again."
    )


def next_commit_id(last_id: int | None) -> int:
    """Return a new commit id, which is the time in nanoseconds with a random part that tells writers apart.

    The id exceeds `last_id` even if this machine's clock runs slow, so a later commit always has a higher id.
    """
    return max(time.time_ns() + random.getrandbits(_RANDOM_BITS_IN_ID), (last_id or 0) + 1)


def commit(
    snapshot: Snapshot, night: date, history: History, commit_id: int, swaps: bool, left_out: bool = False
) -> None:
    """Make one attempt to commit a night's history on top of a snapshot. The module's docstring explains the steps.

    Args:
        snapshot: The version of the table that the history was decided on.
        night: The night to change.
        history: The night's new history.
        commit_id: A new id from `next_commit_id`.
        swaps: Whether the night's files become those of the history's current release, which are checked first.
        left_out: Whether to record that a rebuilt log omits the night's rows because another writer had changed them.

    Raises:
        DeltaError: The commit failed, for example because another one came first.
        DamagedError: The release's files are damaged.
    """
    store = snapshot.store
    new_files = []
    if swaps and history.current:
        release = store.manifest_file(night, history.current.manifest_name).load()
        table_files.require_intact(store, release)
        new_files = release.files
        if release.fusion.merge_chunks:
            delta.require_column(snapshot.delta, "chunk_id")
    actions: list[AddAction | RemoveAction] = [_build_add_action(file, night) for file in new_files]
    old_paths = set(snapshot.files_by_night.get(night, []))
    new_paths = {file.path for file in new_files}
    # An overwrite removes all of the night's old files. But after another writer's RESTORE, some of the new files may
    # be among them, and would be both added and removed. In that case the others are removed one by one.
    overwrites = swaps and old_paths.isdisjoint(new_paths)
    if swaps and not overwrites:
        for path in old_paths - new_paths:
            actions.append(_build_remove_action(path, night))

    # The order of these three writes is what makes a kill harmless. They are steps 2, 3 and 4.
    store.history_file(night, commit_id).primary.save(history)
    _transact(snapshot, night, commit_id, actions, overwrites=overwrites, left_out=left_out)
    _confirm(store, night, commit_id, history)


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
    subject: date | str,
    commit_id: int,
    actions: list[AddAction | RemoveAction],
    overwrites: bool = False,
    left_out: bool = False,
) -> None:
    """Write one commit of a night or of the block list to the Delta log, and flush it to disk.

    Args:
        snapshot: The version to commit on top of. The commit fails if the table has a newer one.
        subject: The night, or `BLOCK_LIST`.
        commit_id: The id that the log records for the subject.
        actions: The files to add and to remove.
        overwrites: Whether all files that the night had before are removed too.
        left_out: See `commit`.
    """
    store = snapshot.store
    table = snapshot.delta
    assert table
    # `other_writers` reads this metadata to tell nightfuse's commits from those of other engines.
    metadata = {"nightfuse": str(subject)}
    if left_out:
        metadata["left_out"] = str(subject)
    transaction = Transaction(transaction_app_id(subject), commit_id, _NEVER_EXPIRES)
    properties = CommitProperties(custom_metadata=metadata, max_commit_retries=0, app_transactions=[transaction])
    with delta.committing(store.table):
        table.create_write_transaction(
            actions,
            "overwrite" if overwrites else "append",
            table.schema(),
            ["night"],
            [("night", "=", str(subject))] if overwrites else None,
            commit_properties=properties,
        )
    # The commit has to reach the disk before its proof does, or a power cut could make it look like a lost commit.
    for name in (store.delta_log(table.version() + 1), store.delta_log()):
        with suppress(FileNotFoundError):
            files.flush_to_disk(store.locate(name))


def _confirm(store: Store, night: date, commit_id: int, history: History) -> None:
    """Leave proof outside the Delta log that a commit has landed."""
    with suppress(OSError):  # The commit stands without the proof.
        store.history_file(night, commit_id).backup.save(history)
        store.write(store.published_flag(night), b"")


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
