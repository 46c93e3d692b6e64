"""The `rerank` stage, which reorders each query's best hits by their texts. It runs only if the config has `rerank`.

The job, in `engine.jobs.reranking`, has two steps. The first fetches the texts and counts the requests that scoring
will take, so that a night with too few texts or too small a budget fails before any request is paid for. The second
scores each pair of a question and a hit, and writes new files, which replace those of the draft (the unaudited release
that `fuse` made). Each task handles one bucket, a group of queries.

A query keeps its fused order if a text is missing or the reranker fails on it. `rerank.max_failed` is the largest
share of the queries for which that may happen.
"""

import logging
from collections import Counter

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.engine.jobs.reranking import RerankedBucket, RerankEstimate, RerankJob
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.usage import UsageMeter
from nightfuse.internal.rerank import budget, scoring
from nightfuse.internal.stages import fuse, ingest, up_to_date
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.manifest import Draft, RerankSummary
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.rerank")

# A message names only the most common reasons for failure, so that it stays readable.
_MAX_REASONS_SHOWN = 3


def plan(run: Run) -> Skip | RerankJob:
    """Return the reranking job, or a `Skip` if the run has no reranker, fused nothing, or has reranked already."""
    draft = fuse.load_result(run)
    if run.rerank is None or isinstance(draft, Skip) or draft.rerank:
        return Skip()
    settings = scoring.pack_for_executors(run.rerank) if run.engine == "spark" else run.rerank
    return RerankJob(run.store, draft, settings, f"{run.folder}/texts")


def work(run: Run, job: RerankJob, sizing: Sizing, engine: Engine) -> None:
    """Rerank the fused draft, and save the result in its place.

    Raises:
        NightfuseError: Too many queries are missing a text, the budget is too small, or the texts changed meanwhile.
        TransientError: The reranker failed on too many queries.
    """
    try:
        draft = _rerank_draft(run, job, UsageMeter(sizing), engine)
    finally:
        run.store.delete(job.texts_folder)
        if job.cache:
            job.cache.merge_small_files()

    # The ranking id is a digest of all that decides the rankings. With a reranker, it covers the content of the texts,
    # so a change to them gives another id.
    identity = up_to_date.identify_rankings(run, ingest.load_dump_states(run))
    if identity.ranking_id != draft.ranking_id:
        raise NightfuseError("The texts changed while they were read, so nothing is published. Run again.")
    run.store.require_visible_to_driver(map(run.store.data_file, draft.files))
    run.record_file(Draft).save(draft)
    # The fused files are deleted last, because a retry needs them until the new draft is saved.
    for file in job.fused_draft.files:
        run.store.delete(run.store.table_file(file.path))


def _rerank_draft(run: Run, job: RerankJob, meter: UsageMeter, engine: Engine) -> Draft:
    """Run both steps of the job, and return a draft that names the reranked files."""
    estimates = job.fetch_texts_and_estimate(engine)
    without_text = [query_id for estimate in estimates for query_id in estimate.queries_without_text]
    _require_enough_texts(run, job, without_text)

    buckets = _score_within_budget(run, job, estimates, _compute_failure_limit(job) - len(without_text), engine)
    _check_failures(job, buckets, len(without_text))
    summary = _summarize(job, estimates, buckets, len(without_text))
    _warn_of_doubtful_scores(summary)

    files = [bucket.file for bucket in buckets if bucket.file]
    usage = meter.measure_usage([file.rows for file in files], max(bucket.peak_python_mib for bucket in buckets))
    return job.fused_draft.with_files(files, usage=job.fused_draft.usage | {"rerank": usage}, rerank=summary)


def _compute_failure_limit(job: RerankJob) -> int:
    """Return how many queries may keep their fused order."""
    return int(job.settings.max_failed * job.fused_draft.queries)


def _describe_failure_limit(job: RerankJob) -> str:
    return f"`rerank.max_failed` allows {_compute_failure_limit(job):,} of the {job.fused_draft.queries:,}"


