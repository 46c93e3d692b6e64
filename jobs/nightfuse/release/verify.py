"""Look for all that is wrong in a store. It changes nothing."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from enum import StrEnum

import pyarrow as pa

from nightfuse.engine import fusion
from nightfuse.errors import DamagedError
from nightfuse.fusion import kernel
from nightfuse.release import conform
from nightfuse.store import bucket_files, caches, delta, naming, outside, table_files
from nightfuse.store.history import History, ReleaseState
from nightfuse.store.manifest import Manifest
from nightfuse.store.records import Record
from nightfuse.store.store import RecordFile, Store
from nightfuse.store.table import Snapshot


class Kind(StrEnum):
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
    """Not a fault: format 1 has none."""


@dataclass(frozen=True)
class Finding:
    kind: Kind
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
        return [Finding(Kind.LOG, None, store.delta_log(), error.args[0])]
    findings = list(_of_store(snapshot))
    if findings and _fault(lambda: snapshot.blocks):
        return findings
    findings += [finding for each in nights for finding in _of_night(snapshot, each)]
    if night is None:
        if fault := _fault(RecordFile(store, store.vacuum_ledger(), Record).find):
            findings.append(Finding(Kind.SPARE, None, store.vacuum_ledger(), fault))
        for name in store.files_in(store.rerank_cache()) | store.files_in(store.vectors()):
            if name.endswith((caches.SEALED, caches.UNSEALED)) and (fault := _fault(caches.read, store, name)):
                findings.append(Finding(Kind.SPARE, None, name, fault))
            elif name.endswith(caches.UNSEALED):
                findings.append(Finding(Kind.UNSUMMED, None, name, f"{store.locate(name)} has no checksum."))
    return findings


def _require_our_table(snapshot: Snapshot, nights: list[date]) -> None:
    for night in nights:
        snapshot.marker(night)
    _ = snapshot.blocks_marker
    for name, entry in snapshot.store.files_in(snapshot.store.delta_log()).items():
        if name.endswith(".json") and not entry.size:  # Delta takes it for a commit that changes nothing
            raise DamagedError.of(snapshot.store.locate(name), "is empty")
    if snapshot.delta:
        with delta.reading(snapshot.store.table):
            columns = pa.schema(snapshot.delta.schema().to_arrow())
            for field in table_files.SCHEMA:
                is_yet_to_come = field.name == "chunk_id" and field.name not in columns.names
                if not is_yet_to_come and columns.field(field.name).type != field.type:
                    raise ValueError(f"the column {field.name} has another type")


def kept_twice(snapshot: Snapshot) -> dict[str, RecordFile]:
    """The store's own records."""
    store, marker, name = snapshot.store, snapshot.blocks_marker, naming.record_of(snapshot.store)
    found: list[RecordFile] = [store.blocks(marker)] if marker else []
    found += [name] if store.exists(name.name) or store.exists(name.copy.name) else []
    return {file.name: file for file in found}


def _of_store(snapshot: Snapshot) -> Iterator[Finding]:
    for name, file in kept_twice(snapshot).items():
        if fault := _fault(file.primary.load) or _fault(file.copy.find):
            yield Finding(Kind.RECORD, None, name, fault)


def _of_blocked(snapshot: Snapshot, night: date, release: Manifest | None) -> Iterator[Finding]:
    """It reads the rows that the table holds, and takes no record's word for them."""
    blocked, found = snapshot.blocks.blocked(release.fusion.document if release else None), set[str]()
    with suppress(DamagedError):  # which is a finding of its own
        if blocked and release and snapshot.shows(release):
            found = found.union(*(table_files.blocked_in(snapshot.store, release, f, blocked) for f in release.files))
        elif blocked:
            found = outside.blocked_in(snapshot, night, blocked)
    if found:
        yield Finding(Kind.BLOCKED, night, "", f"The rows of {night} hold {min(found)!r}, which is blocked.")
    elif release and snapshot.shows(release) and conform.lacks_unblocked(release, snapshot.blocks):
        yield Finding(Kind.BLOCKED, night, "", f"The rows of {night} may lack a document that was unblocked.")


def _matches_table(snapshot: Snapshot, night: date, marker: int) -> bool:
    """Return whether the table holds exactly the rows that this history of the night calls for."""
    history = snapshot.store.history(night, marker).find_sound()
    if history is None:
        return False
    if history.current is None:
        return night not in snapshot.files
    release = snapshot.store.manifest(night, history.current.manifest).find_sound()
    return release is not None and snapshot.shows(release)


