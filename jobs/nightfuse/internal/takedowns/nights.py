"""Bring every night of the Delta table into line with the block list, which has already been committed.

The newest night goes first and alone, because services read it. Older nights follow in batches. A batch is read and
written by several threads, and takes one commit, or none if no night in it has to change.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.store import commits
from nightfuse.internal.store.history import History
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import checks
from nightfuse.internal.takedowns.publishing import BlockAwarePublisher
from nightfuse.internal.takedowns.result import BlockResult

# A night that another writer has changed is rewritten at most this often, since that writer may still be at work.
_REWRITE_ATTEMPTS = 5
_MAX_BATCH_NIGHTS = 64
# A batch's nights are in memory together, so its Parquet files are limited to this size. A larger night goes alone.
_MAX_BATCH_BYTES = 32 << 20
_THREADS = 16


def enforce(store: Store, only_night: date | None = None, after_live: Callable[[], None] | None = None) -> BlockResult:
    """Make the table's rows agree with the block list, starting with the newest night.

    Args:
        store: The store to change.
        only_night: The one night to write again. The default is every night in the table.
        after_live: Is called once the newest night is done, or has failed, and before any other night is read.

    Returns:
        What was done. A night that fails is listed there, and does not stop the others.
    """
    result = BlockResult()
    snapshot = Snapshot(store)
    nights = [only_night] if only_night else list(reversed(snapshot.files_by_night))
    _enforce_batch(store, nights[:1], result)
    if after_live:
        after_live()
    for batch in _form_batches(snapshot, nights[1:]):
        _enforce_batch(store, batch, result)
    if not (snapshot.is_checked or only_night or result.failures):
        checks.record_if_free_of_restored_blocks(Snapshot(store))
    result.nights.sort(reverse=True)
    return result


def _form_batches(snapshot: Snapshot, nights: list[date]) -> Iterator[list[date]]:
    batch: list[date] = []
    batch_bytes = 0
    for night in nights:
        night_bytes = snapshot.bytes_by_night[night]
        if batch and (len(batch) == _MAX_BATCH_NIGHTS or batch_bytes + night_bytes > _MAX_BATCH_BYTES):
            yield batch
            batch, batch_bytes = [], 0
        batch.append(night)
        batch_bytes += night_bytes
    if batch:
        yield batch


def _enforce_batch(store: Store, nights: list[date], result: BlockResult) -> None:
    """Make some nights agree with the block list, and add what was done and what has failed to `result`."""
    with ExitStack() as stack:
        publishers = {night: stack.enter_context(BlockAwarePublisher(store, night)) for night in nights}
        _commit_releases(store, publishers, result)


def _commit_releases(store: Store, publishers: dict[date, BlockAwarePublisher], result: BlockResult) -> None:
    """Rewrite the nights' current releases in one commit, and then any rows that another writer has changed."""
    last_snapshot: Snapshot

    def decide(snapshot: Snapshot) -> dict[date, History]:
        nonlocal last_snapshot
        last_snapshot = snapshot
        snapshot.load_log()
        with ThreadPoolExecutor(_THREADS) as pool:
            histories = pool.map(lambda night: _decide_history(snapshot, night, publishers[night]), publishers)
            return {night: history for night, history in zip(publishers, histories, strict=True) if history}

    try:
        committed_nights = commits.change_nights(store, decide)
    except (NightfuseError, OSError) as error:
        # One damaged night must not stop the rest of its batch. The publishers remember the files they have written.
        for night, publisher in publishers.items():
            if len(publishers) > 1:
                _commit_releases(store, {night: publisher}, result)
            else:
                result.failures.append(f"{night}: {error}")
        return

    for night, publisher in publishers.items():
        result.removed |= publisher.removed
        if night in committed_nights and publisher.has_changed_rows:
            result.nights.append(night)
        try:
            if NightInTable(last_snapshot, night).has_changed_rows():
                _rewrite_changed_rows(store, night, result)
            if _needs_run(last_snapshot, night, publisher):
                result.to_run.append(night)
        except (NightfuseError, OSError) as error:
            result.failures.append(f"{night}: {error}")


def _decide_history(snapshot: Snapshot, night: date, publisher: BlockAwarePublisher) -> History | None:
    """Return the history that a night needs in order to agree with the block list, or None if it keeps its own."""
    snapshot.require_no_lost_commit(night)
    # Committing the release's files would undo another writer's changes.
    if NightInTable(snapshot, night).is_changed():
        return None
    history = snapshot.effective_history(night)
    new_history = publisher.apply_blocks(history, snapshot)
    return None if new_history == history else new_history


def _rewrite_changed_rows(store: Store, night: date, result: BlockResult) -> None:
    """Take the blocked documents out of a night that another writer has changed, and keep that writer's changes."""
    for attempts_left in reversed(range(_REWRITE_ATTEMPTS)):
        snapshot = Snapshot(store)
        in_table = NightInTable(snapshot, night)
        if not in_table.has_changed_rows():
            return
        blocked = snapshot.block_list.filter_for(snapshot.current_release(night))
        blocked_ids = checks.find_blocked_in_table(in_table, blocked)
        if not blocked_ids:
            return
        try:
            in_table.rewrite_rows(blocked.remove_blocked)
        except TransientError:
            if not attempts_left:
                raise
        result.removed |= blocked_ids
        if night not in result.nights:
            result.nights.append(night)


def _needs_run(snapshot: Snapshot, night: date, publisher: BlockAwarePublisher) -> bool:
    """Return whether a night may lack a document that was just unblocked, and only a run can bring that back."""
    block_list = snapshot.block_list
    # Commit ids are times, so `commit_id - 1` stands for the moment just before the list's last commit.
    was_last_change_an_unblock = bool(block_list.lifted_since(block_list.commit_id - 1, document=None))
    release = snapshot.current_release(night)
    if not (release and was_last_change_an_unblock):
        return False
    if not NightInTable(snapshot, night).holds(release):
        return True
    return bool(block_list.lifted_since_fusion(publisher.rewrite(release, snapshot)))
