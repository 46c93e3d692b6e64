"""Turn the ingested files of all models, however many and small, into packed, bucketed lists."""

import logging
from contextlib import suppress

from nightfuse.errors import DamagedError, DumpError, TransientError
from nightfuse.internal.dumps import READER_VERSION
from nightfuse.internal.engine.jobs import compaction
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.usage import UsageMeter
from nightfuse.internal.stages import fuse, ingest, wait
from nightfuse.internal.stages.ingest import Absent, DumpState, Pending
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.lists import CompactedLists, CompactionResult, StoredReadOptions
from nightfuse.internal.store.manifest import JobUsage
from nightfuse.internal.store.records import now
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.compact")


def plan(run: Run) -> Skip | dict[str, DumpState]:
    """The dumps that await compaction, as they are now: a retry would otherwise meet the same change again."""
    dumps, waiting = ingest.load_dump_states(run), dict[str, DumpState]()
    is_pending = any(isinstance(dump, Pending) for dump in dumps.values())
    if not is_pending and not run.republish and fuse.seems_done(run, dumps):
        return Skip()
    for name, dump in dumps.items():
        # Lists that will be fused are checked first, while their dump can still be compacted again.
        if isinstance(dump, CompactedLists) and (checked := ingest.plan(run, name, thorough=True)) != dump:
            waiting[name] = checked
        if not isinstance(dump, Pending):
            continue
        changed = ingest.has_changed(run, name, dump.inputs)
        if changed and run.models[name].is_needed_to_publish and not wait.is_wait_over(run, name):
            raise TransientError(f"{name}: its dump is being written again. Run again when it is complete.")
        waiting[name] = ingest.plan(run, name, thorough=True) if changed else dump
    return waiting or Skip()


def work(run: Run, waiting: dict[str, DumpState], sizing: Sizing, engine: Engine) -> None:
    for name, dump in waiting.items():
        ingest.record(run, name, dump)
    pending = {name: dump for name, dump in waiting.items() if isinstance(dump, Pending)}
    if not pending:
        return
    meter, dumps = UsageMeter(sizing), {}
    for name, dump in pending.items():
        folder = run.store.lists_folder(run.night, name, dump.id)
        dumps[name] = compaction.DumpToCompact(dump.files, run.models[name].read_options_for(run.night), folder)
    done = compaction.compact_dumps(engine, run.store, dumps, sizing.buckets)

    failures: list[DumpError | TransientError] = []
    for name, outcome in done.dumps.items():
        try:
            ingest.record(run, name, _kept(run, name, pending[name], outcome))
        except (DumpError, TransientError) as error:
            failures.append(error)  # raised once the other models' work is kept for the next attempt
    if failures:
        raise failures[0]
    run.record_file(JobUsage).save(meter.measure_usage(done.bucket_rows, done.peak_python_mib))


def _kept(run: Run, name: str, dump: Pending, outcome: CompactionResult | DumpError) -> CompactedLists | Absent:
    # First, since a file that is being written looks damaged, and that is worth a retry.
    if ingest.has_changed(run, name, dump.inputs):
        message = f"{dump.inputs.path} changed while it was read. Run again when its producer has finished."
        if run.models[name].is_needed_to_publish:
            raise TransientError(f"{name}: {message}")
        return Absent(reason=message)
    if isinstance(outcome, DumpError):
        return Absent(reason=str(outcome))
    log.info("%s: %s", name, outcome.summary.row_counts_text)
    outcome = _stored_once(run, name, outcome)
    if outcome.bad_rows:
        log.warning("%s: the bad rows are in %s", name, run.store.locate(outcome.bad_rows))
    read_options = StoredReadOptions.from_settings(run.models[name].read_options_for(run.night))
    lists = CompactedLists(
        id=dump.id,
        inputs=dump.inputs,
        created_at=now(),
        read_options=read_options,
        reader_version=READER_VERSION,
        **dict(outcome),
    )
    run.store.lists_file(run.night, name, dump.id).save(lists)
    return ingest.if_usable(run, name, lists)


def _stored_once(run: Run, name: str, fresh: CompactionResult) -> CompactionResult:
    """A dump that was only copied or touched keeps the files that it has."""
    for twin in (lists for lists in run.store.load_compacted_lists(run.night, name) if lists.content == fresh.content):
        with suppress(DamagedError):
            run.store.require_intact(twin.bucket_files)
            for file in fresh.buckets:
                run.store.delete(file)
            sums = {file: twin.checksums[file] for file in twin.buckets}
            sums |= {file: checksum for file, checksum in fresh.checksums.items() if file == fresh.bad_rows}
            return fresh.model_copy(update={"buckets": twin.buckets, "checksums": sums})
    return fresh
