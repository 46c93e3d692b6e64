"""Tell whether a model's dump is complete, and whether it has changed since it was read. Nothing is written here.

A dump is a model's files of hits for one night. The stages `wait`, `ingest`, `compact` and `publish` ask about it.

A dump is complete when none of its files is still being written, and one of these holds:

- It is a Delta table, whose log lists only finished files.
- It is a folder with a marker, usually `_SUCCESS`, that is at least as new as all of its files.
- Its files have not changed for `quiet_seconds`, which is called the quiet period. This applies to a single file, a
  glob, a model with `marker: null`, and a folder whose files are newer than its marker.

An incremental dump that was cut short looks like one with fewer changes, which no audit can notice. The quiet period is
therefore enough for it only with `marker: null`.

Files that several nights or models share must also hold a row that the model's `where` selects.

The `wait` stage saves `ListingFirstSeen` and `Searched` as run records (JSON files in the run's folder), so that one
look at a dump can build on the previous one.
"""

import os
import time
from dataclasses import dataclass
from datetime import datetime, timedelta

from nightfuse.errors import DumpError, errors_about
from nightfuse.internal import files
from nightfuse.internal.config.schema import Model
from nightfuse.internal.dumps.discovery.listing import DumpFile, DumpListing, list_dump
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.release.identity import compute_fingerprint
from nightfuse.internal.store.lists import CompactedLists, DumpInputs
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Run

# No upload is expected to take more than a day, so an object that is dated earlier has been there for a while.
_LONGEST_UPLOAD_SECONDS = 24 * 3600


@dataclass(frozen=True)
class DumpStatus:
    """The result of one look at a model's dump.

    Attributes:
        files: The dump's data files, without its marker. The list is empty while a file is still being written.
        problem: A message that says why the dump is not complete, or None if it is complete.
        is_missing: Whether the path holds nothing for this night. The producer is late, or has deleted the dump.
        has_no_selected_rows: Whether the dump is missing because its files hold no row that `where` selects.
        quiet_seconds_left: How much longer the files must stay unchanged. It is 0 unless time is all that they need.
        is_committed: Whether the dump is a complete Delta table.
    """

    files: list[DumpFile]
    problem: str | None = None
    is_missing: bool = False
    has_no_selected_rows: bool = False
    quiet_seconds_left: float = 0
    is_committed: bool = False


class ListingFirstSeen(Record):
    """A run record of when a dump's files were first seen in their present state.

    An object store dates a file by the start of its upload, so a file that looks old may only just have appeared.
    There, the quiet period counts from this record instead.

    Attributes:
        fingerprint: A digest of the files' names, sizes and times.
        at: When the run first saw that fingerprint.
    """

    run_record_stem = "seen"

    fingerprint: str
    at: datetime


class Searched(Record):
    """A run record of files that held no selected row, which saves a waiting run from reading them again.

    Attributes:
        fingerprint: A digest of the files' names, sizes and times.
    """

    fingerprint: str


def inspect_dump(run: Run, name: str) -> DumpStatus:
    """Tell whether the named model's dump is complete: its files are finished, and they hold the night's rows.

    Raises:
        DumpError: The dump cannot be listed, a file that had to be searched for the night's rows is invalid, or an
            incremental dump has only files that are not read, or has no place for its marker.
    """
    status = _inspect_files(run, name)
    if status.problem or not _has_no_selected_rows(run, name, status.files, status.is_committed):
        return status
    model = run.models[name]
    problem = (
        f"{model.path_for(run.night)} has no rows with {model.read_options_for(run.night).where}. "
        "Check the model's `where`, or run its producer."
    )
    return DumpStatus(status.files, problem, is_missing=True, has_no_selected_rows=True)


def has_dump_changed(run: Run, name: str, inputs: DumpInputs, may_be_deleted: bool = False) -> bool:
    """Return whether a model's dump is being written, or has other files than when it was ingested.

    Args:
        run: The run, which gives the night.
        name: The model's name.
        inputs: What `ingest` recorded about the dump's files.
        may_be_deleted: Whether a dump that has been deleted counts as unchanged. A producer is free to delete its
            dump once that has been compacted.
    """
    model = run.models[name]
    listing = list_dump(model.path_for(run.night), model.read_options_for(run.night).where)
    if listing.unfinished_files:
        return True
    data_files = [file for file in listing.files if file.name != model.marker]
    if compute_fingerprint(data_files) == inputs.fingerprint:
        return False
    if may_be_deleted:
        is_deleted = not data_files or _has_no_selected_rows(run, name, data_files, listing.is_committed)
        return not is_deleted
    return True