def _require_enough_texts(run: Run, job: RerankJob, queries_without_text: list[str]) -> None:
    if len(queries_without_text) > _compute_failure_limit(job):
        raise NightfuseError(
            f"{len(queries_without_text):,} queries, such as {queries_without_text[0]!r}, are missing their question "
            f"or the text of a hit; {_describe_failure_limit(job)}. "
            f"Check that {' and '.join(files.path for files in run.texts.configured)} use the dumps' ids."
        )


def _score_within_budget(
    run: Run, job: RerankJob, estimates: list[RerankEstimate], max_failures: int, engine: Engine
) -> list[RerankedBucket]:
    """Run the job's second step. Requests to an endpoint are first reserved from the run's budget."""
    requests_per_bucket = [estimate.requests for estimate in estimates]
    log.info(
        "%s pairs to score, %s of them cached; %s requests to send",
        f"{sum(estimate.pairs for estimate in estimates):,}",
        f"{sum(estimate.cached_pairs for estimate in estimates):,}",
        f"{sum(requests_per_bucket):,}",
    )
    if not job.settings.endpoint:
        return job.rerank(engine, quotas=None, max_failures=max_failures)
    cap = job.settings.max_requests
    advice = "Raise `rerank.max_requests`, lower `top_n`, skip reranking, or in Airflow name a new Budget."
    with budget.reserve_requests(run.store, run.budget_name, run.night, requests_per_bucket, cap, advice) as quotas:
        return job.rerank(engine, quotas, max_failures)


def _check_failures(job: RerankJob, buckets: list[RerankedBucket], without_text: int) -> None:
    """Raise a TransientError if too many queries kept their fused order, and log a warning if only a few did."""
    failures = sum((bucket.failures for bucket in buckets), Counter[str]())
    reasons = "; ".join(f"{reason} ({count:,})" for reason, count in failures.most_common(_MAX_REASONS_SHOWN))
    not_reranked = failures.total() + without_text
    if not_reranked > _compute_failure_limit(job):
        raise TransientError(
            f"At least {not_reranked:,} queries were not reranked; {_describe_failure_limit(job)}. {reasons}"
        )
    if not_reranked:
        log.warning(
            "%d queries are missing a text and %d failed, so they keep the fused order. Republishing tries again. %s",
            without_text,
            failures.total(),
            reasons,
        )


def _summarize(
    job: RerankJob, estimates: list[RerankEstimate], buckets: list[RerankedBucket], without_text: int
) -> RerankSummary:
    """Add up the buckets' counts for the manifest."""
    failed = sum(bucket.failures.total() for bucket in buckets)
    counts = sum((bucket.counts for bucket in buckets), Counter[str]())
    return RerankSummary(
        **job.settings.model_dump(include={"method", "top_n", "weight", "keep"}),
        has_fused_scores=True,
        keyless_endpoint=None if job.settings.key_variable or job.settings.connection else job.settings.endpoint,
        model=job.settings.model_name,
        queries=job.fused_draft.queries - failed - without_text,
        without_text=without_text,
        failed=failed,
        pairs=sum(estimate.pairs for estimate in estimates),
        cached=sum(estimate.cached_pairs for estimate in estimates),
        requests=sum(bucket.requests for bucket in buckets),
        cut=counts["cut"],
        flagged=counts["flagged"],
        tied_queries=counts["flat"],
    )


def _warn_of_doubtful_scores(summary: RerankSummary) -> None:
    if summary.cut or summary.flagged:
        log.warning(
            "%d texts were cut to fit the reranker, and %d were flagged by its endpoint and keep their place",
            summary.cut,
            summary.flagged,
        )
    if summary.ties_nearly_all_queries:
        log.warning(
            "for %d of %d queries the reranker gave all hits one score, which leaves their order unchanged",
            summary.tied_queries,
            summary.queries,
        )
