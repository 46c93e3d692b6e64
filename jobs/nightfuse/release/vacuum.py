"""Remove what has not been current for a while: superseded, held and abandoned files."""

import logging
import time
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import partial

from pyarrow import fs

from nightfuse import files
from nightfuse.config.project import Retention
from nightfuse.store import table
from nightfuse.store.history import History, ReleaseState
from nightfuse.store.lists import Lists
from nightfuse.store.records import now
from nightfuse.store.runs import Finished, note_of
from nightfuse.store.store import Store

log = logging.getLogger("nightfuse.vacuum")

# A run that has left no note for this long is taken to be dead. It waits, and each job runs, for a day at most.
_ABANDONED_AFTER = timedelta(days=2)
# A reader that loaded the table just before a commit has yet to open the history that it names.
_READERS_NS = 3600 * 10**9


@dataclass
class Removed:
    files: list[str] = field(default_factory=list)
    bytes: int = 0
    nights: list[date] = field(default_factory=list)


def vacuum(store: Store, retention: Retention, dry_run: bool = False) -> Removed:
    cutoff = now() - timedelta(days=retention.keep_days)
    snapshot, removed = table.Snapshot(store), Removed()
    removed.nights = list(snapshot.files)[: -retention.keep_nights] if retention.keep_nights else []
    for night in store.nights():
        # Listed before the history is read: a file that comes later is not touched, and one that came earlier is
        # either in that history or belongs to a run that was unfinished when it was listed.
        found, notes = store.files_of(night), store.notes_of(night)
        found |= {name: entry for of_run in notes.values() for name, entry in of_run.items()}
        if _in_progress(store, night, found, min(cutoff, now() - _ABANDONED_AFTER)):
            removed.nights = [other for other in removed.nights if other != night]
            continue
        expire = partial(_expired, night, cutoff, retention.keep_nights)
        if expire(snapshot) and not dry_run:
            # Recorded before anything is deleted, so that a rollback cannot restore files that are going.
            table.change(store, night, expire)
        snapshot = snapshot.refreshed()
        history = (expire(snapshot) if dry_run else None) or snapshot.history(night)
        kept = _kept(snapshot, night, history, cutoff)
        # Records go before the files that they name.
        for name in sorted(found.keys() - kept, key=lambda name: not name.endswith(".json")):
            if found[name].mtime <= cutoff:
                removed.files.append(name)
                removed.bytes += found[name].size
                if not dry_run:
                    store.delete(name)
    if not dry_run:
        files.delete_empty_folders(store.root, removed.files)
    verb = "would remove" if dry_run else "removed"
    log.info("%s %s files, %s MB", verb, f"{len(removed.files):,}", f"{removed.bytes / 1e6:,.1f}")
    for night in removed.nights:
        log.info("%s %s out of the table", "would take" if dry_run else "took", night)
    return removed


def _in_progress(store: Store, night: date, found: dict[str, fs.FileInfo], since: datetime) -> bool:
    """Whether a run was unfinished at any time while the files were listed."""
    for run_id, notes in store.notes_of(night).items():
        finished = found.get(note_of(store, night, run_id, Finished).name)
        if any(note.mtime > since and not (finished and finished.mtime_ns >= note.mtime_ns) for note in notes.values()):
            return True
    return False


def _expired(night: date, cutoff: datetime, keep_nights: int | None, snapshot: table.Snapshot) -> History | None:
    """The night's history with what has run out marked, or None if nothing has."""
    history = before = snapshot.history(night)
    for index, entry in enumerate(before.entries):
        if entry.ended_at and entry.ended_at <= cutoff and not entry.vacuumed:
            history = history.changed(index, vacuumed=True)
    if keep_nights and night in list(snapshot.files)[:-keep_nights]:
        history = history.ended(ReleaseState.EXPIRED)
    return None if history is before else history


def _kept(snapshot: table.Snapshot, night: date, history: History, cutoff: datetime) -> set[str]:
    store = snapshot.store
    kept = set(map(store.table_file, snapshot.files.get(night, [])))
    if marker := snapshot.marker(night):
        kept.add(store.history(night, marker).name)
        if time.time_ns() - marker < _READERS_NS:  # a marker is the time of its commit
            kept |= store.files_in(store.history_folder(night)).keys()
    vacuumed = {entry.manifest: entry.vacuumed for entry in history.entries}
    needed: list[tuple[str, Lists]] = []
    for release in store.manifests(night):
        if not vacuumed.get(release.name, release.created_at <= cutoff):
            kept |= {store.manifest(night, release.name).name, store.report(night, release.name)}
            kept |= {store.table_file(file.path) for file in release.files}
            needed += [(model, member.lists) for model, member in release.models.items() if member.lists]
    # A model that brought no candidates can arrive after the release. Its lists may be the only copy of its dump.
    released = {model for model, _ in needed}
    for model in store.models_with_lists(night):
        for age, lists in enumerate(store.lists_of(night, model)):
            if lists.created_at > cutoff or (history.current and age == 0 and model not in released):
                needed.append((model, lists))
    for model, lists in needed:
        kept |= {*lists.files, store.lists(night, model, lists.id).name}
    return kept
