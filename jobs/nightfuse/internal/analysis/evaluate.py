"""Measure each model and the fusion on the same judged queries, and say whether fusion helps.

The main comparison, called the *verdict*, is between the fusion and the best single model. Further comparisons show
what each model adds to the fusion, what a model with the weight 0 would add, and whether a reranker improves on the
fused order. A reranked release does not publish the fusion, so what it does publish gets a comparison of its own.

This is the work behind `nightfuse evaluate`, and behind the evaluation in a nightly run. A release has the type `Draft`
here, the base class of `Manifest`, so that it can be evaluated before it is published.
"""

from statistics import fmean
from typing import NamedTuple

import pyarrow as pa
from pydantic import Field

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis.measures import Evaluator, MeasuredSystem, Rankings
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.arrays import map_in_threads
from nightfuse.internal.store.lookup import FileRankings
from nightfuse.internal.store.manifest import Draft
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_filter import BlockFilter

# The results are keyed by system name, which is a model's name or one of these.
FUSED_SYSTEM = "fused"
RERANKED_SYSTEM = "fused+rerank"
_SYSTEMS_IN_WORDS = {FUSED_SYSTEM: "the fusion", RERANKED_SYSTEM: "the reranked order"}


class RerankedRankings(NamedTuple):
    """What a release with a reranker has published.

    Attributes:
        rankings: The published rankings of the judged queries.
        keep: How many hits of each query were kept after reranking, or None if all were.
        blocked: The documents on the block list (takedowns), which have been removed from those rankings.
    """

    rankings: Rankings
    keep: int | None
    blocked: BlockFilter


class Evaluation(Record):
    """How good each model and their fusion are.

    A *system* is a model, the fusion (`"fused"`), or the fusion after reranking (`"fused+rerank"`).

    Attributes:
        judged_queries: The number of queries that have judgements. All means are taken over these.
        unanswered: By system, how many judged queries it has no hits for. Each of those counts as 0.
        systems: By system and then by measure, the mean value, as in `systems["fused"]["nDCG@10"]`.
        verdict: The fusion against the best single model among those that are fused.
        leave_one_out: For each fused model, the fusion against the fusion without that model. It is empty if only one
            model is fused.
        rerank: The reranked order against the fused one, or None if there is no reranked order.
        published: The reranked rankings as they are published, with any cut by `keep`, against the better of the whole
            fusion and the best single model. It is None if there is no reranked order.
        unmatched: The models that returned no judged document at all, which suggests that they use other ids.
        would_add: For each model with the weight 0, the fusion with that model against the fusion as it is. The model
            is given the mean weight of the fused ones.
        judged_share: By system, the share of its hits down to the cutoff that have a judgement. The other hits count
            as not relevant.
        model_labelled: Whether a chat model wrote the judgements.
        short: The length at which the rankings are cut, if that is less than the cutoff, and otherwise None.
        per_query: The single values by system, measure and query id. They are neither stored nor printed as JSON.
    """

    judged_queries: int
    unanswered: dict[str, int]
    systems: dict[str, dict[str, float]]
    verdict: PairedComparison
    leave_one_out: dict[str, PairedComparison]
    rerank: PairedComparison | None = None
    published: PairedComparison | None = None
    unmatched: list[str] = []
    would_add: dict[str, PairedComparison] = {}
    judged_share: dict[str, float] = {}
    model_labelled: bool = False
    short: int | None = None
    per_query: dict[str, dict[str, dict[str, float]]] = Field(default={}, exclude=True, repr=False)

    @property
    def published_score(self) -> float:
        """The mean nDCG of the order that is published, which is the reranked one if there is a reranker."""
        system = RERANKED_SYSTEM if self.rerank else FUSED_SYSTEM
        return self.systems[system][self.verdict.measure]

    @property
    def per_query_rows(self) -> pa.RecordBatch:
        """The values of `per_query`, with a row for each system and query, and a column for each measure."""
        rows = []
        for system, measures in self.per_query.items():
            for query_id in measures[self.verdict.measure]:
                values = {measure: by_query[query_id] for measure, by_query in measures.items()}
                rows.append({"query_id": query_id, "system": system, **values, "model_labelled": self.model_labelled})
        return pa.RecordBatch.from_pylist(rows)

    @property
    def headline(self) -> PairedComparison:
        """The comparison that judges what is published, which the first of the `findings` puts in words."""
        return self.published or self.rerank or self.verdict

    @property
    def findings(self) -> list[str]:
        """The conclusions in words, beginning with the one on what is published."""
        findings = []
        if self.published and self.published != self.rerank:
            findings.append(self.published.sentence("The final ranking"))
        if self.rerank:
            warning = "Reranking hurts. " if self.rerank.verdict == "worse" else ""
            findings.append(warning + self.rerank.sentence("Reranking"))
        findings.append(self.verdict.sentence("Fusion"))
        if self.short:
            findings.append(f"The rankings end at {self.short} hits, which lowers their {self.verdict.measure}.")
        if self.unmatched:
            findings.append(
                f"No hit of {' or '.join(self.unmatched)} is a judged document. Check that the dumps and the "
                "judgements use the same ids."
            )
        needless_models = [model for model, comparison in self.leave_one_out.items() if comparison.difference <= 0]
        if needless_models and not self.verdict.bias:
            findings.append(
                f"The fusion would be no worse without {' or without '.join(needless_models)}. "
                "Consider a lower weight, or leaving a model out."
            )
        for model, comparison in self.would_add.items():
            findings.append(comparison.sentence(f"The fusion with {model}"))
        return findings


