"""List and check one model's files, and see whether they have been compacted before."""

import logging
import time

from nightfuse.errors import DamagedError, DumpError, LateError, NightfuseError
from nightfuse.internal import files
from nightfuse.internal.dumps.compaction.size_estimate import SizeEstimate, estimate_dump_size
from nightfuse.internal.dumps.discovery import shards
from nightfuse.internal.dumps.discovery.listing import DumpFile, list_dump
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.integrity import reuse
from nightfuse.internal.release import catalog, identity
from nightfuse.internal.stages import wait
from nightfuse.internal.store.lists import CompactedLists, DumpInputs, DumpVersion
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.ingest")


class Pending(DumpVersion):
    """A dump that has yet to be compacted."""

    files: list[DumpFile]
    volume: SizeEstimate


class Absent(Record):
    reason: str
    is_late: bool = False


DumpState = CompactedLists | Pending | Absent


class Ingested(Record):
    dump: DumpState


def plan(run: Run, name: str, thorough: bool = False) -> DumpState:
    """Lists from an earlier run are taken by their sizes, or with `thorough` by their checksums."""
    try:
        dump = _inspect(run, name, thorough)
    except DumpError as error:
        return Absent(reason=str(error))
    return if_usable(run, name, dump) if isinstance(dump, CompactedLists) else dump


def work(run: Run, name: str, dump: DumpState) -> None:
    if isinstance(dump, Pending):
        size = f"{dump.inputs.files:,} file{'s' * (dump.inputs.files != 1)}, {dump.inputs.bytes / 1e6:,.1f} MB"
        log.info("%s: %s, about %s rows", name, size, f"{int(float(f'{dump.volume.rows:.2g}')):,}")
    elif isinstance(dump, CompactedLists):
        log.info("%s: already compacted", name)
    record(run, name, dump)


def record(run: Run, name: str, dump: DumpState) -> None:
    if isinstance(dump, Absent):
        if run.models[name].is_needed_to_publish:
            raise (LateError if dump.is_late else DumpError)(f"{name}, night {run.night}: {dump.reason}")
        log.warning("%s is left out: %s", name, dump.reason)
    run.record_file(Ingested, name).save(Ingested(dump=dump))


def load_dump_states(run: Run) -> dict[str, DumpState]:
    notes = {name: run.record_file(Ingested, name).find() for name in run.models}
    if lacking := [name for name, note in notes.items() if note is None]:
        raise NightfuseError(f"This run has not ingested {', '.join(lacking)}. Start a new run.")
    return {name: note.dump for name, note in notes.items() if note}


def if_usable(run: Run, name: str, lists: CompactedLists) -> CompactedLists | Absent:
    try:
        if run.models[name].weight:
            lists.summary.require_usable_for(run.fusion)
    except DumpError as error:
        return Absent(reason=str(error))
    return lists


def _inspect(run: Run, name: str, thorough: bool) -> DumpState:
    model, arrival = run.models[name], wait.inspect_dump(run, name)
    if arrival.nothing_there:
        return _earlier_lists(run, name, thorough, str(arrival.lacks))
    if arrival.lacks:
        return Absent(reason=arrival.lacks, is_late=True)
    dump, lists_id = arrival.files, identity.compute_lists_id(arrival.files, model.read_options_for(run.night))
    try:
        if lists := reuse.find_compacted_lists(run.store, run.night, name, lists_id, thorough):
            return lists
    except DamagedError as error:
        log.warning("%s: %s Its dump is compacted again.", name, error.args[0])
    if dump and files.is_remote(dump[0].location):
        # Times there are whole seconds. Once the last has passed, any rewrite will show.
        time.sleep(min(max(max(file.modified_ns for file in dump) / 1e9 + 1.1 - time.time(), 0), 2))
    inputs = DumpInputs(
        path=model.path_for(run.night),
        place=wait.path_relative_to_store(run, name),
        files=len(dump),
        bytes=sum(file.size for file in dump),
        fingerprint=identity.fingerprint(dump),
        as_written=identity.fingerprint_without_ctime(dump),
        missing_shards=None if arrival.is_committed else shards.find_missing_shards(file.name for file in dump),
    )
    return Pending(
        id=lists_id,
        inputs=inputs,
        files=dump,
        volume=estimate_dump_size(dump, DumpEvidence(model.read_options_for(run.night))),
    )


def _earlier_lists(run: Run, name: str, thorough: bool, lack: str) -> CompactedLists | Absent:
    """For a dump that its producer has deleted: the lists behind the night's release, else the newest."""
    release, read_options = (
        catalog.find_intact_current(Snapshot(run.store), run.night),
        identity.effective_read_options(run.models[name].read_options_for(run.night)),
    )
    member = release.models.get(name) if release else None
    known = [*filter(None, [member.lists if member else None]), *run.store.load_compacted_lists(run.night, name)]
    fitting = [
        lists
        for lists in known
        if wait.is_from_current_path(run, name, lists)
        and identity.effective_read_options(lists.read_options) == read_options
    ]
    for lists in fitting:
        if (lists.content or lists.id) == (fitting[0].content or fitting[0].id):  # older dumps must not stand in
            try:
                return reuse.check_lists_without_dump(run.store, run.night, name, lists, thorough)
            except DamagedError as error:
                lack += f" Its compacted lists cannot stand in: {error.args[0]}"
    return Absent(reason=lack, is_late=True)


def is_outdated(run: Run) -> bool:
    """Whether a dump has come, or been mended, since this run read it."""
    return any(
        not wait.describe_incomplete_dump(run, name)
        if isinstance(dump, Absent)
        else has_changed(run, name, dump.inputs, True)
        for name, dump in load_dump_states(run).items()
    )


def has_changed(run: Run, name: str, inputs: DumpInputs, may_be_deleted: bool = False) -> bool:
    model = run.models[name]
    listing = list_dump(model.path_for(run.night), model.read_options_for(run.night).where)
    dump = [file for file in listing.files if file.name != model.marker]
    if listing.unfinished_files:
        return True
    if identity.fingerprint(dump) == inputs.fingerprint:
        return False
    if may_be_deleted:
        return bool(dump) and not wait.lacks_selected_rows(run, name, dump, listing.is_committed)
    return True
