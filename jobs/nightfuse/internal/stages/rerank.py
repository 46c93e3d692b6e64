"""Reorder each query's best candidates by their texts. Off unless the config has `rerank`."""

import logging
from collections import Counter
from contextlib import nullcontext

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.engine.jobs.reranking import RerankJob
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.usage import UsageMeter
from nightfuse.internal.rerank import budget
from nightfuse.internal.stages import fuse, ingest
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.manifest import Draft, RerankSummary
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.rerank")


def plan(run: Run) -> Skip | RerankJob:
    fused = fuse.load_result(run)
    if run.rerank is None or isinstance(fused, Skip) or fused.rerank:
        return Skip()
    return RerankJob(run.store, fused, run.rerank, f"{run.folder}/texts")


def work(run: Run, job: RerankJob, sizing: Sizing, engine: Engine) -> None:
    try:
        draft = _reranked(run, job, UsageMeter(sizing), engine)
    finally:
        run.store.delete(job.texts_folder)
        if job.cache:
            job.cache.merge_small_files()
    if fuse.compute_identity(run, ingest.load_dump_states(run)).ranking_id != draft.ranking_id:
        raise NightfuseError("The texts changed while they were read, so nothing is published. Run again.")
    run.store.require_visible(map(run.store.data_file, draft.files))
    run.record_file(Draft).save(draft)
    for file in job.fused_draft.files:
        run.store.delete(run.store.table_file(file.path))


def _reranked(run: Run, job: RerankJob, meter: UsageMeter, engine: Engine) -> Draft:
    fused, settings, estimates = job.fused_draft, job.settings, job.fetch_texts_and_estimate(engine)
    pairs, cached = sum(estimate.pairs for estimate in estimates), sum(estimate.cached_pairs for estimate in estimates)
    without_text = [query for estimate in estimates for query in estimate.queries_without_text]
    needs, allowed = [estimate.requests for estimate in estimates], int(settings.max_failed * fused.queries)
    limit = f"`rerank.max_failed` allows {allowed:,} of the {fused.queries:,}"
    if len(without_text) > allowed:
        raise NightfuseError(
            f"{len(without_text):,} queries, such as {without_text[0]!r}, lack their own text or a candidate's; "
            f"{limit}. Do {run.texts.queries} and {run.texts.corpus} use the dumps' ids?"
        )
    log.info("%s pairs, %s of them cached; %s requests to send", f"{pairs:,}", f"{cached:,}", f"{sum(needs):,}")

    advice = "Raise `rerank.max_requests`, lower `top_n`, skip reranking, or in Airflow name a new Budget."
    reserving = budget.reserve_requests(run.store, run.budget, run.night, needs, settings.max_requests, advice)
    with reserving if settings.endpoint else nullcontext() as grants:
        buckets = job.rerank(engine, grants, allowed - len(without_text))
    failures = sum((bucket.failures for bucket in buckets), Counter[str]())
    unmoved = failures.total() + len(without_text)
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in failures.most_common(3))
    if unmoved > allowed:
        raise TransientError(f"At least {unmoved:,} queries were not reranked; {limit}. {reasons}")
    if unmoved:
        message = "%d queries lack a text and %d failed; they keep the fused order. Republishing tries again. %s"
        log.warning(message, len(without_text), failures.total(), reasons)

    files = [bucket.file for bucket in buckets if bucket.file]
    counts = sum((bucket.counts for bucket in buckets), Counter[str]())
    outcome = RerankSummary(
        **settings.model_dump(include={"method", "model", "top_n", "keep"}),
        queries=fused.queries - unmoved,
        without_text=len(without_text),
        failed=failures.total(),
        pairs=pairs,
        cached=cached,
        requests=sum(bucket.requests for bucket in buckets),
        cut=counts["cut"],
        flagged=counts["flagged"],
        flat=counts["flat"],
    )
    if outcome.cut or outcome.flagged:
        log.warning("%d texts were cut to fit, and %d were flagged and keep their place", outcome.cut, outcome.flagged)
    if outcome.is_flat:
        log.warning(
            "for %d of %d queries the reranker gave all hits one score, which changes nothing",
            outcome.flat,
            outcome.queries,
        )
    used = meter.measure_usage([file.rows for file in files], max(bucket.peak_python_mib for bucket in buckets))
    rows, usage = sum(file.rows for file in files), fused.usage | {"rerank": used}
    return fused.model_copy(update={"files": files, "rows": rows, "usage": usage, "rerank": outcome})