def evaluate_release(store: Store, release: Draft, evaluator: Evaluator) -> Evaluation:
    """Evaluate a release with its own lists and settings, and its reranked order if it has one."""
    query_lists = QueryLists.from_release(store, release, evaluator.queries)
    return evaluate_lists(query_lists, evaluator, read_reranked_rankings(store, release, evaluator))


def evaluate_lists(
    query_lists: QueryLists, evaluator: Evaluator, reranking: RerankedRankings | None = None
) -> Evaluation:
    """Fuse the lists, and measure and compare all systems. Every ranking counts down to the fusion's `top_k`.

    Args:
        query_lists: The models' lists for the judged queries, and the settings to fuse them with.
        evaluator: The judgements.
        reranking: What a reranker made of that fusion, if there was one.

    Raises:
        NightfuseError: The judgements' ids match no model's.
    """
    evaluator = query_lists.adapt_evaluator(evaluator)
    unmatched_models = check_ids_match(query_lists, evaluator)
    top_k = query_lists.fusion.top_k

    rankings = dict(query_lists.model_rankings)
    rankings[FUSED_SYSTEM] = query_lists.fuse_rankings(query_lists.weightings, query_lists.fusion)
    if reranking:
        rankings[RERANKED_SYSTEM] = reranking.rankings

    measured = {}
    means = {}
    per_query = {}
    unanswered = {}
    for system, system_rankings in rankings.items():
        measures = evaluator.measure(system_rankings, top_k)
        measured[system] = evaluator.measure_system(_SYSTEMS_IN_WORDS.get(system, system), system_rankings, top_k)
        means[system] = {measure: values.mean() for measure, values in measures.items()}
        per_query[system] = {
            measure: dict(zip(evaluator.queries, values.tolist(), strict=True)) for measure, values in measures.items()
        }
        unanswered[system] = sum(not system_rankings.get(query_id) for query_id in evaluator.queries)

    best_model = max(_list_fused_models(query_lists), key=lambda model: measured[model].ndcg.mean())
    best_model_in_words = f"the best single model, {best_model}"
    rerank_comparison = published_comparison = None
    published_length = top_k
    if reranking:
        rerank_comparison = _assess_reranking(
            reranking, measured[RERANKED_SYSTEM], rankings[FUSED_SYSTEM], evaluator, top_k
        )
        published_length = min(top_k, reranking.keep or top_k)
        alternatives = {"the fused order": rankings[FUSED_SYSTEM], best_model_in_words: rankings[best_model]}
        published_comparison = _assess_published(reranking, measured[RERANKED_SYSTEM], alternatives, evaluator, top_k)

    fused = measured[FUSED_SYSTEM]
    return Evaluation(
        judged_queries=len(evaluator.queries),
        unanswered=unanswered,
        systems=means,
        verdict=evaluator.compare_systems(fused, measured[best_model], best_model_in_words),
        leave_one_out=_assess_fused_models(query_lists, evaluator, fused),
        rerank=rerank_comparison,
        published=published_comparison,
        unmatched=unmatched_models,
        would_add=_assess_unweighted_models(query_lists, evaluator, fused),
        judged_share={system: measured[system].top.judged_share for system in rankings},
        model_labelled=evaluator.model_labelled,
        short=published_length if published_length < evaluator.cutoff else None,
        per_query=per_query,
    )


def check_ids_match(query_lists: QueryLists, evaluator: Evaluator) -> list[str]:
    """Check that the lists and the judgements share ids. If they did not, all measures would be 0 and look real.

    Returns:
        The models that returned no judged document.

    Raises:
        NightfuseError: No model returned a judged document.
    """
    unmatched_models = [
        model for model, rankings in query_lists.model_rankings.items() if not _has_judged_hit(rankings, evaluator)
    ]
    if len(unmatched_models) < len(query_lists.lists):
        return unmatched_models

    has_judged_query = any(len(batch) for batch in query_lists.lists.values())
    problem = "No hit is a judged document" if has_judged_query else "No judged query is in the dumps"
    query_id = evaluator.queries[0]
    doc_id = next(iter(evaluator.qrels[query_id]))
    raise NightfuseError(
        f"{problem}. Check that the dumps and the judgements use the same ids. For example, the judgements have the "
        f"query {query_id!r} with the document {doc_id!r}."
    )


def read_reranked_rankings(store: Store, release: Draft, evaluator: Evaluator) -> RerankedRankings | None:
    """Read what a release published for the judged queries, or return None if it was not reranked."""
    if not release.rerank:
        return None
    blocked = Snapshot(store).block_list.filter_for(release)
    return RerankedRankings(_read_published_rankings(store, release, evaluator.queries), release.rerank.keep, blocked)


