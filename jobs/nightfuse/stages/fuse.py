"""Fuse the compacted lists into the files of a release, which no reader sees before `publish`."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING
from uuid import uuid4

from nightfuse.dumps import texts
from nightfuse.errors import NightfuseError
from nightfuse.fusion import KERNEL_VERSION
from nightfuse.records import digest, now, with_distances
from nightfuse.rerank import RERANK_VERSION
from nightfuse.spark.fusion import Job
from nightfuse.spark.usage import Meter
from nightfuse.stages import size
from nightfuse.stages.ingest import Ingested, all_ingested, fingerprint
from nightfuse.store.history import History
from nightfuse.store.manifest import Manifest, Member, Usage
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot, require_visible

if TYPE_CHECKING:
    from pyspark import SparkContext

log = logging.getLogger("nightfuse.fuse")


def release_id(run: Run, ingested: Mapping[str, Ingested]) -> str:
    """Follows from all that decides the rows. Defaults are left out, so that a new setting changes no id."""
    voters = {
        name: [ingested[name].id, model.vote.model_dump(exclude_defaults=True)]
        for name, model in run.models.items()
        if model.weight
    }
    if not any(ingested[name].id for name in voters):
        reasons = " ".join(f"{name}: {ingested[name].absent}" for name in voters)
        raise NightfuseError(f"No model has a usable dump for {run.night}. {reasons}")
    parts: list[object] = [run.night, voters, run.fusion.model_dump(exclude_defaults=True), KERNEL_VERSION]
    if run.rerank:
        settings = run.rerank.model_dump(include={"method", "endpoint", "top_n", "keep"})
        parts += [
            settings,
            run.rerank.identity,
            [fingerprint(texts.files_of(path)) for _, path in run.texts],
            RERANK_VERSION,
        ]
    return digest(parts)


def reason_to_skip(run: Run, history: History, release: str) -> str | None:
    state = history.state_of(release)
    if state == "current":
        return f"{run.night} is up to date: release {release}"
    if state == "rolled back" and not run.republish:
        return f"release {release} of {run.night} was rolled back, and stays so without --republish"
    return None


def draft(run: Run) -> Manifest | None:
    """The release that this run has computed, if it had to."""
    return run.peek("rerank" if run.rerank else "fuse", Manifest)


def has_work(run: Run) -> bool:
    for note in ("fuse", "rerank"):
        run.drop(note)  # left by an earlier attempt, which later stages must not take for this one's
    reason = reason_to_skip(run, Snapshot(run.store).history(run.night), release_id(run, all_ingested(run)))
    if reason:
        log.info("%s", reason)
        run.finish()
    return reason is None


def fuse(run: Run, context: "SparkContext") -> None:
    ingested, sizing = all_ingested(run), size.planned(run)
    meter = Meter(context, sizing)
    release = release_id(run, ingested)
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
