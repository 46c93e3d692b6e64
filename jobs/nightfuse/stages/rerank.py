"""Reorder each query's best candidates by their texts. Off unless the config has `rerank`."""

import logging
from collections import Counter
from contextlib import nullcontext
from typing import TYPE_CHECKING

from nightfuse import files
from nightfuse.engine.reranking import Job
from nightfuse.engine.usage import Meter
from nightfuse.errors import NightfuseError, TransientError
from nightfuse.rerank import budget
from nightfuse.stages import fuse, size
from nightfuse.stages.ingest import all_ingested
from nightfuse.store import table
from nightfuse.store.manifest import Manifest, Reranked
from nightfuse.store.runs import Run

if TYPE_CHECKING:
    from pyspark import SparkContext

log = logging.getLogger("nightfuse.rerank")


def has_work(run: Run) -> bool:
    return bool(run.rerank and run.peek("fuse", Manifest) and not run.peek("rerank", Manifest))


def rerank(run: Run, context: "SparkContext") -> None:
    fused, settings, texts = run.get("fuse", Manifest), run.rerank, run.texts
    assert settings and texts.queries and texts.corpus
    meter, job = Meter(context, size.planned(run)), Job(run.store, fused, settings, texts.queries, texts.corpus)
    joined = job.join(context)
    estimates = job.estimate(joined)
    for fault in filter(None, (estimate.fault for estimate in estimates)):
        raise NightfuseError(fault)
    pairs, cached, without_text = (
        sum(getattr(one, name) for one in estimates) for name in ("pairs", "cached", "without_text")
    )
    needs, allowed = [estimate.requests for estimate in estimates], int(settings.max_failed * fused.queries)
    limit = f"`rerank.max_failed` allows {allowed:,} of the {fused.queries:,}"
    if without_text > allowed:
        example = next(estimate.example for estimate in estimates if estimate.example)
        raise NightfuseError(
            f"{without_text:,} queries, such as {example!r}, lack their own text or a candidate's; {limit}. "
            f"Do {texts.queries} and {texts.corpus} use the dumps' ids?"
        )
    log.info("%s pairs, %s of them cached; %s requests to send", f"{pairs:,}", f"{cached:,}", f"{sum(needs):,}")

    cap = settings.max_requests
    with budget.reserve(run.store, run.budget, run.night, needs, cap) if settings.endpoint else nullcontext() as grants:
        results = job.run(joined, grants, allowed - without_text)
    if job.cache:
        job.cache.merge()
    for fault in filter(None, (result.fault for result in results)):
        raise NightfuseError(fault)
    failures = sum((result.failures for result in results), Counter[str]())
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in failures.most_common(3))
    if failures.total() + without_text > allowed:
        raise TransientError(
            f"At least {failures.total() + without_text:,} queries were not reranked; {limit}. {reasons}"
        )
    if fuse.identify(run, all_ingested(run))[0] != fused.release_id:
        raise NightfuseError("The texts changed while they were read, so nothing is published. Run again.")
    if failures or without_text:
        log.warning(
            "%d queries lack a text and %d failed; they keep the fused order. --republish tries again. %s",
            without_text,
            failures.total(),
            reasons,
        )

    written = [result.file for result in results if result.file]
    table.require_visible(run.store, written)
    outcome = Reranked(
        **settings.model_dump(include={"method", "model", "top_n", "keep"}),
        queries=fused.queries - without_text - failures.total(),
        without_text=without_text,
        failed=failures.total(),
        pairs=pairs,
        cached=cached,
        requests=sum(result.requests for result in results),
    )
    used = meter.usage([file.rows for file in written], max(result.peak_python for result in results))
    changes = {"files": written, "rows": sum(file.rows for file in written), "usage": fused.usage | {"rerank": used}}
    run.put("rerank", fused.model_copy(update={**changes, "rerank": outcome}))
    for file in fused.files:
        files.delete(f"{table.location(run.store)}/{file.path}")
