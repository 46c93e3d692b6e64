"""Repair the JSON records that the store keeps twice: histories, manifests, the block list and the table's name.

`repair` calls this. A manifest describes one release (a version of a night's rankings), and a night's history says
which release is current. Usually one copy is intact, and replaces the other. If both are damaged, a manifest can still
be recovered from the draft that its run saved before the audit, and a history can be reconstructed from the manifests
and the table.
"""

from contextlib import suppress
from datetime import date

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.integrity.verify import list_store_records
from nightfuse.internal.release import exclusions
from nightfuse.internal.store.folder import R, RecordFile
from nightfuse.internal.store.history import History, ReleaseState, RollbackExclusion
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot


def set_aside(store: Store, name: str, keep_original: bool = False) -> None:
    """Move a file, if it exists, to the folder `damaged/`, from which only an erasure removes it.

    The copy is written before the original is deleted, so an interruption loses nothing.
    """
    if not store.exists(name):
        return
    store.write(f"{store.damaged_folder()}/{now():%Y%m%dT%H%M%S%f}/{name}", store.read(name))
    if not keep_original:
        store.delete(name)


def set_aside_both_copies(store: Store, file: RecordFile[R]) -> None:
    """Move a record and its backup to the folder `damaged/`."""
    set_aside(store, file.name)
    set_aside(store, file.backup.name)


def repair_store_record(store: Store, file_name: str) -> None:
    """Restore a record of the whole store from its intact copy, or raise a NightfuseError if it has none."""
    if _restore_from_intact_copy(store, list_store_records(Snapshot(store))[file_name]):
        return
    if file_name == store.table_name_file():
        raise NightfuseError("`nightfuse adopt` writes it again.")
    raise NightfuseError("Restore it from a backup.")


def repair_manifest(store: Store, night: date, name: str) -> None:
    """Restore a manifest from its intact copy or from its run's draft. If it was never published, set it aside instead.

    Raises:
        NightfuseError: The release was published, and has neither an intact copy nor a draft.
    """
    file = store.manifest_file(night, name)
    if _restore_from_intact_copy(store, file):
        return
    drafts = [draft for draft in _load_drafts(store, night) if draft.name == name]
    was_published = any(entry.manifest_name == name for entry in Snapshot(store).effective_history(night).entries)
    if was_published and not drafts:
        raise NightfuseError(f"It has no intact copy. `nightfuse run --night {night}` rebuilds a current release.")
    set_aside_both_copies(store, file)
    if was_published:
        file.save(drafts[0])


def repair_history(store: Store, night: date, commit_id: int) -> None:
    """Restore the history that the Delta log names from its intact copy, or else reconstruct it.

    The reconstruction starts from the last earlier history that can be read, and adds the releases that it does not
    have. The release whose files the table holds becomes current. The table itself is not changed.

    Raises:
        NightfuseError: The table has rows for the night, but no manifest or draft names their files.
    """
    snapshot = Snapshot(store)
    file = store.history_file(night, commit_id)
    if _restore_from_intact_copy(store, file):
        return

    history = _load_earlier_history(store, night, commit_id)
    releases = _load_publishable_releases(store, night)
    in_table = NightInTable(snapshot, night)
    served = next(filter(in_table.holds, reversed(releases)), None)
    if served is None:
        # The manifest may have been lost together with the history.
        served = next(filter(in_table.holds, _load_drafts(store, night)), None)
        if served:
            store.manifest_file(night, served.name).save(served)
            releases.append(served)
    if served is None and night in snapshot.files_by_night:
        raise NightfuseError(
            "No manifest names the files that the table has for that night. Restore its history, or move the "
            "Delta log away, repair again, and run the night with --republish."
        )

    # An exclusion is a rollback's ban on publishing the same release or dump again.
    earlier_exclusions = exclusions.read_exclusions(store, night, history)
    history = _add_missing_releases(history, releases, served)
    history = _roll_back_to(store, night, history, served, earlier_exclusions)
    set_aside_both_copies(store, file)
    file.save(history)