def is_from_current_path(run: Run, name: str, lists_record: CompactedLists) -> bool:
    """Return whether an earlier run's stored hits came from the model's present `path`, even if the project moved."""
    if lists_record.inputs.path == run.models[name].path_for(run.night):
        return True
    relative_path = compute_path_from_store(run, name)
    # The stored field `place` is the dump's path relative to the store.
    if lists_record.inputs.place:
        return lists_record.inputs.place == relative_path
    # Older records have no relative path, so only the end of their absolute path can be compared.
    path_ending = relative_path.rpartition("../")[2]
    return lists_record.inputs.path.endswith(f"/{path_ending}")


def compute_path_from_store(run: Run, name: str) -> str:
    """Return the named model's path relative to the store, or the path as it is if it or the store is remote."""
    path = run.models[name].path_for(run.night)
    if files.is_remote(path) or files.is_remote(run.store.root):
        return path
    return os.path.relpath(path, run.store.root)


def find_enclosing_folder(run: Run, name: str, listing: DumpListing) -> str | None:
    """Return the folder that holds a dump's one file or starts its glob, or None if other dumps share that folder."""
    if not listing.files:
        return None
    file = listing.files[0]
    folder = file.location.removesuffix(f"/{file.name}")
    other_paths = [run.models[name].path_for(run.night + timedelta(days)) for days in (-1, 1)]
    other_paths += [model.path_for(run.night) for other, model in run.models.items() if other != name]
    is_shared = any(f"{path}/".startswith(f"{folder}/") for path in other_paths)
    return None if is_shared else folder


def _inspect_files(run: Run, name: str) -> DumpStatus:
    """Tell whether the producer has finished writing, from the names and times of the files alone."""
    model = run.models[name]
    path = model.path_for(run.night)
    where = model.read_options_for(run.night).where
    listing = list_dump(path, where)
    if listing.unfinished_files:
        return DumpStatus([], f"{path} is still being written: it holds {listing.unfinished_files[0]}.")

    data_files = [file for file in listing.files if file.name != model.marker]
    marker_folder = _find_marker_folder(run, name, listing)
    marked_ns = _find_marker_time(listing, marker_folder, str(model.marker)) if marker_folder else None
    if not data_files and marked_ns is None:
        place = f"{path} with {where}" if where else path
        problem = f"There is no dump at {place}. Check the model's `path`, or run its producer."
        return DumpStatus([], problem, is_missing=True)
    if marker_folder and marked_ns is None:
        advice = "Wait for its producer to finish, or set `marker: null` if it writes none."
        if model.incremental:
            advice = "Have its producer write that file when it has finished."
        return DumpStatus(data_files, f"{marker_folder} has no {model.marker} file, so it may be incomplete. {advice}")

    if model.incremental and not any(file.size for file in data_files):
        _refuse_doubtful_files(path, [file for file in listing.doubtful_files if file != model.marker])
    if listing.is_committed:
        return DumpStatus(data_files, is_committed=True)
    # A marker that is older than the files is left from an earlier attempt, and proves nothing.
    if marked_ns is not None and all(file.modified_ns <= marked_ns for file in data_files):
        return DumpStatus(data_files)
    doubt = _describe_doubt_about_changes(model, path, data_files) if model.incremental else None
    if doubt:
        return DumpStatus(data_files, doubt)
    if run.quiet_seconds:
        seconds_left = _find_quiet_period_start(run, name, data_files) + run.quiet_seconds - time.time()
        if seconds_left > 0:
            problem = f"{path} is still changing. Run again when its producer has finished."
            return DumpStatus(data_files, problem, quiet_seconds_left=seconds_left)
    return DumpStatus(data_files)


