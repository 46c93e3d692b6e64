"""List and check one model's files, and see whether they have been compacted before."""

import logging
import time
from contextlib import suppress

from nightfuse import files
from nightfuse.dumps import shards
from nightfuse.dumps.estimate import Volume, estimate
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.listing import DumpFile, list_dump
from nightfuse.errors import DamagedError, DumpError, LateError, NightfuseError
from nightfuse.release import catalog, identity, verify
from nightfuse.stages import wait
from nightfuse.store import bucket_files
from nightfuse.store.lists import DumpVersion, Inputs, Lists
from nightfuse.store.records import Record
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.ingest")


class Pending(DumpVersion):
    """A dump that has yet to be compacted."""

    files: list[DumpFile]
    volume: Volume


class Absent(Record):
    reason: str
    is_late: bool = False


DumpState = Lists | Pending | Absent


class Ingested(Record):
    dump: DumpState


def plan(run: Run, name: str, thorough: bool = False) -> DumpState:
    """Lists from an earlier run are taken by their sizes, or with `thorough` by their checksums."""
    try:
        dump = _inspect(run, name, thorough)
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
            raise (LateError if dump.is_late else DumpError)(f"{name}, night {run.night}: {dump.reason}")
        log.warning("%s is left out: %s", name, dump.reason)
    run.note(Ingested, name).save(Ingested(dump=dump))


def dumps_of(run: Run) -> dict[str, DumpState]:
    notes = {name: run.note(Ingested, name).find() for name in run.models}
    if lacking := [name for name, note in notes.items() if note is None]:
        raise NightfuseError(f"This run has not ingested {', '.join(lacking)}. Start a new run.")
    return {name: note.dump for name, note in notes.items() if note}


def if_usable(run: Run, name: str, lists: Lists) -> Lists | Absent:
    try:
        if run.models[name].weight:
            lists.summary.require_fit_for(run.fusion)
    except DumpError as error:
        return Absent(reason=str(error))
    return lists


def _inspect(run: Run, name: str, thorough: bool) -> DumpState:
    model, arrival = run.models[name], wait.look(run, name)
    if arrival.nothing_there:
        return _earlier_lists(run, name, thorough, str(arrival.lacks))
    if arrival.lacks:
        return Absent(reason=arrival.lacks, is_late=True)
    dump, lists_id = arrival.files, identity.lists_id(arrival.files, model.reading_on(run.night))
    known = run.store.lists(run.night, name, lists_id).find_sound()
    # Nothing vouches for lists of format 1, so where there is work to do, the dump is read again.
    if known and (known.content or not thorough):
        try:
            return sound(run, known, thorough)
        except DamagedError as error:
            log.warning("%s: %s Its dump is compacted again.", name, error.args[0])
    if dump and files.is_remote(dump[0].location):
        # Times there are whole seconds. Once the last has passed, any rewrite will show.
        time.sleep(min(max(max(file.modified_ns for file in dump) / 1e9 + 1.1 - time.time(), 0), 2))
    inputs = Inputs(
        path=model.path_on(run.night),
        place=wait.place_of(run, name),
        files=len(dump),
        bytes=sum(file.size for file in dump),
        fingerprint=identity.fingerprint(dump),
        as_written=identity.as_written(dump),
        missing_shards=None if arrival.is_committed else shards.missing_among(file.name for file in dump),
    )
    return Pending(id=lists_id, inputs=inputs, files=dump, volume=estimate(dump, Evidence(model.reading_on(run.night))))


def sound(run: Run, lists: Lists, thorough: bool) -> Lists:
    if lists.content and (thorough or run.store.missing(lists.files)):
        run.store.require_sound(lists.files)
    return bucket_files.with_sums(run.store, lists)


def _earlier_lists(run: Run, name: str, thorough: bool, lack: str) -> Lists | Absent:
    """For a dump that its producer has deleted: the lists behind the night's release, else the newest."""
    release, reading = (
        catalog.sound_current(Snapshot(run.store), run.night),
        identity.reading_of(run.models[name].reading_on(run.night)),
    )
    member = release.models.get(name) if release else None
    known = [*filter(None, [member.lists if member else None]), *run.store.lists_of(run.night, name)]
    fitting = [
        lists
        for lists in known
        if wait.is_from_here(run, name, lists) and identity.reading_of(lists.reading) == reading
    ]
    for lists in fitting:
        if (lists.content or lists.id) == (fitting[0].content or fitting[0].id):  # older dumps must not stand in
            try:
                if thorough and not lists.content:
                    _require_agreement(run, name, lists)
                return sound(run, lists, thorough)
            except DamagedError as error:
                lack += f" Its compacted lists cannot stand in: {error.args[0]}"
    return Absent(reason=lack, is_late=True)


def _require_agreement(run: Run, name: str, lists: Lists) -> None:
    """Only the rows that were fused from lists of format 1 can vouch for them."""
    for release in filter(None, (file.find_sound() for file in run.store.manifest_files(run.night).values())):
        is_from_them = name in release.voters and release.voters[name].buckets == lists.buckets
        with suppress(DamagedError):
            if is_from_them and verify.disagrees(run.store, release):
                break
    else:
        return
    raise DamagedError(f"they, or another model's, do not give the rows of release {release.release_id}.")


def is_outdated(run: Run) -> bool:
    """Whether a dump has come, or been mended, since this run read it."""
    return any(
        not wait.unmarked(run, name) if isinstance(dump, Absent) else has_changed(run, name, dump.inputs, True)
        for name, dump in dumps_of(run).items()
    )


def has_changed(run: Run, name: str, inputs: Inputs, may_be_deleted: bool = False) -> bool:
    model = run.models[name]
    listing = list_dump(model.path_on(run.night), model.reading_on(run.night).where)
    dump = [file for file in listing.files if file.name != model.marker]
    if listing.unfinished:
        return True
    if identity.fingerprint(dump) == inputs.fingerprint:
        return False
    if may_be_deleted:
        return bool(dump) and not wait.lacks_selected_rows(run, name, dump, listing.is_committed)
    return True