def _restore_from_intact_copy(store: Store, file: RecordFile[R]) -> bool:
    """Replace a record's damaged or missing copy with the other one, and return False if neither is intact."""
    record = file.primary.find_intact() or file.backup.find_intact()
    if record is None:
        return False
    for copy in (file.primary, file.backup):
        if copy.find_intact() is None:
            set_aside(store, copy.name)
            copy.save(record)
    return True


def _load_drafts(store: Store, night: date) -> list[Manifest]:
    """Return the drafts that the night's runs have saved, if their files of rows are still there.

    A draft is a release's manifest as it was before the audit, so only the audit's results are missing from it.
    """
    record_names = [name for files in store.run_files(night).values() for name in files if name.endswith(".json")]
    drafts = []
    for name in record_names:
        with suppress(DamagedError):  # The run's other records do not parse as a manifest.
            drafts.append(RecordFile(store, name, Manifest).load())
    return [draft for draft in drafts if not store.find_missing_or_wrong_size(map(store.data_file, draft.files))]


def _load_earlier_history(store: Store, night: date, commit_id: int) -> History:
    """Return the night's last intact history before this commit, or an empty history if there is none."""
    earlier_ids = [other for other in store.history_commits(night) if other < commit_id]
    for earlier_id in sorted(earlier_ids, reverse=True):
        history = store.history_file(night, earlier_id).find_intact()
        if history:
            return history
    return History(exclusions=[])


def _load_publishable_releases(store: Store, night: date) -> list[Manifest]:
    """Return the night's intact manifests, oldest first, apart from those of held releases and dry runs."""
    manifests = [file.find_intact() for file in store.manifest_files(night).values()]
    releases = [release for release in manifests if release and not release.held and not release.dry_run]
    return sorted(releases, key=lambda release: release.created_at)


def _add_missing_releases(history: History, releases: list[Manifest], served: Manifest | None) -> History:
    """Return the history with an entry for each of these releases, as if they had been published one after another."""
    # A takedown or a repair gives a release another manifest with the same report name (the name of its HTML report).
    # Only one of them gets the entry: the one that the table holds, or else the last.
    chosen_by_report = {release.report_name: release for release in releases}
    if served:
        chosen_by_report[served.report_name] = served
    report_by_manifest = {release.name: release.report_name for release in releases}

    for report_name, release in chosen_by_report.items():
        listed_manifests = [entry.manifest_name for entry in history.entries]
        listed_reports = [report_by_manifest.get(name) for name in listed_manifests]
        if report_name not in listed_reports:
            history = history.with_published(release)
        elif release.name not in listed_manifests:
            history = history.with_rebuilt(listed_reports.index(report_name), release)
    return history


def _roll_back_to(
    store: Store, night: date, history: History, served: Manifest | None, earlier_exclusions: list[RollbackExclusion]
) -> History:
    """Return the history in which the release that the table holds is current, or none is if it holds none.

    Any later release is taken to have been rolled back, and is excluded again so that the next run does not publish it.
    """
    served_index = -1
    restored = None
    if served:
        served_index = [entry.manifest_name for entry in history.entries].index(served.name)
        restored = history.entries[served_index]

    all_exclusions = list(earlier_exclusions)
    for index, entry in enumerate(history.entries):
        if index > served_index and entry.state in (ReleaseState.CURRENT, ReleaseState.SUPERSEDED):
            all_exclusions.append(exclusions.build_exclusion(store, night, entry, restored))
            history = history.with_entry_changed(index, state=ReleaseState.ROLLED_BACK, ended_at=now())
    if served:
        history = history.with_current_ended(ReleaseState.SUPERSEDED)
        history = history.with_entry_changed(served_index, state=ReleaseState.CURRENT, ended_at=None)
    return history.with_exclusions(all_exclusions)
