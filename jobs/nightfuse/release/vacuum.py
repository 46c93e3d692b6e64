"""Remove what has not been current for a while: superseded, held and abandoned files."""

import logging
import time
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import partial

from pyarrow import fs

from nightfuse import files
from nightfuse.config.project import Retention
from nightfuse.store import lists, manifest, table
from nightfuse.store.history import History
from nightfuse.store.lists import Lists
from nightfuse.store.records import now
from nightfuse.store.runs import FINISHED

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


def vacuum(store: str, retention: Retention, dry_run: bool = False) -> Removed:
    cutoff = now() - timedelta(days=retention.keep_days)
    snapshot, removed = table.Snapshot(store), Removed()
    removed.nights = list(snapshot.files)[: -retention.keep_nights] if retention.keep_nights else []
    for night in manifest.nights_under(store, "releases", "lists", "runs"):
        # Listed before the history is read: a file that comes later is not touched, and one that came earlier is
        # either in that history or belongs to a run that was unfinished when it was listed.
        found = _files_of(store, night)
        if _in_progress(found, _files_of(store, night, "runs"), min(cutoff, now() - _ABANDONED_AFTER)):
            removed.nights = [other for other in removed.nights if other != night]
            continue
        expire = partial(_expired, night, cutoff, retention.keep_nights)
        if expire(snapshot) and not dry_run:
            # Recorded before anything is deleted, so that a rollback cannot restore files that are going.
            table.change(store, night, expire)
        snapshot = snapshot.refreshed()
        history = (expire(snapshot) if dry_run else None) or snapshot.history(night)
        kept = _kept(snapshot, night, history, found, cutoff)
        # Records go before the files that they name.
        for name in sorted(found.keys() - kept, key=lambda name: not name.endswith(".json")):
            if found[name].mtime <= cutoff:
                removed.files.append(name)
                removed.bytes += found[name].size
                if not dry_run:
                    files.delete(f"{store}/{name}")
    if not dry_run:
        files.delete_empty_folders(store, removed.files)
    verb = "would remove" if dry_run else "removed"
    log.info("%s %s files, %s MB", verb, f"{len(removed.files):,}", f"{removed.bytes / 1e6:,.1f}")
    for night in removed.nights:
        log.info("%s %s out of the table", "would take" if dry_run else "took", night)
    return removed


def _files_of(store: str, night: date, *only: str) -> dict[str, fs.FileInfo]:
    folders = {name: f"{name}/{night}" for name in ("lists", "releases", "history", "runs")}
    folders["fused"] = f"fused/night={night}"
    return {
        f"{folders[kind]}/{name}": entry
        for kind in only or folders
        for name, entry in files.listing(f"{store}/{folders[kind]}").items()
        if entry.is_file
    }


def _in_progress(found: dict[str, fs.FileInfo], later: dict[str, fs.FileInfo], since: datetime) -> bool:
    """Whether a run was unfinished at any time while the files were listed."""
    notes = {name: entry for name, entry in (found | later).items() if name.startswith("runs/")}
    for name, entry in notes.items():
        finished = found.get(f"{name.rpartition('/')[0]}/{FINISHED}.json")
        if entry.mtime > since and (finished is None or finished.mtime_ns < entry.mtime_ns):
            return True
    return False


def _expired(night: date, cutoff: datetime, keep_nights: int | None, snapshot: table.Snapshot) -> History | None:
    """The night's history with what has run out marked, or None if nothing has."""
    history = before = snapshot.history(night)
    for index, entry in enumerate(before.entries):
        if entry.ended_at and entry.ended_at <= cutoff and not entry.vacuumed:
            history = history.changed(index, vacuumed=True)
    if keep_nights and night in list(snapshot.files)[:-keep_nights]:
        history = history.ended("expired")
    return None if history is before else history


def _kept(
    snapshot: table.Snapshot, night: date, history: History, found: dict[str, fs.FileInfo], cutoff: datetime
) -> set[str]:
    store = snapshot.store
    kept = {f"fused/{path}" for path in snapshot.files.get(night, [])}
    if marker := snapshot.marker(night):
        kept.add(table.history_location(store, night, marker).removeprefix(f"{store}/"))
        if time.time_ns() - marker < _READERS_NS:  # a marker is the time of its commit
            kept |= {name for name in found if name.startswith("history/")}
    vacuumed = {entry.manifest: entry.vacuumed for entry in history.entries}
    needed: list[tuple[str, Lists]] = []
    for release in manifest.of_night(store, night):
        if not vacuumed.get(release.name, release.created_at <= cutoff):
            kept |= {name for name in found if name.startswith(f"releases/{night}/{release.name}.")}
            kept |= {f"fused/{file.path}" for file in release.files}
            needed += [(model, member.lists) for model, member in release.models.items() if member.lists]
    # A model that brought no candidates can arrive after the release. Its lists may be the only copy of its dump.
    released = {model for model, _ in needed}
    for model in {name.split("/")[2] for name in found if name.startswith("lists/")}:
        for age, model_lists in enumerate(lists.kept(store, night, model)):
            if model_lists.created_at > cutoff or (history.current and age == 0 and model not in released):
                needed.append((model, model_lists))
    for model, model_lists in needed:
        kept |= {*model_lists.files, f"{lists.folder(night, model)}/{model_lists.id}.json"}
    return kept