def measure_published_rankings(store: Store, release: Draft, evaluator: Evaluator) -> MeasuredSystem:
    """Measure a release as it was published. This does not read the models' lists."""
    rankings = _read_published_rankings(store, release, evaluator.queries)
    hit_ids = {doc_id for ranking in rankings.values() for doc_id in ranking}
    evaluator = evaluator.adapt_to_chunks(hit_ids, release.fusion.settings)
    return evaluator.measure_system(f"release {release.release_id}", rankings)


def _read_published_rankings(store: Store, release: Draft, query_ids: list[str]) -> Rankings:
    rows_by_query = FileRankings(store, release).get(query_ids)
    return {query_id: rows["doc_id"].to_pylist() for query_id, rows in rows_by_query.items()}


def _has_judged_hit(rankings: Rankings, evaluator: Evaluator) -> bool:
    return any(
        doc_id in evaluator.qrels[query_id]
        for query_id, ranking in rankings.items()
        for doc_id in evaluator.prepare_ranking(query_id, ranking)
    )


def _list_fused_models(query_lists: QueryLists) -> list[str]:
    """Return the models that have lists and a weight above 0."""
    return [model for model in query_lists.lists if query_lists.weightings[model].weight]


def _measure_with_weight(query_lists: QueryLists, evaluator: Evaluator, model: str, weight: float) -> MeasuredSystem:
    """Fuse the lists with one model's weight changed, and measure the result."""
    weightings = dict(query_lists.weightings)
    weightings[model] = weightings[model].model_copy(update={"weight": weight})
    name = f"the fusion with {model}" if weight else f"the fusion without {model}"
    rankings = query_lists.fuse_rankings(weightings, query_lists.fusion)
    return evaluator.measure_system(name, rankings, query_lists.fusion.top_k)


def _assess_fused_models(
    query_lists: QueryLists, evaluator: Evaluator, fused: MeasuredSystem
) -> dict[str, PairedComparison]:
    """Compare the fusion with the fusion without each of its models."""
    fused_models = _list_fused_models(query_lists)
    if len(fused_models) < 2:
        return {}

    def assess(model: str) -> PairedComparison:
        without_model = _measure_with_weight(query_lists, evaluator, model, weight=0)
        return evaluator.compare_systems(fused, without_model, f"without {model}")

    return dict(zip(fused_models, map_in_threads(assess, fused_models), strict=True))


def _assess_unweighted_models(
    query_lists: QueryLists, evaluator: Evaluator, fused: MeasuredSystem
) -> dict[str, PairedComparison]:
    """For each model with the weight 0, compare the fusion with and without it. It gets the others' mean weight."""
    fused_models = _list_fused_models(query_lists)
    mean_weight = fmean(query_lists.weightings[model].weight for model in fused_models)
    comparisons = {}
    for model, summary in query_lists.summaries.items():
        can_be_fused = summary.has_all_scores or not query_lists.fusion.method_info.needs_scores
        if model not in fused_models and can_be_fused:
            with_model = _measure_with_weight(query_lists, evaluator, model, mean_weight)
            comparisons[model] = evaluator.compare_systems(with_model, fused, "without it")
    return comparisons


def _assess_published(
    reranking: RerankedRankings,
    reranked: MeasuredSystem,
    alternatives: dict[str, Rankings],
    evaluator: Evaluator,
    top_k: int,
) -> PairedComparison:
    """Compare the published rankings with the best of some alternatives, which lose only their blocked documents."""
    measured = {}
    for name, rankings in alternatives.items():
        allowed = {query_id: reranking.blocked.keep_allowed(ranking) for query_id, ranking in rankings.items()}
        measured[name] = evaluator.measure_system(name, allowed, top_k)
    best = max(measured, key=lambda name: measured[name].ndcg.mean())
    return evaluator.compare_systems(reranked, measured[best], best)


def _assess_reranking(
    reranking: RerankedRankings, reranked: MeasuredSystem, fused: Rankings, evaluator: Evaluator, top_k: int
) -> PairedComparison:
    """Compare the reranked order with the fused one.

    The reranker must not be blamed for hits that were blocked or cut off. Each fused ranking therefore loses its
    blocked documents too, and is cut to the length of the reranked one.
    """
    allowed = {query_id: reranking.blocked.keep_allowed(fused.get(query_id, ())) for query_id in reranking.rankings}
    cut = {query_id: allowed[query_id][: len(ranking)] for query_id, ranking in reranking.rankings.items()}
    against = "the fused order"
    # Users may have seen more of the fused order than is compared here, so the test for bias gets all of it.
    whole_rankings = evaluator.measure_system(against, allowed, top_k).rankings
    baseline = evaluator.measure_system(against, cut, top_k)._replace(rankings=whole_rankings)
    if reranking.keep and reranking.keep < evaluator.cutoff:
        against = f"the first {reranking.keep} of the fused order"
    return evaluator.compare_systems(reranked, baseline, against)
