"""The `ingest` stage, which lists one model's dump and decides what has to be done with it.

A dump is the model's files of hits for the night. The `compact` stage later checks and rewrites (compacts) it. The
result here is a `DumpState`, which is one of three things:

- `CompactedLists`: An earlier run has compacted the dump, and this record names the resulting files.
- `Pending`: The dump is new or has changed, and waits for `compact`. So far only a sample of it has been read.
- `Absent`: The dump is missing, incomplete or invalid. That fails the run if the model is required.

Each model's state is saved as a run record, a JSON file in the run's folder of the store. `compact` and `fuse` update
it when they learn more, and every later stage reads it with `load_dump_states`.
"""

import logging
import time
from collections.abc import Callable, Iterable, Sequence

from nightfuse.errors import DamagedError, DumpError, LateError, NightfuseError, TransientError
from nightfuse.internal import files
from nightfuse.internal.dumps.compaction.size_estimate import SizeEstimate, estimate_dump_size
from nightfuse.internal.dumps.discovery import shards
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.integrity import reuse
from nightfuse.internal.release import catalog, identity
from nightfuse.internal.sources.full_dump import FullDump
from nightfuse.internal.sources.incremental import IncrementalDump
from nightfuse.internal.stages import alert, chain, dump_status, list_source, wait
from nightfuse.internal.stages.dump_status import DumpStatus
from nightfuse.internal.store.lists import CompactedLists, DumpInputs, DumpVersion
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.ingest")

# An object store's times are whole seconds. The extra tenth is a margin.
_CLOCK_TICK_SECONDS = 1.1
# This limits the pause if the object store's clock is ahead of ours.
_MAX_CLOCK_PAUSE_SECONDS = 2


class Pending(DumpVersion):
    """A complete dump that has yet to be compacted.

    Attributes:
        files: The dump's data files.
        volume: An estimate of the dump's size, from a sample of its rows.
        source: How the model's lists are made from the dump.
    """

    files: list[DumpFile]
    volume: SizeEstimate
    source: FullDump | IncrementalDump = FullDump()


class Absent(Record):
    """A dump that cannot be used.

    Attributes:
        reason: A message that says what is wrong with the dump.
        is_late: Whether the dump is missing or incomplete, as opposed to invalid.
        needs_night_before: Whether the dump is incremental, and the night before is not there to lay it over.
    """

    reason: str
    is_late: bool = False
    needs_night_before: bool = False


DumpState = CompactedLists | Pending | Absent


class Ingested(Record):
    """The run record that holds the state of one model's dump."""

    dump: DumpState

    @property
    def may_be_rewritten(self) -> bool:
        """Whether an erasure may change the record. A pending dump has no stored lists, and quotes no row."""
        return not isinstance(self.dump, Pending)


def plan(run: Run, name: str, verify_checksums: bool = False, status: DumpStatus | None = None) -> DumpState:
    """Find out the state of one model's dump. A bad dump is returned as `Absent`, and raises no error here.

    Args:
        run: The run, which gives the night.
        name: The model's name.
        verify_checksums: Whether to read the files of lists from an earlier run. Otherwise only sizes are compared.
        status: The result of a look at the dump that the caller has just taken.
    """
    try:
        dump = _determine_state(run, name, verify_checksums, status or dump_status.inspect_dump(run, name))
    except DumpError as error:
        return Absent(reason=str(error), needs_night_before=isinstance(error, chain.NoBaseError))
    if isinstance(dump, CompactedLists):
        return reject_if_unusable(run, name, dump)
    return dump


def work(run: Run, name: str, dump: DumpState) -> None:
    """Log and save the state that `plan` found for the named model's dump.

    Raises:
        DumpError: The dump is absent, and the model is required.
    """
    if isinstance(dump, Pending):
        log.info("%s: %s", name, _describe_size(dump))
    elif isinstance(dump, CompactedLists):
        log.info("%s: the dump is already compacted", name)
    save_dump_state(run, name, dump)


