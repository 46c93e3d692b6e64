"""Tell whether a model's dump is complete, and whether it is worth waiting for."""

import logging
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from nightfuse.errors import DumpError, errors_about
from nightfuse.internal import files
from nightfuse.internal.dumps.discovery.listing import DumpFile, list_dump
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.release.identity import fingerprint
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.records import Record, now
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.wait")
_LONGEST_UPLOAD_SECONDS = 24 * 3600


@dataclass(frozen=True)
class DumpStatus:
    files: list[DumpFile]
    lacks: str | None = None
    """Why the dump is not complete."""
    nothing_there: bool = False
    settles_in: float = 0
    """Seconds until the dump counts as complete, if nothing more changes."""
    is_committed: bool = False
    lacks_rows: bool = False
    """Whether the files are complete, but hold no row that `where` selects."""


class ListingFirstSeen(Record):
    """When a listing was first seen as it is. An object store dates an upload by its start, so its times say little."""

    run_record_stem = "seen"

    fingerprint: str
    at: datetime


class Searched(Record):
    """A listing that held no selected row. It is noted so that a waiting run does not read the same files again."""

    fingerprint: str


def inspect_dump(run: Run, name: str) -> DumpStatus:
    """Tell whether a model's dump is complete: its files are finished, and they hold the night's rows."""
    arrival = _look_at_files(run, name)
    if arrival.lacks or not lacks_selected_rows(run, name, arrival.files, arrival.is_committed):
        return arrival
    model = run.models[name]
    lacks = (
        f"{model.path_for(run.night)} has no rows with {model.read_options_for(run.night).where}. "
        "Check the model's `where`, or run its producer."
    )
    return DumpStatus(arrival.files, lacks, nothing_there=True, lacks_rows=True)


def lacks_selected_rows(run: Run, name: str, dump: list[DumpFile], is_committed: bool) -> bool:
    """Tell whether files that several nights or models share hold no row for this night and model.

    A Delta log, or the marker of a folder that holds every night, does not show that tonight's rows were written.

    Args:
        run: The run, which gives the night.
        name: The model's name.
        dump: The files at the model's path, without the partitions that `where` rules out.
        is_committed: Whether the files belong to a Delta table.
    """
    model = run.models[name]
    read_options = model.read_options_for(run.night)
    selects_by_night = read_options.where != model.where
    if not dump or not (is_committed or selects_by_night):
        return False
    searched = run.record_file(Searched, name).find()
    if searched and searched.fingerprint == fingerprint(dump):
        return True
    for file in sorted(dump, key=lambda file: file.modified_ns, reverse=True):
        if read_options.where.keys() <= dict(file.partitions).keys():
            return False
        with errors_about(file.location):
            if any(
                len(rows.doc_ids) or rows.queries_without_hits
                for rows in file_reader.read_file_rows(file, read_options)
            ):
                return False
    return True


def _look_at_files(run: Run, name: str) -> DumpStatus:
    model = run.models[name]
    path = model.path_for(run.night)
    listing = list_dump(path, model.read_options_for(run.night).where)
    if listing.unfinished_files:
        return DumpStatus([], f"{path} is still being written: it holds {listing.unfinished_files[0]}.")
    marker = files.info(f"{listing.folder}/{model.marker}") if listing.folder and model.marker else None
    marked_at = marker.mtime_ns if marker and marker.is_file else None
    data = [file for file in listing.files if file.name != model.marker]
    if not data and marked_at is None:
        selected = f" with {where}" if (where := model.read_options_for(run.night).where) else ""
        return DumpStatus(
            [], f"There is no dump at {path}{selected}. Check the model's `path`, or run its producer.", True
        )
    if marker and marked_at is None:
        advice = "Wait for its producer to finish, or set `marker: null` if it writes none."
        return DumpStatus(data, f"{path} has no {model.marker} file, so it may be incomplete. {advice}")
    if listing.is_committed:
        return DumpStatus(data, is_committed=True)
    # A marker that is older than the files is left from an earlier attempt, and proves nothing.
    if marked_at is not None and all(file.modified_ns <= marked_at for file in data):
        return DumpStatus(data)
    settles_in = _unchanged_since(run, name, data) + run.quiet_seconds - time.time() if run.quiet_seconds else 0
    if settles_in > 0:
        return DumpStatus(
            data, f"{path} is still changing. Run again when its producer has finished.", False, settles_in
        )
    return DumpStatus(data)


