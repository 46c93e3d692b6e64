"""The `compact` stage, which checks every row of the new dumps and rewrites them as compacted lists.

A dump is one model's hits for the night, and may consist of thousands of small files in any format. Its compacted lists
are one Arrow file for each bucket (a group of queries), so `fuse` can work on a bucket at a time. One job, in
`engine.jobs.compaction`, handles all models together. This module chooses the dumps for that job, and saves what the
job made of each as a `CompactedLists` record, which names the files.
"""

import logging
from collections.abc import Mapping

from nightfuse.errors import DamagedError, DumpError, TransientError
from nightfuse.internal.dumps import READER_VERSION
from nightfuse.internal.engine.jobs import compaction
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.usage import UsageMeter
from nightfuse.internal.release import texts
from nightfuse.internal.stages import alert, ingest, up_to_date, wait
from nightfuse.internal.stages.dump_status import has_dump_changed
from nightfuse.internal.stages.ingest import Absent, DumpState, Pending
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.lists import Carried, CompactedLists, CompactionResult, StoredReadOptions
from nightfuse.internal.store.manifest import JobUsage
from nightfuse.internal.store.records import now
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.compact")


def plan(run: Run) -> Skip | dict[str, DumpState]:
    """Find the dumps that have to be compacted.

    Returns:
        The present state of each dump that is pending or has changed since `ingest` saved it, by the model's name.
        If there is no such dump, the result is a `Skip`.

    Raises:
        TransientError: The dump of a required model is being written again.
    """
    dumps = ingest.load_dump_states(run)
    has_pending_dumps = any(isinstance(dump, Pending) for dump in dumps.values())
    if not has_pending_dumps and not run.republish and up_to_date.seems_to_need_no_fusion(run, dumps):
        return Skip()  # The lists will not be fused, so their checksums need not be read.

    states = run.map_models(lambda name: _plan_dump(run, name, dumps[name]), dumps)
    return {name: state for name, state in states.items() if state} or Skip()


def work(run: Run, planned: dict[str, DumpState], sizing: Sizing, engine: Engine) -> None:
    """Compact the pending dumps among those that `plan` returned, and save each model's new state.

    An optional model is left out of the night if its dump is invalid, or changes while it is read.

    Raises:
        DumpError: The dump of a required model is missing or invalid.
        TransientError: The dump of a required model changed while it was read, or the job failed.
    """
    # Errors are raised together at the end. That way every bad dump is named, and the next attempt can reuse the
    # other models' lists.
    saved = ingest.load_dump_states(run)

    def save_planned_state(name: str) -> None:
        is_saved = isinstance(planned[name], Pending) and planned[name] == saved[name]
        if not is_saved or alert.has_dump_incident(run, name):
            ingest.save_dump_state(run, name, planned[name])

    errors = ingest.process_each_model(run, save_planned_state, planned)
    pending = {name: dump for name, dump in planned.items() if isinstance(dump, Pending)}
    if not pending:
        ingest.raise_together(errors)
        return

    meter = UsageMeter(sizing)
    erased = texts.find_erased_queries(run.store, run.night, run.texts.queries)
    job_result = compaction.compact_dumps(engine, run.store, _build_job_inputs(run, pending), sizing.buckets, erased)

    # Building lists may run a job, and an engine runs one at a time.
    lists: dict[str, CompactionResult | DumpError] = {}
    for name, result in job_result.dumps.items():
        try:
            lists[name] = _build_lists(run, name, pending[name], result, engine)
        except TransientError as error:
            errors.append(error)

    def save_result(name: str) -> None:
        ingest.save_dump_state(run, name, _accept_result(run, name, pending[name], lists[name]))

    errors += ingest.process_each_model(run, save_result, lists)
    ingest.raise_together(errors)
    run.record_file(JobUsage).save(meter.measure_usage(job_result.bucket_rows, job_result.peak_python_mib))


def _plan_dump(run: Run, name: str, dump: DumpState) -> DumpState | None:
    """Return a dump's present state, or None if the stage has nothing to do for it."""
    if isinstance(dump, Pending):
        return _refresh_pending_dump(run, name, dump)
    if isinstance(dump, CompactedLists):
        # Damage has to be found now, while the dump can still be compacted again, and not during `fuse`.
        verified = ingest.plan(run, name, verify_checksums=True)
        if verified != dump or alert.has_dump_incident(run, name):
            return verified
    return None