def _refuse_doubtful_files(path: str, names: list[str]) -> None:
    """Raise a DumpError if an incremental dump may look empty only because of the names of its files."""
    if names:
        raise DumpError(
            f"{path}/{names[0]} is not read, because a name that starts with `_` or `.`, or is `success` or `done`, "
            "does not count as data. Without it, the dump would mean that nothing has changed. Rename the file if it "
            "holds hits, and otherwise remove it."
        )


def _find_marker_folder(run: Run, name: str, listing: DumpListing) -> str | None:
    """Return the folder in which a dump must have its marker, or None if it needs none.

    Raises:
        DumpError: The dump is incremental, and has no folder of its own.
    """
    model = run.models[name]
    if not model.marker or listing.is_committed:
        return None
    if listing.folder or not (model.incremental and listing.files):
        return listing.folder
    folder = find_enclosing_folder(run, name, listing)
    if folder is None:
        raise DumpError(
            f"Nothing shows that {model.path_for(run.night)} holds all of the night's changes. Give each dump a folder "
            f"with a {model.marker} file. Or set `marker: null`, if the dump appears only once it is complete."
        )
    return folder


def _describe_doubt_about_changes(model: Model, path: str, data_files: list[DumpFile]) -> str | None:
    """Return why an incremental dump without a valid marker cannot be trusted, or None if it can."""
    if model.marker:
        return (
            f"{path} has files that are newer than its {model.marker}, so it may hold only some of the changes. Write "
            f"{model.marker} again when the dump is complete."
        )
    for file in data_files:
        if not file.size:
            return (
                f"{file.location} has no bytes, as after a crash of its producer. If nothing has changed, write a "
                "header or a blank line into it."
            )
    return None


def _find_marker_time(listing: DumpListing, folder: str, name: str) -> int | None:
    """Return when a marker was written, in nanoseconds since the epoch, or None if there is no such file."""
    marker = listing.entries.get(name) or files.info(f"{folder}/{name}")
    return marker.mtime_ns if marker.is_file else None


def _find_quiet_period_start(run: Run, name: str, data_files: list[DumpFile]) -> float:
    """Return the Unix time since which the files are known to be unchanged."""
    last_change = max(file.changed_ns for file in data_files) / 1e9
    if not files.is_remote(data_files[0].location) or last_change < time.time() - _LONGEST_UPLOAD_SECONDS:
        return last_change

    # An object store's recent times cannot be trusted, as `ListingFirstSeen` explains.
    present_fingerprint = compute_fingerprint(data_files)
    earlier_records = run.store.load_compacted_lists(run.night, name)
    if any(lists_record.inputs.fingerprint == present_fingerprint for lists_record in earlier_records):
        return 0  # An earlier run has accepted these very files, so they need no second quiet period.
    first_seen = run.record_file(ListingFirstSeen, name).find()
    if first_seen and first_seen.fingerprint == present_fingerprint:
        return first_seen.at.timestamp()
    return time.time()


def _has_no_selected_rows(run: Run, name: str, data_files: list[DumpFile], is_committed: bool) -> bool:
    """Return whether files that several nights or models share hold no row for this night and model.

    A Delta log, or the marker of a folder that holds every night, does not show that tonight's rows were written.

    Args:
        run: The run, which gives the night.
        name: The model's name.
        data_files: The files at the model's path, without the partitions that `where` rules out.
        is_committed: Whether the files belong to a Delta table.
    """
    model = run.models[name]
    read_options = model.read_options_for(run.night)
    selects_by_night = read_options.where != model.where  # They differ if `{night}` has been filled in.
    if not data_files:
        # The night's partition is missing from a folder of all nights. That must not pass for "nothing has changed".
        return model.incremental and model.path_for(run.night) == model.path
    if not (is_committed or selects_by_night):
        return False
    searched = run.record_file(Searched, name).find()
    if searched and searched.fingerprint == compute_fingerprint(data_files):
        return True

    # The newest file is the likeliest to hold tonight's rows, and the first such row ends the search.
    for file in sorted(data_files, key=lambda file: file.modified_ns, reverse=True):
        is_selected_by_partition = read_options.where.keys() <= dict(file.partitions).keys()
        if is_selected_by_partition:
            return False
        with errors_about(file.location):
            for rows in file_reader.read_file_rows(file, read_options):
                if len(rows.doc_ids) or rows.queries_without_hits:
                    return False
    return True
