"""Decide which of a night's files vacuum has to leave. Nothing here changes the store.

`night_vacuum` is the caller. A night's files are its histories (which say what release is current), its releases'
manifests and rankings, and its compacted lists (the stored copy of each model's hits). `store.store` has the layout.

The rules only name files to keep, and vacuum deletes the other files once they are old enough. A record that cannot be
read may name any file, so it raises a `DamagedError`, and vacuum then leaves the whole night alone.

The package `format_1` handles the files that version 0.1.0 wrote, which have no checksums.
"""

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

# A writer that has been silent for this long counts as dead. No wait for dumps, and no job, takes over a day.
ABANDONED_AFTER = timedelta(days=2)
# A reader that loaded the table just before a commit has yet to open the history or block list that its version names.
# So those files stay for an hour after they are replaced. The unit is nanoseconds, as in a commit id (`store.commits`).
READER_GRACE_NS = 3600 * 10**9


class RetainedFiles(NamedTuple):
    """The names of the files that must not be deleted now.

    Attributes:
        needed: The files that stay for as long as the night's history does not change.
        waiting: The files that stay only until more time has passed, so that vacuum has to look at the night again.
    """

    needed: set[str]
    waiting: set[str]


def find_retained_files(
    snapshot: Snapshot, night: date, history: History, night_files: Mapping[str, fs.FileInfo], cutoff: datetime
) -> RetainedFiles:
    """Return the files of a night that are still of use.

    Args:
        snapshot: The newest version of the table.
        night: The night.
        history: The night's history, in which the releases that may be deleted are marked as `vacuumed`.
        night_files: The night's files, by name.
        cutoff: The time `keep_days` ago. Unpublished releases and unused lists stay if they were made after it.

    Raises:
        DamagedError: A history, a manifest or a record of lists cannot be read.
    """
    store = snapshot.store
    files_in_table = {store.table_file(path) for path in snapshot.files_by_night.get(night, [])}
    retained = RetainedFiles(needed={*files_in_table, store.published_flag(night)}, waiting=set())
    rules = _RetentionRules(snapshot, night, history, cutoff, retained)

    uncommitted_manifests = rules.retain_histories()
    rules.retain_foreign_files(night_files)
    released_models = rules.retain_releases(uncommitted_manifests)
    # The lists come last, because they stay if a retained release was fused from them.
    rules.retain_lists(released_models)
    return retained


