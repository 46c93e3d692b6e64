"""Fuse the compacted lists into the files of a release, which no reader sees before `publish`."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING
from uuid import uuid4

from nightfuse.engine.fusion import Job
from nightfuse.engine.usage import Meter
from nightfuse.errors import NightfuseError
from nightfuse.fusion import KERNEL_VERSION
from nightfuse.rerank import RERANK_VERSION
from nightfuse.stages import size
from nightfuse.stages.ingest import Ingested, all_ingested, fingerprint
from nightfuse.store.manifest import Manifest, Member, Usage
from nightfuse.store.records import digest, now, with_distances
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot, require_visible
from nightfuse.texts import text_files

if TYPE_CHECKING:
    from pyspark import SparkContext

log = logging.getLogger("nightfuse.fuse")
REPUBLISH = ", and stays so without --republish"


def identify(run: Run, ingested: Mapping[str, Ingested]) -> tuple[str, str]:
    """The release's id, which follows from all that decides its rows, and its lineage.

    Defaults are left out, so that a new setting changes no id.
    """
    voters = {name: model for name, model in run.models.items() if model.weight}
    dumps = {name: dump for name in voters if (dump := ingested[name].dump)}
    if not dumps:
        reasons = " ".join(f"{name}: {ingested[name].absent}" for name in voters)
        raise NightfuseError(f"No model has a usable dump for {run.night}. {reasons}")
    settings = [
        run.night,
        {
            name: [part.model_dump(exclude_defaults=True) for part in (model.vote, model.reading)]
            for name, model in voters.items()
        },
        run.fusion.model_dump(exclude_defaults=True),
        run.rerank and run.rerank.model_dump(include={"method", "model", "endpoint", "top_n", "keep"}),
    ]
    exact: list[object] = [{name: dump.id for name, dump in dumps.items()}, KERNEL_VERSION]
    if run.rerank:
        exact += [
            run.rerank.identity,
            [fingerprint(text_files.files_of(path)) for _, path in run.texts],
            RERANK_VERSION,
        ]
    return digest([settings, exact]), digest([settings, {name: dump.inputs.as_written for name, dump in dumps.items()}])


def reason_to_skip(run: Run, snapshot: Snapshot, release_id: str, lineage: str) -> str | None:
    current = snapshot.current(run.night)
    if current and current.release_id == release_id:
        return None if run.republish and current.rerank and current.rerank.failed else "up to date"
    return "rolled back" if snapshot.history(run.night).was_rolled_back(lineage) and not run.republish else None


def draft(run: Run) -> Manifest | None:
    """The release that this run has computed, if it had to."""
    return run.peek("rerank" if run.rerank else "fuse", Manifest)


def has_work(run: Run) -> bool:
    for note in ("fuse", "rerank"):
        run.drop(note)  # left by an earlier attempt, which later stages must not take for this one's
    reason = reason_to_skip(run, Snapshot(run.store), *identify(run, all_ingested(run)))
    if reason:
        log.info("the release of %s is %s%s", run.night, reason, REPUBLISH * (reason == "rolled back"))
        run.finish()
    return reason is None


def fuse(run: Run, context: "SparkContext") -> None:
    ingested, sizing = all_ingested(run), size.planned(run)
    meter = Meter(context, sizing)
    release, lineage = identify(run, ingested)
    votes = {name: model.vote for name, model in run.models.items()}
    voters = {name: model.lists for name, model in ingested.items() if model.lists and votes[name].weight}
    buckets = max(sizing.buckets, *(len(lists.buckets) for lists in voters.values()))
    distances = with_distances({name: lists.summary for name, lists in voters.items()})
    fused = Job(run.store, run.night, release, votes, run.fusion, buckets, distances).run(context, voters)
    require_visible(run.store, [bucket.file for bucket in fused])

    shared = sum((bucket.shared_hits for bucket in fused), Counter[str]())
    usage = {
        "compact": run.peek("compact", Usage),
        "fuse": meter.usage([bucket.file.rows for bucket in fused], max(bucket.peak_python for bucket in fused)),
    }
    manifest = Manifest(
        name=f"{release}-{uuid4().hex[:8]}",
        release_id=release,
        lineage=lineage,
        night=run.night,
        created_at=now(),
        kernel_version=KERNEL_VERSION,
        fusion=run.fusion,
        models={
            name: Member(vote=votes[name], lists=model.lists, absent=model.absent, shared_hits=shared[name])
            for name, model in ingested.items()
        },
        overrides=run.overrides,
        texts=run.texts,
        dry_run=run.dry_run,
        queries=sum(bucket.queries for bucket in fused),
        rows=sum(bucket.file.rows for bucket in fused),
        files=[bucket.file for bucket in fused],
        usage={job: used for job, used in usage.items() if used},
    )
    run.put("fuse", manifest)
    log.info("%s rows for %s queries", f"{manifest.rows:,}", f"{manifest.queries:,}")
