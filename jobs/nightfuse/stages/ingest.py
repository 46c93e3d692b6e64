"""List and check one model's files, and see whether they have been compacted before."""

import logging

from nightfuse.dumps.estimate import Volume, estimate
from nightfuse.dumps.listing import DumpFile, list_dump
from nightfuse.errors import DumpError, NightfuseError
from nightfuse.release import identity
from nightfuse.stages import wait
from nightfuse.store.lists import DumpVersion, Inputs, Lists
from nightfuse.store.records import Record, digest
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.ingest")


class Pending(DumpVersion):
    """A dump that has yet to be compacted."""

    files: list[DumpFile]
    volume: Volume


class Absent(Record):
    reason: str


DumpState = Lists | Pending | Absent


class Ingested(Record):
    dump: DumpState


def plan(run: Run, name: str) -> DumpState:
    try:
        dump = _inspect(run, name)
    except DumpError as error:
        return Absent(reason=str(error))
    return if_usable(run, name, dump) if isinstance(dump, Lists) else dump


def work(run: Run, name: str, dump: DumpState) -> None:
    if isinstance(dump, Pending):
        size = f"{dump.inputs.files:,} file{'s' * (dump.inputs.files != 1)}, {dump.inputs.bytes / 1e6:,.1f} MB"
        log.info("%s: %s, about %s rows", name, size, f"{int(float(f'{dump.volume.rows:.2g}')):,}")
    elif isinstance(dump, Lists):
        log.info("%s: already compacted", name)
    record(run, name, dump)


def record(run: Run, name: str, dump: DumpState) -> None:
    if isinstance(dump, Absent):
        if run.models[name].holds_up_night:
            raise DumpError(f"{name}, night {run.night}: {dump.reason}")
        log.warning("%s is left out: %s", name, dump.reason)
    run.note(Ingested, name).save(Ingested(dump=dump))


def dumps_of(run: Run) -> dict[str, DumpState]:
    try:
        return {name: run.note(Ingested, name).load().dump for name in run.models}
    except FileNotFoundError:
        raise NightfuseError("Not every model of this run has been ingested. Start a new run.") from None


def if_usable(run: Run, name: str, lists: Lists) -> Lists | Absent:
    try:
        if run.models[name].weight:
            lists.summary.require_fit_for(run.fusion)
    except DumpError as error:
        return Absent(reason=str(error))
    return lists


def _inspect(run: Run, name: str) -> DumpState:
    model, arrival = run.models[name], wait.look(run, name)
    if arrival.nothing_there and (earlier := _earlier_lists(run, name)):
        return earlier
    if arrival.lacks:
        return Absent(reason=arrival.lacks)
    dump, lists_id = arrival.files, identity.lists_id(arrival.files, model.reading)
    known = run.store.lists(run.night, name, lists_id).find()
    if known and not run.store.missing(known.buckets):
        return known
    inputs = Inputs(
        path=model.path_on(run.night),
        files=len(dump),
        bytes=sum(file.size for file in dump),
        fingerprint=identity.fingerprint(dump),
        as_written=digest([(file.name, file.size, file.modified_ns) for file in dump]),
    )
    return Pending(id=lists_id, inputs=inputs, files=dump, volume=estimate(dump, model.reading))


def _earlier_lists(run: Run, name: str) -> Lists | None:
    """For a dump that its producer has deleted: the lists behind the night's release, else the newest."""
    release, reading = Snapshot(run.store).current(run.night), identity.resolved(run.models[name].reading)
    member = release.models.get(name) if release else None
    for earlier in filter(None, [member.lists if member else None, *run.store.lists_of(run.night, name)]):
        if identity.resolved(earlier.reading) == reading and not run.store.missing(earlier.buckets):
            return earlier
    return None


def has_changed(run: Run, name: str, inputs: Inputs, may_be_deleted: bool = False) -> bool:
    model = run.models[name]
    listing = list_dump(model.path_on(run.night))
    dump = [file for file in listing.files if file.name != model.marker]
    differs = identity.fingerprint(dump) != inputs.fingerprint
    return bool(listing.unfinished) or (differs and bool(dump or not may_be_deleted))
