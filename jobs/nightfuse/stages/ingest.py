"""List and check one model's files, and see whether they have been compacted before."""

import logging

from nightfuse.dumps import READER_VERSION
from nightfuse.dumps.estimate import Volume, estimate
from nightfuse.dumps.listing import DumpFile, list_dump
from nightfuse.errors import DumpError, NightfuseError
from nightfuse.stages import wait
from nightfuse.store import lists
from nightfuse.store.lists import Inputs, Lists
from nightfuse.store.records import Record, digest
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.ingest")


class Pending(Record):
    """A dump that has yet to be compacted."""

    id: str
    inputs: Inputs
    files: list[DumpFile]
    volume: Volume


class Ingested(Record):
    """Exactly one of the three is set."""

    lists: Lists | None = None
    pending: Pending | None = None
    absent: str | None = None

    @property
    def dump(self) -> Lists | Pending | None:
        return self.lists or self.pending


def ingest(run: Run, name: str) -> None:
    if name not in run.models:
        log.info("%s: its first night is later", name)
        return
    ingested = inspect(run, name)
    if ingested.pending:
        inputs, volume = ingested.pending.inputs, ingested.pending.volume
        size = f"{inputs.files:,} file{'s' * (inputs.files != 1)}, {inputs.bytes / 1e6:,.1f} MB"
        log.info("%s: %s, about %s rows", name, size, f"{int(float(f'{volume.rows:.2g}')):,}")
    elif ingested.lists:
        log.info("%s: already compacted", name)
    record(run, name, ingested)


def _usable(run: Run, name: str, ingested: Ingested) -> Ingested:
    unfit = ingested.lists and run.models[name].weight and ingested.lists.summary.unfit_for(run.fusion)
    return Ingested(absent=unfit) if isinstance(unfit, str) else ingested


def record(run: Run, name: str, ingested: Ingested) -> None:
    ingested = _usable(run, name, ingested)
    if ingested.absent:
        if run.models[name].holds_up_night:
            raise DumpError(f"{name}, night {run.night}: {ingested.absent}")
        log.warning("%s is left out: %s", name, ingested.absent)
    run.put(f"ingest-{name}", ingested)


def all_ingested(run: Run) -> dict[str, Ingested]:
    try:
        return {name: run.get(f"ingest-{name}", Ingested) for name in run.models}
    except FileNotFoundError:
        raise NightfuseError("The config's models changed while this run was starting. Start a new run.") from None


def inspect(run: Run, name: str) -> Ingested:
    model = run.models[name]
    try:
        arrival = wait.look(run, name)
        if arrival.nothing_there and (earlier := _earlier_lists(run, name)):
            return _usable(run, name, Ingested(lists=earlier))
        if arrival.lacks:
            return Ingested(absent=arrival.lacks)
        dump = arrival.files
        size = sum(file.size for file in dump)
        inputs = Inputs(
            path=model.path_on(run.night),
            files=len(dump),
            bytes=size,
            fingerprint=fingerprint(dump),
            as_written=digest([(file.name, file.size, file.modified_ns) for file in dump]),
        )
        lists_id = digest([inputs.fingerprint, model.reading.model_dump(exclude_defaults=True), READER_VERSION])
        known = Lists.find(lists.record_location(run.store, run.night, name, lists_id))
        if known and lists.is_whole(run.store, known):
            return _usable(run, name, Ingested(lists=known))
        return Ingested(pending=Pending(id=lists_id, inputs=inputs, files=dump, volume=estimate(dump, model.reading)))
    except DumpError as error:
        return Ingested(absent=str(error))


def _earlier_lists(run: Run, name: str) -> Lists | None:
    """For a dump that its producer has deleted: the lists behind the night's release, else the newest."""
    release = Snapshot(run.store).current(run.night)
    member = release.models.get(name) if release else None
    for earlier in filter(None, [member.lists if member else None, *lists.kept(run.store, run.night, name)]):
        if earlier.reading == run.models[name].reading and lists.is_whole(run.store, earlier):
            return earlier
    return None


def fingerprint(dump: list[DumpFile]) -> str:
    return digest([(file.name, file.size, file.modified_ns, file.changed_ns) for file in dump])


def has_changed(run: Run, name: str, inputs: Inputs, may_be_deleted: bool = False) -> bool:
    model = run.models[name]
    listing = list_dump(model.path_on(run.night))
    dump = [file for file in listing.files if file.name != model.marker]
    return bool(listing.unfinished) or (fingerprint(dump) != inputs.fingerprint and bool(dump or not may_be_deleted))
