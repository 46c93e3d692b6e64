"""Look for all that is wrong in a store. It changes nothing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.format_1 import cross_check, upgrading
from nightfuse.internal.store import delta, model_caches, table_files, table_name
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import checks


class FindingKind(StrEnum):
    RECORD = "record"
    """Of the blocks, or of the table's name."""
    LOG = "Delta log"
    COMMIT = "commit"
    OUTSIDE = "outside commit"
    LOST = "lost night"
    HISTORY = "history"
    MANIFEST = "manifest"
    RELEASE = "release"
    LISTS = "lists"
    BLOCKED = "block"
    SINK = "sink"
    REPORT = "report"
    SPARE = "spare file"
    """One that nothing depends on, such as a cache or a run's note."""
    UNSUMMED = "no checksums"
    """This is not damage. A repair adds the checksums."""


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    night: date | None
    subject: str
    """A release's name, a history's marker or a file's name, as the kind has it."""
    problem: str


def _fault(attempt: Callable[..., object], *arguments: object) -> str | None:
    try:
        attempt(*arguments)
    except DamagedError as error:
        return error.args[0]
    return None


def verify(store: Store, night: date | None = None) -> list[Finding]:
    try:
        snapshot = Snapshot(store)
        nights = [night] if night else sorted({*store.nights(), *snapshot.files})
        _require_our_table(snapshot, nights)
    except DamagedError as error:
        return [Finding(FindingKind.LOG, None, store.delta_log(), error.args[0])]
    findings = list(_of_store(snapshot))
    if findings and _fault(lambda: snapshot.block_list):
        return findings
    findings += [finding for each in nights for finding in _of_night(snapshot, each)]
    if night is None:
        if fault := _fault(RecordFile(store, store.vacuum_ledger(), Record).find):
            findings.append(Finding(FindingKind.SPARE, None, store.vacuum_ledger(), fault))
        for name in store.list_files(store.rerank_cache()) | store.list_files(store.vectors()):
            if model_caches.is_cache_file(name) and (fault := _fault(model_caches.read, store, name)):
                findings.append(Finding(FindingKind.SPARE, None, name, fault))
            elif upgrading.is_old_cache(name):
                findings.append(Finding(FindingKind.UNSUMMED, None, name, f"{store.locate(name)} has no checksum."))
    return findings


def _require_our_table(snapshot: Snapshot, nights: list[date]) -> None:
    for night in nights:
        snapshot.last_commit_id(night)
    _ = snapshot.block_list_commit_id
    for name, entry in snapshot.store.list_files(snapshot.store.delta_log()).items():
        if name.endswith(".json") and not entry.size:  # Delta takes it for a commit that changes nothing
            raise DamagedError.for_file(snapshot.store.locate(name), "is empty")
    if snapshot.delta:
        with delta.translating_errors(snapshot.store.table):
            columns = pa.schema(snapshot.delta.schema().to_arrow())
            for field in table_files.SCHEMA:
                is_yet_to_come = field.name == "chunk_id" and field.name not in columns.names
                if not is_yet_to_come and columns.field(field.name).type != field.type:
                    raise ValueError(f"the column {field.name} has another type")


def records_with_backup(snapshot: Snapshot) -> dict[str, RecordFile]:
    """The store's own records."""
    store, marker, name = snapshot.store, snapshot.block_list_commit_id, table_name.record_file(snapshot.store)
    found: list[RecordFile] = [store.block_list_file(marker)] if marker else []
    found += [name] if store.exists(name.name) or store.exists(name.backup.name) else []
    return {file.name: file for file in found}


def _of_store(snapshot: Snapshot) -> Iterator[Finding]:
    for name, file in records_with_backup(snapshot).items():
        if fault := _fault(file.primary.load) or _fault(file.backup.find):
            yield Finding(FindingKind.RECORD, None, name, fault)


def _matches_table(snapshot: Snapshot, night: date, marker: int) -> bool:
    """Return whether the table holds exactly the rows that this history of the night calls for."""
    history = snapshot.store.history_file(night, marker).find_intact()
    if history is None:
        return False
    if history.current is None:
        return night not in snapshot.files
    release = snapshot.store.manifest_file(night, history.current.manifest).find_intact()
    return release is not None and NightInTable(snapshot, night).holds(release)


