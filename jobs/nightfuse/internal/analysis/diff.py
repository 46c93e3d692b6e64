"""Compare two releases: their settings, their inputs, their quality and their rankings.

A release is one version of a night's fused rankings. `nightfuse diff`, the audit and the HTML pages use this module.
Releases have the type `Draft` here, the base class of `Manifest`, so that an unpublished one can be compared too.

The rankings are compared by *churn*, the share of a query's top 10 that was not in its top 10 before.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from math import ceil, fsum, sqrt
from typing import Any, NamedTuple

import numpy as np

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.analysis import evaluate
from nightfuse.internal.analysis.measures import Evaluator, Rankings
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.arrays import concat_batches, map_in_threads
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.release import identity
from nightfuse.internal.store import table_files
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.store import Store

TOP_DEPTH = 10
"""How many hits of each ranking are compared."""

_LISTED_QUERIES = 10
_FINGERPRINT_CHARACTERS = 8
# `estimate_churn` has to be quick, so above this size it compares only a sample of at least `_SAMPLED_QUERIES`.
_MAX_ROWS_WITHOUT_SAMPLING = 2_000_000
_SAMPLED_QUERIES = 1000
# A sample's mean is within this many standard errors of the true mean 19 times in 20.
_STANDARD_ERRORS_IN_MARGIN = 1.96


class ReleaseInStore(NamedTuple):
    """A release, and the store that holds its files. The two releases of a comparison may be in different stores."""

    store: Store
    release: Draft


@dataclass(frozen=True)
class QueryChurn:
    """How one query's top 10 changed between two releases.

    Attributes:
        query_id: The query.
        churn: The share of the new top 10 that was not in the old one.
        displacement: The sum, over the documents in either top 10, of how many places each one moved. A document
            outside a top 10 counts as 11th there.
    """

    query_id: str
    churn: float
    displacement: int


@dataclass(frozen=True)
class RankingChurn:
    """How the top 10s of two releases differ.

    Attributes:
        common_queries: The number of queries that have hits in both releases.
        queries_added: The number of queries that have hits only in the new release.
        queries_removed: The number of queries that have hits only in the old release.
        queries_changed: The number of common queries whose top 10 has other documents or another order.
        mean_churn: The share of a top 10 that is new, averaged over the common queries. It is None if there are none.
        new_top_hit: A count, and not a hit: the number of common queries whose first hit changed.
        moved_most: Up to ten queries with the largest displacement, the largest first.
        added: The ids of the first ten added queries, in sorted order.
        removed: The ids of the first ten removed queries, in sorted order.
        is_sample: Whether these figures cover only a sample of the queries.
        churn_margin: The 95% margin of error of a sample's `mean_churn`, or None if all queries were compared.
    """

    common_queries: int
    queries_added: int
    queries_removed: int
    queries_changed: int
    mean_churn: float | None
    new_top_hit: int
    moved_most: list[QueryChurn]
    added: list[str]
    removed: list[str]
    is_sample: bool = False
    churn_margin: float | None = None


def describe_settings(release: Draft) -> dict[str, Any]:
    """Return the settings that decided a release's rankings, by names such as `fusion.k` and `e5.weight`."""
    settings = {f"fusion.{name}": value for name, value in release.fusion.model_dump().items()}
    if release.rerank:
        for name in ("method", "model", "top_n", "weight", "keep"):
            settings[f"rerank.{name}"] = getattr(release.rerank, name)
    for model, release_model in release.models.items():
        model_settings = release_model.weighting.model_dump()
        if release_model.lists:
            model_settings |= identity.effective_read_options(release_model.lists.read_options)
        for name, value in model_settings.items():
            settings[f"{model}.{name}"] = value
    return settings


