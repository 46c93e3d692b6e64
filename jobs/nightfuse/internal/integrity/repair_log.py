"""Repair the Delta log from the nights' histories.

`repair` calls this. Each commit of a night (see `store.commits`) first saves a history file, named after the commit's
id, which says what release (version of the night's rankings) is current. A backup of that file is written once the
commit has landed. So the histories are enough to repeat a commit that the log has lost, or to write a whole new log.

The histories say nothing of what other Delta writers have done. A night that another writer has changed is therefore
committed without its rows, because putting the release back could bring back rows that were deleted on purpose.
"""

from datetime import date

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.integrity import rebuild
from nightfuse.internal.integrity.repair_records import set_aside
from nightfuse.internal.integrity.verify import Finding, FindingKind
from nightfuse.internal.store import commits, delta, other_writers, table_files
from nightfuse.internal.store.history import History
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import publishing


def replace_log(store: Store, omitted_nights: list[Finding]) -> None:
    """Set the Delta log aside, and write a new one in which each night is as its last history describes it.

    Args:
        store: The store whose log is damaged or missing.
        omitted_nights: Receives a finding for each night that could not be committed to the new log.

    Raises:
        NightfuseError: The old log still serves a night that the new one would lose. Nothing has been changed.
    """
    # Any one of these three listings can be incomplete in a damaged store.
    served_nights = _list_served_nights(store)
    recorded_nights = store.nights()
    nights_with_data = store.nights_with_data()
    nights = sorted({*served_nights, *recorded_nights, *nights_with_data})
    for night in served_nights:
        _require_records(store, night)

    # Everything that only the old log can tell is found out before that log is moved. It may not parse, so its text is
    # searched instead.
    old_log = b"".join(store.read(name) for name in store.list_files(store.delta_log()) if name.endswith(".json"))
    for night in nights_with_data:
        may_be_published = night not in recorded_nights or f"night={night}/".encode() in old_log
        if may_be_published and not store.history_commits(night):
            # With this flag, `verify` reports the night as lost and vacuum leaves its files alone.
            store.write(store.published_flag(night), b"")
    changed_nights = {night for night in nights if other_writers.was_changed_before_log_was_lost(store, night, old_log)}

    for name in store.list_files(store.delta_log()):
        set_aside(store, name)
    delta.create_table(store)
    # The takedowns' block list is committed before any rows, so that no version of the new table is without it.
    commits.change_block_list(store, lambda block_list, _: block_list.entries or None)
    for night in nights:
        commit_id = _find_last_history_id(store, night)
        if commit_id is None:
            continue
        try:
            commit_again(store, night, commit_id, with_rows=night not in changed_nights)
        except NightfuseError as error:  # One damaged night must not keep the others out of the table.
            problem = f"{night} is not in the new log: {error.args[0]}"
            omitted_nights.append(Finding(FindingKind.COMMIT, night, "", problem))


def commit_again(store: Store, night: date, commit_id: int, with_rows: bool = True) -> None:
    """Commit one of a night's stored histories again, under a new commit id.

    Args:
        store: The store whose table is changed.
        night: The night.
        commit_id: The id of the history.
        with_rows: Whether the night's rows become those of the history's current release. They never do if the table
            has another writer's files for the night.

    Raises:
        NightfuseError: The history cannot be read, or its current release is damaged and cannot be rebuilt.
    """
    snapshot = Snapshot(store)
    history = store.history_file(night, commit_id).load()
    if other_writers.NightInTable(snapshot, night).has_foreign_files():
        with_rows = False
    if with_rows:
        history = _rebuild_current_if_damaged(store, night, history)

    # The new id must exceed the history's id and the log's, or the old history would look like a lost commit.
    highest_id = max(commit_id, snapshot.last_commit_id(night) or 0)
    try:
        with publishing.BlockAwarePublisher(store, night) as publisher:
            if with_rows:  # Documents may have been blocked since the history was written.
                history = publisher.apply_blocks(history, snapshot)
            left_out = not with_rows and night not in snapshot.files_by_night
            change = commits.NightChange(night, history, commits.next_commit_id(highest_id), with_rows, left_out)
            commits.commit(snapshot, [change])
    except delta.ColumnAddedError:  # The log had also lost the commit that added a column.
        commit_again(store, night, commit_id, with_rows)


def _rebuild_current_if_damaged(store: Store, night: date, history: History) -> History:
    """Return a history whose current release has intact rows, since a commit refuses damaged ones."""
    index = history.current_index
    if index is None:
        return history
    release = store.manifest_file(night, history.entries[index].manifest_name).load()
    try:
        table_files.require_intact(store, release)
    except DamagedError:
        rebuilt = rebuild.rebuild_release(store, release, is_damaged=True)
        store.manifest_file(night, rebuilt.name).save(rebuilt)
        return history.with_rebuilt(index, rebuilt)
    return history


def _list_served_nights(store: Store) -> list[date]:
    """Return the nights that the present Delta log serves, which are none if it cannot be read."""
    try:
        return list(Snapshot(store).files_by_night)
    except DamagedError:
        return []


def _find_last_history_id(store: Store, night: date) -> int | None:
    """Return the id of the night's last history that is known to have been committed, or else of its last history."""
    has_landed_by_id = store.history_commits(night)
    landed_ids = [commit_id for commit_id, has_landed in has_landed_by_id.items() if has_landed]
    return max(landed_ids or has_landed_by_id, default=None)


def _require_records(store: Store, night: date) -> None:
    """Raise a NightfuseError unless the history and the manifest that a new log needs for a night can be read."""
    commit_id = _find_last_history_id(store, night)
    history = None if commit_id is None else store.history_file(night, commit_id).find_intact()
    if history and (not history.current or store.manifest_file(night, history.current.manifest_name).find_intact()):
        return
    raise NightfuseError(
        f"A new log would drop {night}, whose history or manifest cannot be read, so the log was left as it is. "
        "Restore those records. To give that night up instead, move the Delta log away and repair again."
    )