def save_dump_state(run: Run, name: str, dump: DumpState) -> None:
    """Save the state of the named model's dump for the later stages.

    Raises:
        DumpError: The dump is absent, and the model is required. For a late dump, the error is a `LateError`.
            It is also recorded for the run's alert, until a later attempt saves a usable state.
    """
    if isinstance(dump, Absent):
        if run.models[name].is_needed_to_publish:
            error_type = LateError if dump.is_late else DumpError
            error = error_type(f"{name}, night {run.night}: {dump.reason}")
            alert.record_unusable_dump(run, name, error)
            raise error
        log.warning("%s is left out: %s", name, dump.reason)
    run.record_file(Ingested, name).save(Ingested(dump=dump))
    alert.clear_dump_incident(run, name)


def process_each_model(
    run: Run, process: Callable[[str], None], names: Iterable[str]
) -> list[DumpError | TransientError]:
    """Call `process` with each model's name, and return the errors, so that one bad dump does not hide another."""

    def catch_error(name: str) -> DumpError | TransientError | None:
        try:
            process(name)
        except (DumpError, TransientError) as error:
            return error
        return None

    return [error for error in run.map_models(catch_error, names).values() if error]


def raise_together(errors: Sequence[DumpError | TransientError]) -> None:
    """Raise one error that has a line for each of several models' errors. Do nothing if there are none.

    The error is a `LateError` or a `TransientError` only if all of them are. Otherwise it is a `DumpError`.
    """
    if not errors:
        return
    error_types = {type(error) for error in errors}
    error_type = error_types.pop() if len(error_types) == 1 else DumpError
    raise error_type("\n".join(str(error) for error in errors))


def load_dump_states(run: Run) -> dict[str, DumpState]:
    """Return the saved state of each model's dump, by the model's name.

    Raises:
        NightfuseError: A model has not been ingested.
    """
    records = run.map_models(lambda name: run.record_file(Ingested, name).find(), run.models)
    not_ingested = [name for name, record in records.items() if record is None]
    if not_ingested:
        raise NightfuseError(f"This run has not ingested {', '.join(not_ingested)}. Start a new run.")
    return {name: record.dump for name, record in records.items() if record}


def reject_if_unusable(run: Run, name: str, lists_record: CompactedLists) -> CompactedLists | Absent:
    """Return the named model's lists, or `Absent` if the fusion method needs scores that they do not have."""
    if run.models[name].weight:
        try:
            lists_record.summary.require_usable_for(run.fusion)
        except DumpError as error:
            return Absent(reason=str(error))
    return lists_record


def is_outdated(run: Run) -> bool:
    """Return whether a dump has arrived or changed since this run ingested it, or the lists that it carries have.

    The dump of a model that was left out counts whenever it is complete, since it may have been fixed.
    """
    for name, dump in load_dump_states(run).items():
        if isinstance(dump, Absent):
            if not wait.describe_incomplete_dump(run, name):
                return True
        elif dump_status.has_dump_changed(run, name, dump.inputs, may_be_deleted=True):
            return True
        if isinstance(dump, CompactedLists) and chain.has_base_changed(run, name, dump, Snapshot(run.store)):
            return True
    return False


def _determine_state(run: Run, name: str, verify_checksums: bool, status: DumpStatus) -> DumpState:
    if status.is_missing:
        return _find_lists_of_deleted_dump(run, name, verify_checksums, str(status.problem))
    if status.problem:
        return Absent(reason=status.problem, is_late=True)

    read_options = run.models[name].read_options_for(run.night)
    try:
        source = list_source.choose_source(run, name, status.files)
        if isinstance(source, CompactedLists):
            # The files may have been copied since, which later stages must not take for a change.
            inputs = _build_inputs_record(run, name, status) if status.files else source.inputs
            published = source.model_copy(update={"inputs": inputs})
            return reuse.check_lists_without_dump(run.store, run.night, name, published, verify_checksums)
    except DamagedError as error:
        return Absent(reason=f"The dump is incremental, and needs stored lists. {error}")
    lists_id = source.compute_lists_id(identity.compute_lists_id(status.files, read_options))
    try:
        lists_record = reuse.find_compacted_lists(run.store, run.night, name, lists_id, verify_checksums)
        if lists_record:
            return lists_record
    except DamagedError as error:
        # The error's first argument is the problem without the advice to repair, which this run makes needless.
        log.warning("%s: %s The dump will be compacted again.", name, error.args[0])

    _wait_for_clock_tick(status.files)
    return Pending(
        id=lists_id,
        inputs=_build_inputs_record(run, name, status),
        files=status.files,
        volume=estimate_dump_size(status.files, DumpEvidence(read_options)),
        source=source,
    )


