"""Turn the ingested files of all models, however many and small, into packed, bucketed lists."""

import logging
from typing import TYPE_CHECKING

from nightfuse import files
from nightfuse.dumps import READER_VERSION
from nightfuse.dumps.summary import bad_rows_text, summarize
from nightfuse.engine import compaction
from nightfuse.engine.usage import Meter
from nightfuse.errors import DumpError, TransientError
from nightfuse.stages import ingest, size, wait
from nightfuse.stages.ingest import Ingested, Pending
from nightfuse.store import lists, table
from nightfuse.store.lists import Lists
from nightfuse.store.records import now
from nightfuse.store.runs import Run

if TYPE_CHECKING:
    from pyspark import SparkContext

log = logging.getLogger("nightfuse.compact")


def _pending(run: Run) -> dict[str, Pending]:
    return {name: model.pending for name, model in ingest.all_ingested(run).items() if model.pending}


def has_work(run: Run) -> bool:
    for name, dump in _pending(run).items():
        # A retry takes the files as they are now, or it would meet the same change again.
        if ingest.has_changed(run, name, dump.inputs):
            if run.models[name].holds_up_night and not wait.wait(run, name):
                raise TransientError(f"{name}: its dump is being written again. Run again when it is complete.")
            ingest.ingest(run, name)
    return bool(_pending(run))


def compact(run: Run, context: "SparkContext") -> None:
    pending, sizing = _pending(run), size.planned(run)
    meter = Meter(context, sizing)
    dumps = {
        name: compaction.Dump(dump.files, run.models[name].reading, f"{lists.folder(run.night, name)}/{dump.id}")
        for name, dump in pending.items()
    }
    required = {name for name, model in run.models.items() if model.holds_up_night}
    results = compaction.compact(context, run.store, dumps, sizing.buckets, required)

    failures: list[DumpError | TransientError] = []
    for name, result in results.items():
        try:
            ingest.record(run, name, _outcome(run, name, pending[name], dumps[name].home, result))
        except (DumpError, TransientError) as error:
            failures.append(error)  # raised once the other models' work is kept for the next attempt
    if failures:
        raise failures[0]
    rows = [result.bucket_rows for result in results.values() if result.bucket_rows] or [[0]]
    peak = max(result.peak_python for result in results.values())
    run.put("compact", meter.usage([sum(bucket) for bucket in zip(*rows, strict=True)], peak))


def _outcome(run: Run, name: str, dump: Pending, home: str, result: compaction.Compacted) -> Ingested:
    # First, since a file that is being written looks damaged, and that is worth a retry.
    if ingest.has_changed(run, name, dump.inputs):
        message = f"{dump.inputs.path} changed while it was read. Run again when its producer has finished."
        if run.models[name].holds_up_night:
            raise TransientError(f"{name}: {message}")
        return Ingested(absent=message)
    if result.refusal:
        return Ingested(absent=result.refusal)
    if not (result.ordering and result.buckets):
        return Ingested(pending=dump)  # another model's refusal stopped the job
    if lost := files.missing(run.store, result.buckets):
        raise table.unseen(f"{run.store}/{lost[0]}")
    summary = summarize(result.evidence, result.ordering, result.counts)
    log.info("%s: %s", name, summary.accounting)
    bad_rows = f"{home}/bad_rows.jsonl" if result.evidence.bad_rows else None
    if bad_rows:
        files.write(f"{run.store}/{bad_rows}", bad_rows_text(result.evidence))
        log.warning("%s: the bad rows are in %s/%s", name, run.store, bad_rows)
    compacted = Lists(
        id=dump.id,
        created_at=now(),
        inputs=dump.inputs,
        reading=run.models[name].reading,
        reader_version=READER_VERSION,
        summary=summary,
        decoded_bytes=result.decoded_bytes,
        buckets=result.buckets,
        bad_rows=bad_rows,
    )
    compacted.save(lists.record_location(run.store, run.night, name, dump.id))
    return Ingested(lists=compacted)