def _of_night(snapshot: Snapshot, night: date) -> Iterator[Finding]:
    store, marker = snapshot.store, snapshot.last_commit_id(night)
    if fault := _fault(snapshot.require_history, night):
        yield Finding(FindingKind.LOST, night, "", f"{fault} Restore them, or run the night with --republish.")
    markers = store.history_commits(night)
    lost = snapshot.find_lost_commit(night)
    # Either the marker in the log is damaged, or its history is gone. In the second case, committing an earlier
    # history would take the night back, so that is done only if it changes no rows.
    if not lost and marker and markers and marker not in markers and _matches_table(snapshot, night, max(markers)):
        lost = max(markers)
    if lost:
        yield Finding(FindingKind.COMMIT, night, str(lost), f"The Delta log lacks the last commit of {night}.")
        return
    for each in {*markers, *filter(None, [marker])}:
        file = store.history_file(night, each)
        for one in (file.primary, file.backup):
            fault = _fault(one.load if each == marker and one.name == file.name else one.find)
            if fault:
                yield Finding(
                    FindingKind.HISTORY if each == marker else FindingKind.SPARE,
                    night,
                    str(each) if each == marker else one.name,
                    fault,
                )
    if _fault(snapshot.recorded_history, night):
        return
    history = snapshot.recorded_history(night)
    yield from _of_releases(store, night, history)
    yield from _of_table(snapshot, night, history)
    for model in store.models_with_lists(night):
        for record in store.lists_files(night, model):
            fault = _fault(lambda record=record: upgrading.check_and_upgrade_lists(store, record.load()))
            if fault:
                yield Finding(FindingKind.LISTS, night, record.name, fault)
    for name in (name for notes in store.run_files(night).values() for name in notes if name.endswith(".json")):
        if fault := _fault(RecordFile(store, name, Record).find):
            yield Finding(FindingKind.SPARE, night, name, fault)


def _of_releases(store: Store, night: date, history: History) -> Iterator[Finding]:
    gone = {entry.manifest for entry in history.entries if entry.vacuumed or entry.state == ReleaseState.REBUILT}
    published = {entry.manifest for entry in history.entries} - gone
    for name in sorted(published | store.manifest_files(night).keys() - gone):
        file = store.manifest_file(night, name)
        if fault := _fault(file.primary.load) or _fault(file.backup.find):
            yield Finding(FindingKind.MANIFEST, night, name, fault)
        if _fault(file.load):
            continue
        release = file.load()
        if fault := _fault(require_intact, store, release):
            yield Finding(FindingKind.RELEASE, night, name, fault)
        elif name in published and not upgrading.has_row_checksums(release):
            yield Finding(FindingKind.UNSUMMED, night, name, f"Release {release.release_id} has no checksums.")
        if store.exists(store.report_file(night, release.report_name)) and (
            fault := _fault(store.read_report, night, release.report_name)
        ):
            yield Finding(FindingKind.REPORT, night, name, fault)


def require_intact(store: Store, release: Manifest) -> None:
    table_files.require_intact(store, release)
    if release.unfiltered:
        table_files.require_intact(store, release.without_block_filtering)
    store.require_intact(release.text_files)
    for member in release.models.values():
        if member.lists:
            upgrading.check_and_upgrade_lists(store, member.lists)
    if cross_check.rows_contradict_lists(store, release):
        raise DamagedError.for_file(f"Release {release.release_id}", "has rows that its lists do not give")


def _of_table(snapshot: Snapshot, night: date, history: History) -> Iterator[Finding]:
    """Whether the log says of the night what its manifest does."""
    entry = history.current
    release = snapshot.store.manifest_file(night, entry.manifest).find_intact() if entry else None
    if problem := checks.describe_block_problem(snapshot, night, release):
        yield Finding(FindingKind.BLOCKED, night, "", problem)
    if entry and not release:
        return
    in_table = NightInTable(snapshot, night)
    if release and in_table.holds(release):
        told = {row["path"]: row for row in snapshot.add_actions.to_pylist()}
        for file in release.files:
            said = [told[file.path].get(name) for name in ("size_bytes", "num_records", "min.query_id", "max.query_id")]
            if said != [file.bytes, file.rows, file.first_query, file.last_query]:
                yield Finding(
                    FindingKind.COMMIT,
                    night,
                    str(snapshot.last_commit_id(night)),
                    f"The Delta log is wrong about {file.path}.",
                )
    elif not in_table.holds(release):
        if commit := in_table.describe_foreign_commit():
            advice = f"Readers get what it left. `nightfuse run --night {night} --republish` undoes it."
            yield Finding(FindingKind.OUTSIDE, night, commit, f"The rows of {night} were changed by {commit}. {advice}")
        else:
            yield Finding(
                FindingKind.LOG,
                night,
                snapshot.store.delta_log(),
                f"The Delta log names other files for {night} than were committed.",
            )
