"""Which of a night's files are still of use. A record that cannot be read raises, since it may name any of them."""

import time
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import NamedTuple

from pyarrow import fs

from nightfuse.internal.format_1.releases import may_have_been_published
from nightfuse.internal.store import other_writers
from nightfuse.internal.store.history import History, ReleaseState
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot

# A writer that has been silent for this long is taken to be dead. A run waits, and each job runs, for a day at most.
ABANDONED_AFTER = timedelta(days=2)
# A reader that loaded the table just before a commit has yet to open the history that it names.
READERS_NS = 3600 * 10**9


class RetainedFiles(NamedTuple):
    needed: set[str]
    """For as long as the history stays as it is."""
    waiting: set[str]
    """Only until some time has passed."""


def find_retained_files(
    snapshot: Snapshot, night: date, history: History, found: Mapping[str, fs.FileInfo], cutoff: datetime
) -> RetainedFiles:
    store, marker = snapshot.store, snapshot.last_commit_id(night) or 0
    in_table = set(map(store.table_file, snapshot.files.get(night, [])))
    kept = RetainedFiles({*in_table, store.published_flag(night)}, set())
    is_kept = {entry.manifest: not entry.vacuumed for entry in history.entries}
    for other in store.history_commits(night):
        file = store.history_file(night, other)
        if other >= marker:
            kept.needed.update([file.name, file.backup.name])
        elif time.time_ns() - marker < READERS_NS:
            kept.waiting.update([file.name, file.backup.name])
        # Its writer probably died before the commit. But the log may also have lost the commit.
        if other > marker and (entry := file.load().current):
            is_kept.setdefault(entry.manifest, True)

    is_altered = other_writers.NightInTable(snapshot, night).has_changed_rows()
    foreign_files = [name for name in found if other_writers.is_foreign_file(store, name)]
    for name in foreign_files:  # another writer may yet commit it, or readers may still be on it
        if is_altered or marker > cutoff.timestamp() * 1e9 or found[name].mtime > now() - ABANDONED_AFTER:
            kept.waiting.add(name)

    released: set[str] = set()
    replaced = {entry.manifest for entry in history.entries if entry.state == ReleaseState.REBUILT}
    for name, manifest in store.manifest_files(night).items():
        if is_kept.get(name) is False and not is_altered:  # a RESTORE can bring back any release
            continue
        release = manifest.find_intact() if name in replaced else manifest.load()
        if release is None:
            kept.waiting.update([manifest.name, manifest.backup.name])
        elif name in is_kept or release.created_at > cutoff or (not marker and may_have_been_published(release)):
            (kept.needed if is_kept.get(name) else kept.waiting).update(_files_of(store, release))
            released.update(model for model, member in release.models.items() if member.lists)
    for entry in history.entries:
        if not (entry.vacuumed or entry.manifest in replaced):
            store.manifest_file(
                night, entry.manifest
            ).load()  # if it is gone, nothing says which files are that release's

    for model in store.models_with_lists(night):
        records = [file.load() for file in store.lists_files(night, model)]
        for age, lists in enumerate(sorted(records, key=lambda lists: lists.created_at, reverse=True)):
            names = {store.lists_file(night, model, lists.id).name, *(file.name for file in lists.files)}
            # A model that brought no candidates can arrive after the release. These may be the only copy of its dump.
            if kept.needed.issuperset(lists.buckets) or (history.current and age == 0 and model not in released):
                kept.needed.update(names)
            elif lists.created_at > cutoff or kept.waiting.issuperset(lists.buckets):
                kept.waiting.update(names)
    return kept


def _files_of(store: Store, release: Manifest) -> set[str]:
    manifest = store.manifest_file(release.night, release.name)
    lists = [file.name for member in release.models.values() if member.lists for file in member.lists.files]
    data = [store.table_file(file.path) for file in release.files + release.without_block_filtering.files]
    return {manifest.name, manifest.backup.name, store.report_file(release.night, release.report_name), *lists, *data}