def _wait_for_clock_tick(data_files: list[DumpFile]) -> None:
    """In an object store, let the second in which the newest file was written pass before any file is read.

    A file that is rewritten within that second keeps its time, so the change could go unnoticed. Any later one shows.
    """
    if data_files and files.is_remote(data_files[0].location):
        last_write = max(file.modified_ns for file in data_files) / 1e9
        seconds_left = max(last_write + _CLOCK_TICK_SECONDS - time.time(), 0)
        time.sleep(min(seconds_left, _MAX_CLOCK_PAUSE_SECONDS))


def _build_inputs_record(run: Run, name: str, status: DumpStatus) -> DumpInputs:
    """Describe a dump's files for the manifest, and so that later stages can tell whether they have changed."""
    missing_shards = None
    if not status.is_committed:  # A Delta log lists all of its files, so gaps in their numbers mean nothing.
        missing_shards = shards.find_missing_shards(file.name for file in status.files)
    return DumpInputs(
        path=run.models[name].path_for(run.night),
        place=dump_status.compute_path_from_store(run, name),
        files=len(status.files),
        bytes=sum(file.size for file in status.files),
        fingerprint=identity.compute_fingerprint(status.files),
        as_written=identity.fingerprint_without_ctime(status.files),
        missing_shards=missing_shards,
    )


def _find_lists_of_deleted_dump(run: Run, name: str, verify_checksums: bool, problem: str) -> CompactedLists | Absent:
    """Return the lists that a missing dump was compacted into, so that the night can be fused again without it.

    If there are no intact ones, the result is `Absent`, with a reason that begins with `problem`.
    """
    candidates = _list_earlier_compactions(run, name)
    # If the preferred lists are damaged, only a copy of them will do. An older dump's lists must not replace them.
    copies = [
        lists_record for lists_record in candidates if _get_content_id(lists_record) == _get_content_id(candidates[0])
    ]
    reason = problem
    for lists_record in copies:
        try:
            return reuse.check_lists_without_dump(run.store, run.night, name, lists_record, verify_checksums)
        except DamagedError as error:
            reason += f" The lists that were compacted from it cannot be used instead: {error.args[0]}"
    return Absent(reason=reason, is_late=True)


def _list_earlier_compactions(run: Run, name: str) -> list[CompactedLists]:
    """Return the night's lists that were made with the model's present path and read options.

    The lists of the night's current release come first, and then the others, from the newest to the oldest.
    """
    release = catalog.find_intact_current(Snapshot(run.store), run.night)
    published_model = release.models.get(name) if release else None
    candidates = run.store.load_compacted_lists(run.night, name)
    if published_model and published_model.lists:
        candidates = [published_model.lists, *candidates]
    read_options = identity.effective_read_options(run.models[name].read_options_for(run.night))
    return [
        lists_record
        for lists_record in candidates
        if dump_status.is_from_current_path(run, name, lists_record)
        and identity.effective_read_options(lists_record.read_options) == read_options
    ]


def _get_content_id(lists_record: CompactedLists) -> str:
    """Return the digest of the lists' content, or their id if they are from a version that recorded no digest."""
    return lists_record.content_digest or lists_record.id


def _describe_size(dump: Pending) -> str:
    """Return a phrase such as "16 files, 1,204.5 MB, about 12,000,000 rows"."""
    noun = "file" if dump.inputs.files == 1 else "files"
    rounded_rows = int(float(f"{dump.volume.rows:.2g}"))  # An estimate deserves only two significant digits.
    return f"{dump.inputs.files:,} {noun}, {dump.inputs.bytes / 1e6:,.1f} MB, about {rounded_rows:,} rows"