def _unchanged_since(run: Run, name: str, data: list[DumpFile]) -> float:
    changed = max(file.changed_ns for file in data) / 1e9
    if not files.is_remote(data[0].location) or changed < time.time() - _LONGEST_UPLOAD_SECONDS:
        return changed
    listed, seen = fingerprint(data), run.record_file(ListingFirstSeen, name).find()
    if any(lists.inputs.fingerprint == listed for lists in run.store.load_compacted_lists(run.night, name)):
        return 0
    return seen.at.timestamp() if seen and seen.fingerprint == listed else time.time()


def _watch(run: Run, name: str) -> DumpStatus:
    arrival = inspect_dump(run, name)
    if arrival.lacks_rows:
        run.record_file(Searched, name).save(Searched(fingerprint=fingerprint(arrival.files)))
    if arrival.settles_in:
        listed, seen = fingerprint(arrival.files), run.record_file(ListingFirstSeen, name).find()
        if seen is None or seen.fingerprint != listed:
            run.record_file(ListingFirstSeen, name).save(ListingFirstSeen(fingerprint=listed, at=now()))
    return arrival


def wait_for_quiet_period(run: Run, names: Iterable[str]) -> None:
    """Sleep until dumps that lack only quiet time have had it. One that keeps changing gets a second chance."""
    for _ in range(2):
        waits = {}
        for name in names:
            with suppress(DumpError):  # `ingest` says what it means for the night
                waits[name] = min(_watch(run, name).settles_in, run.quiet_seconds)
        if not (waiting := [name for name, seconds in waits.items() if seconds]):
            return
        log.info("waiting %.0f s to see that %s stays unchanged", max(waits.values()), ", ".join(waiting))
        time.sleep(max(waits.values()))


def path_relative_to_store(run: Run, name: str) -> str:
    path = run.models[name].path_for(run.night)
    return path if files.is_remote(path) or files.is_remote(run.store.root) else os.path.relpath(path, run.store.root)


def is_from_current_path(run: Run, name: str, lists: CompactedLists) -> bool:
    """Whether lists were made from the model's present path, also if the whole project has been moved since."""
    place, inputs = path_relative_to_store(run, name), lists.inputs
    if inputs.path == run.models[name].path_for(run.night):
        return True
    return inputs.place == place if inputs.place else inputs.path.endswith("/" + place.rpartition("../")[2])


def is_wait_over(run: Run, name: str) -> bool:
    """Whether the waiting is over. What a dump that never came means for the night is for `ingest` to say."""
    if name not in run.models or not run.models[name].weight:
        return True
    try:
        arrival = _watch(run, name)
    except DumpError:
        return True
    known = run.store.load_compacted_lists(run.night, name) if arrival.nothing_there else []
    if not arrival.lacks or any(is_from_current_path(run, name, lists) for lists in known):
        return True
    deadline = run.deadline + timedelta(seconds=2 * run.quiet_seconds if arrival.settles_in else 0)
    log.info("%s: %s Waiting until %s.", name, arrival.lacks, f"{deadline:%Y-%m-%d %H:%M %Z}")
    return now() >= deadline


def describe_incomplete_dump(run: Run, name: str) -> str | None:
    """What keeps a dump from being taken, where time alone will not mend it."""
    try:
        arrival = inspect_dump(run, name)
    except DumpError as error:
        return str(error)
    return None if arrival.settles_in else arrival.lacks