class _RetentionRules:
    """The rule for each kind of file. Every method adds names to `retained`."""

    def __init__(
        self, snapshot: Snapshot, night: date, history: History, cutoff: datetime, retained: RetainedFiles
    ) -> None:
        self._store = snapshot.store
        self._night = night
        self._history = history
        self._cutoff = cutoff
        self._retained = retained
        self._last_commit_id = snapshot.last_commit_id(night) or 0
        self._is_changed_by_other_writer = other_writers.NightInTable(snapshot, night).has_changed_rows()

    def retain_histories(self) -> set[str]:
        """Retain the committed history, any later ones, and the earlier ones that a reader may be about to open.

        Returns:
            The manifests that are current in a history later than the committed one. The writer of such a history
            probably died before its commit. But the log may instead have lost the commit, so the release has to stay.
        """
        uncommitted_manifests = set()
        for commit_id in self._store.history_commits(self._night):
            file = self._store.history_file(self._night, commit_id)
            if commit_id >= self._last_commit_id:
                self._retained.needed.update([file.name, file.backup.name])
            elif time.time_ns() - self._last_commit_id < READER_GRACE_NS:
                self._retained.waiting.update([file.name, file.backup.name])
            if commit_id > self._last_commit_id:
                current = file.load().current
                if current:
                    uncommitted_manifests.add(current.manifest_name)
        return uncommitted_manifests

    def retain_foreign_files(self, night_files: Mapping[str, fs.FileInfo]) -> None:
        """Retain what other Delta writers have put into the night's folder, while anyone could be using it."""
        # A commit id is a time in nanoseconds. Readers may still be on the files that a recent commit has replaced.
        is_last_commit_recent = self._last_commit_id > self._cutoff.timestamp() * 1e9
        for name, info in night_files.items():
            if not other_writers.is_foreign_file(self._store, name):
                continue
            may_yet_be_committed = info.mtime > now() - ABANDONED_AFTER
            if self._is_changed_by_other_writer or is_last_commit_recent or may_yet_be_committed:
                self._retained.waiting.add(name)

    def retain_releases(self, uncommitted_manifests: set[str]) -> set[str]:
        """Retain the files of each release that is not marked as vacuumed, and of recent unpublished releases.

        Returns:
            The models that have lists in a retained release.
        """
        entries = self._history.entries
        # A manifest's entry in the committed history overrides its presence in `uncommitted_manifests`.
        is_needed = dict.fromkeys(uncommitted_manifests, True) | {
            entry.manifest_name: not entry.vacuumed for entry in entries
        }
        rebuilt_manifests = {entry.manifest_name for entry in entries if entry.state == ReleaseState.REBUILT}

        released_models: set[str] = set()
        for name, file in self._store.manifest_files(self._night).items():
            is_vacuumed = name in is_needed and not is_needed[name]
            # Another writer's RESTORE can bring back any release, so all of them wait while the night is changed.
            if is_vacuumed and not self._is_changed_by_other_writer:
                continue
            # A manifest may have been rebuilt because it was damaged, and that damage must not stop vacuum.
            release = file.find_intact() if name in rebuilt_manifests else file.load()
            if release is None:
                self._retained.waiting.update([file.name, file.backup.name])
                continue
            if is_needed.get(name):
                self._retained.needed.update(_list_release_files(self._store, release))
            elif is_vacuumed or self._must_unpublished_release_wait(release):
                self._retained.waiting.update(_list_release_files(self._store, release))
            else:
                continue
            released_models.update(
                model_name for model_name, release_model in release.models.items() if release_model.lists
            )

        # The loop above saw only the manifests that exist. Without its manifest, a release's files would look unused.
        for entry in entries:
            if not entry.vacuumed and entry.manifest_name not in rebuilt_manifests:
                self._store.manifest_file(self._night, entry.manifest_name).load()
        return released_models

    def retain_lists(self, released_models: set[str]) -> None:
        """Retain the compacted lists that a retained release uses, that are recent, or that no release has used yet."""
        needed, waiting = self._retained
        for model in self._store.models_with_lists(self._night):
            lists_records = [file.load() for file in self._store.lists_files(self._night, model)]
            lists_records.sort(key=lambda lists_record: lists_record.created_at, reverse=True)
            # A model that adds no hits to the fusion can arrive after the night is published, so that no release names
            # its lists. The newest of them may be the only copy of its dump.
            has_arrived_late = self._history.current is not None and model not in released_models
            for lists_record in lists_records:
                record_name = self._store.lists_file(self._night, model, lists_record.id).name
                names = {record_name, *(file.name for file in lists_record.files)}
                if needed.issuperset(lists_record.buckets) or (has_arrived_late and lists_record is lists_records[0]):
                    needed.update(names)
                elif lists_record.created_at > self._cutoff or waiting.issuperset(lists_record.buckets):
                    waiting.update(names)

    def _must_unpublished_release_wait(self, release: Manifest) -> bool:
        """Return whether a release that no history names is recent, or may belong to a history that was lost."""
        return release.created_at > self._cutoff or (not self._last_commit_id and may_have_been_published(release))


def _list_release_files(store: Store, release: Manifest) -> set[str]:
    """Return the names of a release's manifest, report, lists and rows, including the rows from before any takedown."""
    manifest = store.manifest_file(release.night, release.name)
    # `report_name` names the release's HTML report, and survives a block or a repair.
    report = store.report_file(release.night, release.report_name)
    list_files = [
        file.name
        for release_model in release.models.values()
        if release_model.lists
        for file in release_model.lists.files
    ]
    row_files = [store.table_file(file.path) for file in release.files + release.without_block_filtering.files]
    return {manifest.name, manifest.backup.name, report, *list_files, *row_files}