def _refresh_pending_dump(run: Run, name: str, dump: Pending) -> DumpState:
    """Ingest a dump again if its files have changed. Otherwise every retry would fail on the same change."""
    # A run in one process has listed the dump a moment ago. `_accept_result` lists it again in any case.
    if run.is_kept_in_this_process or not has_dump_changed(run, name, dump.inputs):
        # An incremental model's lists also depend on the night before and on the texts, which may have changed.
        return ingest.plan(run, name, verify_checksums=True) if run.models[name].incremental else dump
    if run.models[name].is_needed_to_publish and not wait.is_wait_over(run, name):
        raise TransientError(f"{name}: its dump is being written again. Run again when it is complete.")
    return ingest.plan(run, name, verify_checksums=True)


def _build_job_inputs(run: Run, pending: Mapping[str, Pending]) -> dict[str, compaction.DumpToCompact]:
    inputs = {}
    for name, dump in pending.items():
        read_options = run.models[name].read_options_for(run.night)
        output_folder = run.store.lists_folder(run.night, name, dump.id)
        inputs[name] = compaction.DumpToCompact(dump.files, read_options, output_folder)
    return inputs


def _build_lists(
    run: Run, name: str, dump: Pending, result: CompactionResult | DumpError, engine: Engine
) -> CompactionResult | DumpError:
    """Have a model's source make its lists for the night out of those that the job read from its dump."""
    if isinstance(result, DumpError):
        return result
    log.info("%s: %s", name, result.summary.row_counts_text)
    folder = run.store.lists_folder(run.night, name, dump.id)
    try:
        lists = dump.source.build_lists(engine, run.store, folder, result, run.texts)
    except DumpError as error:
        return error
    except DamagedError as error:
        return DumpError(f"The lists of the night before cannot be carried over: {error}")
    if lists.carried:
        _log_carried_lists(run, name, lists.carried)
    return lists


def _log_carried_lists(run: Run, name: str, carried: Carried) -> None:
    carried_lists = sum(count for night, count in carried.lists_by_night.items() if night != run.night)
    log.info(
        "%s: %s lists are carried over from %s; %s have left with their questions, and %s hits with their documents",
        *(name, f"{carried_lists:,}", carried.base_night, f"{carried.dropped_lists:,}", f"{carried.removed_hits:,}"),
    )


def _accept_result(run: Run, name: str, dump: Pending, result: CompactionResult | DumpError) -> CompactedLists | Absent:
    """Return a dump's state after the job. If the job made valid lists, save their record for later runs."""
    # This check comes first, because a file that is being written looks invalid, and yet is worth a retry.
    if has_dump_changed(run, name, dump.inputs):
        message = f"{dump.inputs.path} changed while it was read. Run again when its producer has finished."
        if run.models[name].is_needed_to_publish:
            raise TransientError(f"{name}: {message}")
        return Absent(reason=message)
    if isinstance(result, DumpError):
        return Absent(reason=str(result))

    result = _reuse_identical_files(run, name, result)
    if result.bad_rows:
        log.warning("%s: the bad rows are in %s", name, run.store.locate(result.bad_rows))
    lists_record = CompactedLists(
        id=dump.id,
        inputs=dump.inputs,
        created_at=now(),
        read_options=StoredReadOptions.from_settings(run.models[name].read_options_for(run.night)),
        reader_version=READER_VERSION,
        **dict(result),
    )
    run.store.lists_file(run.night, name, dump.id).save(lists_record)
    return ingest.reject_if_unusable(run, name, lists_record)


def _reuse_identical_files(run: Run, name: str, result: CompactionResult) -> CompactionResult:
    """Delete the new bucket files in favour of earlier ones with the same content, if the store has intact ones.

    A dump that was only copied or touched is compacted again, but this way its lists are stored only once.
    """
    for earlier in run.store.load_compacted_lists(run.night, name):
        if earlier.content_digest != result.content_digest:
            continue
        try:
            run.store.require_intact(earlier.bucket_files)
        except DamagedError:
            continue
        for file in result.buckets:
            run.store.delete(file)
        checksums = {file: earlier.checksums[file] for file in earlier.buckets}
        checksums |= {file: checksum for file, checksum in result.checksums.items() if file not in result.buckets}
        return result.model_copy(update={"buckets": earlier.buckets, "checksums": checksums})
    return result
