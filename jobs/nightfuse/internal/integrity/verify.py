"""Check everything in a store, and list what is wrong. Nothing is changed.

This implements `nightfuse verify`. A *manifest* describes one release (a version of a night's rankings), a night's
*history* says which release is current, and *lists* are the stored copy of a model's hits. A *commit id* links a
history to the Delta log (see `store.commits`).

Each file is compared with its checksum. The Delta log has no checksums, so it is compared with the histories and the
manifests, which describe the same commits. Records that cannot be rebuilt have a backup, and both copies are checked.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.erasure.erasure_list import erasure_list_file
from nightfuse.internal.format_1 import cross_check, upgrading
from nightfuse.internal.store import delta, model_caches, table_files, table_name
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import checks


class FindingKind(StrEnum):
    """The kinds of problem. A repair handles them from top to bottom, because later ones rely on earlier ones.

    Attributes:
        RECORD: The block list (of takedowns) or the record of the table's name is damaged. The finding's subject is the
            file.
        LOG: The Delta log cannot be read, or names the wrong files. The subject is the log's folder.
        COMMIT: The log has lost a night's last commit, or describes its files wrongly. The subject is the commit id.
        OTHER_WRITER: Another writer has changed a night's rows. The subject describes that commit. A repair leaves it.
        LOST: A night was published, but both its history and its commits are gone. A repair cannot bring them back.
        HISTORY: A night's committed history is damaged. The subject is its commit id.
        MANIFEST: A manifest is damaged. The subject is its name.
        RELEASE: A release's rows, lists or texts are damaged. The subject is the name of its manifest.
        LISTS: Compacted lists, or their record, are damaged. The subject is the record's file.
        BLOCKED: A night's rows do not agree with the block list.
        SINK: A sink, such as PostgreSQL, does not hold the live release.
        REPORT: A release's HTML report is damaged. The subject is the name of its manifest.
        SPARE: A file that nothing depends on is damaged, such as a cache or a run record. The subject is the file.
        NO_CHECKSUMS: A release or a cache from version 0.1.0 has no checksums. This is not damage, and a repair adds
            them. The subject is the name of the manifest, or the cache's file.
    """

    RECORD = "record"
    LOG = "Delta log"
    COMMIT = "commit"
    OTHER_WRITER = "outside commit"
    LOST = "lost night"
    HISTORY = "history"
    MANIFEST = "manifest"
    RELEASE = "release"
    LISTS = "lists"
    BLOCKED = "block"
    SINK = "sink"
    REPORT = "report"
    SPARE = "spare file"
    NO_CHECKSUMS = "no checksums"


@dataclass(frozen=True)
class Finding:
    """One problem that a verification has found.

    Attributes:
        kind: Which part of the store has the problem, such as `manifest` or `Delta log`.
        night: The night that is affected, or None if the problem does not belong to one night.
        subject: What a repair has to work on. Depending on the kind, this is a file's path in the store, a manifest's
            name or a commit. It is empty if the kind and the night say everything.
        problem: A description for people to read. After a repair, it also says why the problem is still there.
    """

    kind: FindingKind
    night: date | None
    subject: str
    problem: str


def verify(store: Store, night: date | None = None) -> list[Finding]:
    """Return the problems of one night, or by default of the whole store.

    The Delta log, the block list and the table's name are checked in either case. If the log or the block list cannot
    be read, the nights cannot be checked, so repairing that can bring more findings to light.
    """
    try:
        snapshot = Snapshot(store)
        nights = [night] if night else sorted({*store.nights(), *snapshot.files_by_night})
        _require_readable_log(snapshot, nights)
    except DamagedError as error:
        return [Finding(FindingKind.LOG, None, store.delta_log(), error.args[0])]

    findings = list(_verify_store_records(snapshot))
    if findings and _describe_damage(lambda: snapshot.block_list):
        return findings
    for night_to_verify in nights:
        findings += _verify_night(snapshot, night_to_verify)
    if night is None:
        findings += _verify_caches(store)
    return findings


def list_store_records(snapshot: Snapshot) -> dict[str, RecordFile]:
    """Return the files of the block list and of the table's name, by file name, if the store has them."""
    store = snapshot.store
    record_files: list[RecordFile] = []
    if snapshot.block_list_commit_id:
        record_files.append(store.block_list_file(snapshot.block_list_commit_id))
    optional_files: list[RecordFile] = [table_name.record_file(store), erasure_list_file(store)]
    record_files += [file for file in optional_files if store.exists(file.name) or store.exists(file.backup.name)]
    return {file.name: file for file in record_files}


def _describe_damage(read: Callable[..., object], *arguments: object) -> str | None:
    """Call a function, and return the message of the DamagedError that it raises, or None if it raises none."""
    try:
        read(*arguments)
    except DamagedError as error:
        return error.args[0]
    return None