def _of_night(snapshot: Snapshot, night: date) -> Iterator[Finding]:
    store, marker = snapshot.store, snapshot.marker(night)
    if fault := _fault(snapshot.require_history, night):
        yield Finding(Kind.LOST, night, "", f"{fault} Restore them, or run the night with --republish.")
    markers = store.markers(night)
    lost = snapshot.lost_commit(night)
    # Either the marker in the log is damaged, or its history is gone. In the second case, committing an earlier
    # history would take the night back, so that is done only if it changes no rows.
    if not lost and marker and markers and marker not in markers and _matches_table(snapshot, night, max(markers)):
        lost = max(markers)
    if lost:
        yield Finding(Kind.COMMIT, night, str(lost), f"The Delta log lacks the last commit of {night}.")
        return
    for each in {*markers, *filter(None, [marker])}:
        file = store.history(night, each)
        for one in (file.primary, file.copy):
            fault = _fault(one.load if each == marker and one.name == file.name else one.find)
            if fault:
                yield Finding(
                    Kind.HISTORY if each == marker else Kind.SPARE,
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
            fault = _fault(lambda record=record: bucket_files.require_sound(store, record.load()))
            if fault:
                yield Finding(Kind.LISTS, night, record.name, fault)
    for name in (name for notes in store.notes_of(night).values() for name in notes if name.endswith(".json")):
        if fault := _fault(RecordFile(store, name, Record).find):
            yield Finding(Kind.SPARE, night, name, fault)


def _of_releases(store: Store, night: date, history: History) -> Iterator[Finding]:
    gone = {entry.manifest for entry in history.entries if entry.vacuumed or entry.state == ReleaseState.REBUILT}
    published = {entry.manifest for entry in history.entries} - gone
    for name in sorted(published | store.manifest_files(night).keys() - gone):
        file = store.manifest(night, name)
        if fault := _fault(file.primary.load) or _fault(file.copy.find):
            yield Finding(Kind.MANIFEST, night, name, fault)
        if _fault(file.load):
            continue
        release = file.load()
        if fault := _fault(require_sound, store, release):
            yield Finding(Kind.RELEASE, night, name, fault)
        elif name in published and not all(data.checksum for data in release.files):
            yield Finding(Kind.UNSUMMED, night, name, f"Release {release.release_id} has no checksums.")
        if store.exists(store.report(night, release.report)) and (
            fault := _fault(store.read_report, night, release.report)
        ):
            yield Finding(Kind.REPORT, night, name, fault)


def require_sound(store: Store, release: Manifest) -> None:
    table_files.require_sound(store, release)
    if release.unfiltered:
        table_files.require_sound(store, release.as_made)
    store.require_sound(release.text_files)
    for member in release.models.values():
        if member.lists:
            bucket_files.require_sound(store, member.lists)
    if disagrees(store, release):
        raise DamagedError.of(f"Release {release.release_id}", "has rows that its lists do not give")


def disagrees(store: Store, release: Manifest) -> bool:
    """Without checksums, the lists and the rows vouch for each other: fused again, the one must give the other."""
    if all(data.checksum for data in release.files):
        return False
    columns = ["query_id", "doc_id", "score"]
    buckets = fusion.buckets_of(store, release.voters, release.votes, release.fusion.settings, len(release.files))
    for bucket, file in zip(buckets, release.files, strict=True):
        schema = kernel.schema(release.fusion.settings)
        fused = pa.Table.from_batches(bucket.rows(kernel.FusionCounts()), schema).select(columns)
        stored = pa.Table.from_batches(table_files.read(store, file, columns), fused.schema)
        if len(stored.join(fused, columns, join_type="left anti", use_threads=False)):
            return True
    return False


def _of_table(snapshot: Snapshot, night: date, history: History) -> Iterator[Finding]:
    """Whether the log says of the night what its manifest does."""
    entry = history.current
    release = snapshot.store.manifest(night, entry.manifest).find_sound() if entry else None
    if night in snapshot.files:
        yield from _of_blocked(snapshot, night, release)
    if entry and not release:
        return
    if release and snapshot.shows(release):
        told = {row["path"]: row for row in snapshot.added.to_pylist()}
        for file in release.files:
            said = [told[file.path].get(name) for name in ("size_bytes", "num_records", "min.query_id", "max.query_id")]
            if said != [file.bytes, file.rows, file.first_query, file.last_query]:
                yield Finding(
                    Kind.COMMIT, night, str(snapshot.marker(night)), f"The Delta log is wrong about {file.path}."
                )
    elif release or night in snapshot.files:
        if commit := outside.outside_commit(snapshot, night):
            advice = f"Readers get what it left. `nightfuse run --night {night} --republish` undoes it."
            yield Finding(Kind.OUTSIDE, night, commit, f"The rows of {night} were changed by {commit}. {advice}")
        else:
            yield Finding(
                Kind.LOG,
                night,
                snapshot.store.delta_log(),
                f"The Delta log names other files for {night} than were committed.",
            )