def describe_inputs(release: Draft) -> dict[str, Any]:
    """Return a short description of each of a release's texts and dumps, which changes when their content does."""
    descriptions = {}
    for kind, texts in {"questions": release.questions, "corpus": release.corpus}.items():
        if texts:
            descriptions[f"texts: {kind}"] = f"fingerprint {texts.content_digest[:_FINGERPRINT_CHARACTERS]}"
    for model, release_model in release.models.items():
        lists_record = release_model.lists
        if lists_record is None:
            descriptions[model] = "absent"
            continue
        fingerprint = (lists_record.content_digest or lists_record.inputs.fingerprint)[:_FINGERPRINT_CHARACTERS]
        hit_count = lists_record.summary.rows_kept
        descriptions[model] = f"files: {lists_record.inputs.files:,}, hits: {hit_count:,}, fingerprint: {fingerprint}"
    return descriptions


def find_changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the old and the new value for each key whose value differs. A missing key has the value None.

    Example:
        >>> find_changes({"fusion.k": 60, "e5.weight": 1}, {"fusion.k": 60, "e5.weight": 2, "rerank.keep": 5})
        {'e5.weight': (1, 2), 'rerank.keep': (None, 5)}
    """
    return {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}


def compare_quality(old: ReleaseInStore, new: ReleaseInStore, evaluator: Evaluator) -> PairedComparison:
    """Compare the new release's nDCG with the old one's, on their rankings as they were published.

    Raises:
        NightfuseError: Neither release has a relevant hit, which suggests that the judgements use other ids.
    """
    old_system = evaluate.measure_published_rankings(old.store, old.release, evaluator)
    new_system = evaluate.measure_published_rankings(new.store, new.release, evaluator)
    if not old_system.ndcg.any() and not new_system.ndcg.any():
        raise NightfuseError(
            "No hit of either release is relevant by these judgements. Check that the judgements use the same ids as "
            "the dumps."
        )
    comparison = evaluator.compare_systems(new_system, old_system, against="the old one")
    # An added or removed query counts in the verdict, but is not listed among those that won or lost most.
    is_in_both = [all(rankings) for rankings in zip(old_system.rankings, new_system.rankings, strict=True)]
    common = evaluator.compare(new_system.ndcg * is_in_both, old_system.ndcg * is_in_both, comparison.against)
    return comparison.model_copy(update={"best": common.best, "worst": common.worst})


def measure_churn(old: ReleaseInStore, new: ReleaseInStore) -> RankingChurn:
    """Compare the top 10s of all queries. Only one bucket (hash partition) of queries is in memory at a time."""
    bucket_count = max(len(old.release.files), len(new.release.files))
    return _compare_buckets(old, new, bucket_count, bucket_count)


def estimate_churn(store: Store, old: Draft, new: Draft) -> RankingChurn | None:
    """Compare the top 10s of two releases, on a sample of the queries if a release is large.

    Returns:
        The churn, or None if either release is damaged.
    """
    bucket_count = max(len(old.files), len(new.files))
    compared_buckets = bucket_count
    if max(old.rows, new.rows) > _MAX_ROWS_WITHOUT_SAMPLING:
        # A bucket is a random sample, because a hash chooses its queries. Neighbours in a file would not be one, since
        # similar ids often have a topic or a customer in common.
        queries = max(old.queries, new.queries)
        while queries / bucket_count >= 2 * _SAMPLED_QUERIES:
            bucket_count *= 2
        compared_buckets = min(ceil(_SAMPLED_QUERIES * bucket_count / queries), bucket_count)
    try:
        return _compare_buckets(ReleaseInStore(store, old), ReleaseInStore(store, new), compared_buckets, bucket_count)
    except DamagedError:
        return None


def _compare_buckets(
    old: ReleaseInStore, new: ReleaseInStore, compared_buckets: int, bucket_count: int
) -> RankingChurn:
    """Compare the queries in the first `compared_buckets` of `bucket_count` buckets."""

    def read_both(bucket: int) -> tuple[Rankings, Rankings]:
        old_hits, new_hits = map_in_threads(lambda source: _read_top_hits(source, bucket, bucket_count), [old, new])
        return old_hits, new_hits

    groups = map(read_both, range(compared_buckets))
    return _summarize_churn(groups, is_sample=compared_buckets < bucket_count)


def _read_top_hits(source: ReleaseInStore, bucket: int, bucket_count: int) -> Rankings:
    """Return the top 10 of each query that is in this bucket when there are `bucket_count` buckets.

    A release has one file for each of its own buckets, and it may have fewer than `bucket_count`. Bucket counts are
    powers of two, so one of its files then holds all the wanted queries, among others.
    """
    files = source.release.files
    batches = table_files.read(source.store, files[bucket % len(files)], ["query_id", "doc_id", "rank"])
    tops = [rows.take(np.flatnonzero(rows["rank"].to_numpy() <= TOP_DEPTH)) for rows in batches]
    if not tops:
        return {}
    top_rows = concat_batches(tops)
    if bucket_count > len(files):
        top_rows = top_rows.filter(compute_buckets(top_rows["query_id"], bucket_count) == bucket)
    top_hits: dict[str, list[str]] = {}
    for query_id, doc_id in zip(top_rows["query_id"].to_pylist(), top_rows["doc_id"].to_pylist(), strict=True):
        top_hits.setdefault(query_id, []).append(doc_id)
    return top_hits


def _summarize_churn(groups: Iterable[tuple[Rankings, Rankings]], is_sample: bool) -> RankingChurn:
    """Add up the churn over groups of queries. Each group is a pair of its old and its new top 10s."""
    common_count = added_count = removed_count = changed_count = new_top_hit_count = 0
    total_churn = total_squared_churn = 0.0
    moved_most: list[QueryChurn] = []
    first_added: list[str] = []
    first_removed: list[str] = []
    for old, new in groups:
        added_ids = new.keys() - old.keys()
        added_count += len(added_ids)
        first_added = nsmallest(_LISTED_QUERIES, [*first_added, *added_ids])

        removed_ids = old.keys() - new.keys()
        removed_count += len(removed_ids)
        first_removed = nsmallest(_LISTED_QUERIES, [*first_removed, *removed_ids])

        common_ids = old.keys() & new.keys()
        common_count += len(common_ids)
        new_top_hit_count += sum(old[query_id][0] != new[query_id][0] for query_id in common_ids)

        changed = [
            _measure_query_churn(query_id, old[query_id], new[query_id])
            for query_id in common_ids
            if old[query_id] != new[query_id]
        ]
        changed_count += len(changed)
        total_churn += fsum(query.churn for query in changed)
        total_squared_churn += fsum(query.churn**2 for query in changed)
        moved_most = nsmallest(
            _LISTED_QUERIES, moved_most + changed, key=lambda query: (-query.displacement, query.query_id)
        )
    return RankingChurn(
        common_queries=common_count,
        queries_added=added_count,
        queries_removed=removed_count,
        queries_changed=changed_count,
        mean_churn=total_churn / common_count if common_count else None,
        new_top_hit=new_top_hit_count,
        moved_most=moved_most,
        added=first_added,
        removed=first_removed,
        is_sample=is_sample,
        churn_margin=_compute_margin(total_churn, total_squared_churn, common_count) if is_sample else None,
    )


def _compute_margin(total: float, total_of_squares: float, count: int) -> float:
    """Return the 95% margin of error of the mean of `count` shares."""
    # A sample can miss every one of a few changed queries. As in the "plus four" interval, two made-up shares of 0 and
    # two of 1 keep its margin from being 0.
    padded_count = count + 4
    variance = (total_of_squares + 2) / padded_count - ((total + 2) / padded_count) ** 2
    return _STANDARD_ERRORS_IN_MARGIN * sqrt(variance / padded_count)


def _measure_query_churn(query_id: str, old_top: Sequence[str], new_top: Sequence[str]) -> QueryChurn:
    # Places count from 0, so a document outside a top 10 gets the place `TOP_DEPTH`, which is the 11th.
    old_places = {doc_id: place for place, doc_id in enumerate(old_top)}
    new_places = {doc_id: place for place, doc_id in enumerate(new_top)}
    displacement = sum(
        abs(old_places.get(doc_id, TOP_DEPTH) - new_places.get(doc_id, TOP_DEPTH)) for doc_id in old_places | new_places
    )
    churn = len(new_places.keys() - old_places.keys()) / len(new_places)
    return QueryChurn(query_id, churn, displacement)
