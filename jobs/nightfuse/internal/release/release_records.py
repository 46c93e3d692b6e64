"""Find every record that describes a release, for the operations that change such records in place.

These are the manifests, whether their release is published, held or replaced, and the drafts that runs have saved.
"""

from dataclasses import dataclass
from datetime import date

from nightfuse.errors import DamagedError
from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.history import ReleaseState
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.runs import rewrite_record, run_record_name
from nightfuse.internal.store.table import Snapshot


@dataclass(frozen=True)
class ReleaseRecord:
    """A manifest or a draft, and its file.

    Attributes:
        file: The record's file.
        release: What the file holds.
        is_needed: Whether the release is published or can be restored. Damage to any other release's files is no
            reason to stop, because nothing is going to repair it.
    """

    file: RecordFile
    release: Draft
    is_needed: bool

    def update(self, **fields: object) -> None:
        """Give some of the release's fields new values in its file, if they differ."""
        release = self.release.model_copy(update=fields)
        if release != self.release:
            rewrite_record(self.file, release)


def load_release_records(snapshot: Snapshot, night: date) -> list[ReleaseRecord]:
    """Return the intact manifests and drafts of a night.

    Raises:
        DamagedError: The night's history, or the manifest of a needed release, cannot be read.
    """
    store = snapshot.store
    snapshot.require_no_lost_commit(night)
    entries = snapshot.recorded_history(night).entries
    needed = {entry.manifest_name for entry in entries if not entry.vacuumed and entry.state != ReleaseState.REBUILT}
    manifest_files = store.manifest_files(night)
    if missing := needed - manifest_files.keys():
        raise DamagedError.for_file(store.locate(store.manifest_file(night, min(missing)).name), "is missing")

    records = []
    for name, manifest_file in manifest_files.items():
        manifest = manifest_file.load() if name in needed else manifest_file.find_intact()
        if manifest:
            records.append(ReleaseRecord(manifest_file, manifest, is_needed=name in needed))
    for name in store.list_files(store.runs_folder(night)):
        draft_file = RecordFile(store, name, Draft)
        draft = draft_file.find_intact() if name.endswith(f"/{run_record_name(Draft)}") else None
        if draft:
            records.append(ReleaseRecord(draft_file, draft, is_needed=False))
    return records


def load_all_release_records(snapshot: Snapshot) -> list[ReleaseRecord]:
    """Return the result of `load_release_records` for every night."""
    return [record for night in snapshot.store.nights() for record in load_release_records(snapshot, night)]