def _describe_damaged_copy(file: RecordFile) -> str | None:
    """Check both copies of a record. The backup may be absent, since a writer can die after writing the first."""
    return _describe_damage(file.primary.load) or _describe_damage(file.backup.find)


def _require_readable_log(snapshot: Snapshot, nights: list[date]) -> None:
    """Raise a DamagedError unless the Delta log's commit ids can be read, and its commits and schema are plausible."""
    store = snapshot.store
    # A snapshot reads the commit ids lazily, so damage to them shows only once they are asked for.
    for night in nights:
        snapshot.last_commit_id(night)
    _ = snapshot.block_list_commit_id

    for name, info in store.list_files(store.delta_log()).items():
        if name.endswith(".json") and not info.size:  # Delta would take the file for a commit that changes nothing.
            raise DamagedError.for_file(store.locate(name), "is empty")

    if not snapshot.delta:
        return
    with delta.translating_errors(store.table):
        schema = pa.schema(snapshot.delta.schema().to_arrow())
        for field in table_files.SCHEMA:
            if field.name in table_files.LATER_COLUMNS and field.name not in schema.names:
                continue
            if schema.field(field.name).type != field.type:
                raise ValueError(f"the column {field.name} has another type")


def _verify_store_records(snapshot: Snapshot) -> Iterator[Finding]:
    for name, file in list_store_records(snapshot).items():
        if problem := _describe_damaged_copy(file):
            yield Finding(FindingKind.RECORD, None, name, problem)


def _verify_caches(store: Store) -> Iterator[Finding]:
    """Check the files that only save time: vacuum's ledger, and the cached reranker scores and vectors."""
    if problem := _describe_damage(RecordFile(store, store.vacuum_ledger(), Record).find):
        yield Finding(FindingKind.SPARE, None, store.vacuum_ledger(), problem)
    for name in store.list_files(store.rerank_cache()) | store.list_files(store.vector_cache()):
        problem = _describe_damage(model_caches.read, store, name) if model_caches.is_cache_file(name) else None
        if problem:
            yield Finding(FindingKind.SPARE, None, name, problem)
        elif upgrading.is_old_cache(name):
            yield Finding(FindingKind.NO_CHECKSUMS, None, name, f"{store.locate(name)} has no checksum.")


def _verify_night(snapshot: Snapshot, night: date) -> Iterator[Finding]:
    """Check one night. If its last commit or its history is lost, there is nothing to check the rest against."""
    store = snapshot.store
    if problem := _describe_damage(snapshot.require_history, night):
        yield Finding(FindingKind.LOST, night, "", f"{problem} Restore them, or run the night with --republish.")
    commit_ids = set(store.history_commits(night))
    if lost_id := _find_commit_to_repeat(snapshot, night, commit_ids):
        yield Finding(FindingKind.COMMIT, night, str(lost_id), f"The Delta log is missing the last commit of {night}.")
        return
    yield from _verify_histories(snapshot, night, commit_ids)
    if _describe_damage(snapshot.recorded_history, night):
        return

    history = snapshot.recorded_history(night)
    yield from _verify_releases(store, night, history)
    yield from _verify_rows_in_table(snapshot, night, history)
    yield from _verify_lists(store, night)
    yield from _verify_run_records(store, night)


def _find_commit_to_repeat(snapshot: Snapshot, night: date, commit_ids: set[int]) -> int | None:
    """Return which of a night's histories the log should name but does not, or None if the log has lost none."""
    if lost_id := snapshot.find_lost_commit(night):
        return lost_id
    logged_id = snapshot.last_commit_id(night)
    if not logged_id or not commit_ids or logged_id in commit_ids:
        return None
    # Either the id in the log is damaged, or its history is gone. If the history is gone, committing an earlier one
    # would take the night back in time, so that is done only if it changes no rows.
    newest_id = max(commit_ids)
    return newest_id if _history_matches_table(snapshot, night, newest_id) else None


def _history_matches_table(snapshot: Snapshot, night: date, commit_id: int) -> bool:
    """Return whether the table holds exactly the rows that this history of the night calls for."""
    history = snapshot.store.history_file(night, commit_id).find_intact()
    if history is None:
        return False
    if history.current is None:
        return night not in snapshot.files_by_night
    release = snapshot.store.manifest_file(night, history.current.manifest_name).find_intact()
    return release is not None and NightInTable(snapshot, night).holds(release)


def _verify_histories(snapshot: Snapshot, night: date, commit_ids: set[int]) -> Iterator[Finding]:
    """Check the committed history, which has to exist, and the night's other histories, which need not."""
    logged_id = snapshot.last_commit_id(night)
    if logged_id:
        file = snapshot.store.history_file(night, logged_id)
        for read_copy in (file.primary.load, file.backup.find):
            if problem := _describe_damage(read_copy):
                yield Finding(FindingKind.HISTORY, night, str(logged_id), problem)
    for commit_id in sorted(commit_ids):
        if commit_id == logged_id:
            continue
        file = snapshot.store.history_file(night, commit_id)
        for copy in (file.primary, file.backup):
            if problem := _describe_damage(copy.find):
                yield Finding(FindingKind.SPARE, night, copy.name, problem)


def _verify_releases(store: Store, night: date, history: History) -> Iterator[Finding]:
    """Check each release of a night, published or not, apart from those whose files only wait to be deleted."""
    obsolete = {
        entry.manifest_name for entry in history.entries if entry.vacuumed or entry.state == ReleaseState.REBUILT
    }
    published = {entry.manifest_name for entry in history.entries}
    for name in sorted(published.union(store.manifest_files(night)) - obsolete):
        file = store.manifest_file(night, name)
        if problem := _describe_damaged_copy(file):
            yield Finding(FindingKind.MANIFEST, night, name, problem)
        try:
            release = file.load()
        except DamagedError:
            continue

        if problem := _describe_damage(_require_intact_release, store, release):
            yield Finding(FindingKind.RELEASE, night, name, problem)
        elif name in published and not upgrading.has_row_checksums(release):
            yield Finding(FindingKind.NO_CHECKSUMS, night, name, f"Release {release.release_id} has no checksums.")
        # `report_name` names the release's HTML report, and survives a block or a repair.
        if not store.exists(store.report_file(night, release.report_name)):
            continue
        if problem := _describe_damage(store.read_report, night, release.report_name):
            yield Finding(FindingKind.REPORT, night, name, problem)


def _require_intact_release(store: Store, release: Manifest) -> None:
    """Read a release's rows, texts and lists in full, and raise a DamagedError for the first that is damaged."""
    table_files.require_intact(store, release)
    if release.unfiltered:  # Lifting a block goes back to the rows from before it.
        table_files.require_intact(store, release.without_block_filtering)
    store.require_intact(release.text_files)
    for release_model in release.models.values():
        if release_model.lists:
            upgrading.check_and_upgrade_lists(store, release_model.lists)
    if cross_check.rows_contradict_lists(store, release):
        raise DamagedError.for_file(f"Release {release.release_id}", "has rows that its lists do not give")


def _verify_rows_in_table(snapshot: Snapshot, night: date, history: History) -> Iterator[Finding]:
    """Check that the table holds the night's current release and nothing else, without any blocked document."""
    current = history.current
    release = snapshot.store.manifest_file(night, current.manifest_name).find_intact() if current else None
    if problem := checks.describe_block_problem(snapshot, night, release):
        yield Finding(FindingKind.BLOCKED, night, "", problem)
    if current and not release:
        return  # The damaged manifest has been reported, and there is nothing to compare the table with.

    in_table = NightInTable(snapshot, night)
    if in_table.holds(release):
        if release:
            yield from _verify_file_statistics(snapshot, release)
    elif commit := in_table.describe_foreign_commit():
        problem = (
            f"The rows of {night} were changed by {commit}. Readers get the changed rows. "
            f"`nightfuse run --night {night} --republish` undoes the change."
        )
        yield Finding(FindingKind.OTHER_WRITER, night, commit, problem)
    else:
        problem = f"The Delta log names other files for {night} than were committed."
        yield Finding(FindingKind.LOG, night, snapshot.store.delta_log(), problem)


def _verify_file_statistics(snapshot: Snapshot, release: Manifest) -> Iterator[Finding]:
    """Compare the log's statistics with the manifest. Other engines use them to skip files, and would miss rows."""
    action_by_path = {action["path"]: action for action in snapshot.add_actions.to_pylist()}
    for file in release.files:
        action = action_by_path[file.path]
        logged = [action.get(name) for name in ("size_bytes", "num_records", "min.query_id", "max.query_id")]
        if logged != [file.bytes, file.rows, file.first_query, file.last_query]:
            commit_id = snapshot.last_commit_id(release.night)
            problem = f"The Delta log has the wrong size or statistics for {file.path}."
            yield Finding(FindingKind.COMMIT, release.night, str(commit_id), problem)


def _verify_lists(store: Store, night: date) -> Iterator[Finding]:
    """Check all compacted lists of a night, including those that no release uses, since a later run may."""

    def check_lists(file: RecordFile[CompactedLists]) -> None:
        upgrading.check_and_upgrade_lists(store, file.load())

    for model in store.models_with_lists(night):
        for file in store.lists_files(night, model):
            if problem := _describe_damage(check_lists, file):
                yield Finding(FindingKind.LISTS, night, file.name, problem)


def _verify_run_records(store: Store, night: date) -> Iterator[Finding]:
    record_names = [name for files in store.run_files(night).values() for name in files if name.endswith(".json")]
    for name in record_names:
        if problem := _describe_damage(RecordFile(store, name, Record).find):
            yield Finding(FindingKind.SPARE, night, name, problem)
