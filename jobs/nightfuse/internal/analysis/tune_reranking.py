"""Learn `rerank.weight` for a reranked release, from the reranker's cached scores and without calling its model.

The release's own fusion is ordered with each weight from 0 to 1, in steps of 0.1, and the weight with the best nDCG
wins. As in `analysis.tune`, its worth is estimated on queries that it was not chosen on.
"""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis import folds
from nightfuse.internal.analysis.measures import Evaluator, Rankings
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.release.text_reader import ReleaseTexts
from nightfuse.internal.rerank import scoring
from nightfuse.internal.rerank.cache import ScoreCache
from nightfuse.internal.rerank.candidates import RerankCandidates
from nightfuse.internal.rerank.ordering import order_hits
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_filter import BlockFilter

log = logging.getLogger("nightfuse.tune")

_WEIGHTS = [step / 10 for step in range(11)]


@dataclass(frozen=True)
class RerankTuning:
    """The weight that was learned for a release's reranker, with the release's own fusion.

    Attributes:
        advises_change: Whether the learned weight is advised. It is if it scores more than the current one on held-out
            queries.
        chosen: The `rerank.weight` to use: the learned one if it is advised, and otherwise the current one.
        learned: The weight that scores most on all judged queries.
        scored_queries: How many judged queries had all the scores that they need. The others keep their fused order.
        cross_validated: The mean score of a learned weight on queries that it was not chosen on.
        current: The mean score of the current weight.
        verdict: The learned weight, on held-out queries, against the current one.
    """

    advises_change: bool
    chosen: float
    learned: float
    scored_queries: int
    cross_validated: float
    current: float
    verdict: PairedComparison

    @property
    def finding(self) -> str:
        """The conclusion in words."""
        if not self.advises_change:
            return f"Keep `rerank.weight` at {self.chosen:g}, because no other weight did better on held-out queries."
        advice = f"With the night's fusion, the best `rerank.weight` is {self.chosen:g}."
        return f"{self.verdict.sentence('Reranking with a learned weight')} {advice}"


@dataclass(frozen=True)
class _FusedQuery:
    """One query's fused hits, best first, and the reranker's scores for its candidates if it has them all."""

    hits: list[dict[str, Any]]
    candidate_scores: list[float] | None


def tune_rerank_weight(
    snapshot: Snapshot, release: Manifest, configured: Rerank | None, query_lists: QueryLists, evaluator: Evaluator
) -> RerankTuning | None:
    """Learn the weight of a release's reranker.

    Args:
        snapshot: The version of the table, whose block list applies.
        release: The release.
        configured: The config's `rerank` section, which says where the scores are cached.
        query_lists: The release's lists for the judged queries, with the release's settings.
        evaluator: The judgements.

    Returns:
        The result, or None if the release was not reranked or too few of its scores can be found.
    """
    if not release.rerank:
        return None
    if not configured or (configured.method, configured.model_name) != (release.rerank.method, release.rerank.model):
        log.warning("`rerank.weight` is not tuned, because the config does not name the night's reranker.")
        return None
    settings = configured.model_copy(update=release.rerank.model_dump(include={"top_n", "weight", "keep"}))
    try:
        queries = _load_queries(snapshot, release, settings, query_lists)
    except NightfuseError as error:  # The fusion can be tuned without the texts, and without the extra `rag`.
        log.warning("`rerank.weight` is not tuned: %s", error)
        return None
    scored_queries = sum(query.candidate_scores is not None for query in queries.values())
    if scored_queries < folds.MIN_QUERIES:
        log.warning("`rerank.weight` is not tuned, because only %d judged queries have cached scores.", scored_queries)
        return None

    evaluator = query_lists.adapt_evaluator(evaluator)
    blocked = snapshot.block_list.filter_for(release)
    # The current weight comes first, and the others by their distance from it, so that a tie changes the least.
    weights = sorted({settings.weight, *_WEIGHTS}, key=lambda weight: abs(weight - settings.weight))
    ndcg_by_weight = []
    for weight in weights:
        rankings = _rank(queries, settings.model_copy(update={"weight": weight}), query_lists.fusion, blocked)
        ndcg_by_weight.append(evaluator.measure_ndcg(rankings))
    ndcg = np.array(ndcg_by_weight)

    learned = weights[ndcg.sum(axis=1).argmax()]
    held_out_ndcg = _cross_validate(ndcg)
    verdict = evaluator.compare(held_out_ndcg, ndcg[0], "the current weight")
    advises_change = learned != settings.weight and verdict.difference > 0
    return RerankTuning(
        advises_change=advises_change,
        chosen=learned if advises_change else settings.weight,
        learned=learned,
        scored_queries=scored_queries,
        cross_validated=float(held_out_ndcg.mean()),
        current=float(ndcg[0].mean()),
        verdict=verdict,
    )


def _load_queries(
    snapshot: Snapshot, release: Manifest, settings: Rerank, query_lists: QueryLists
) -> dict[str, _FusedQuery]:
    """Fuse the judged queries as the release's run did, since `keep` may have cut candidates from its rows."""
    fusion = query_lists.fusion.model_copy(update={"score_details": False})
    rows = query_lists.fuse_rows(query_lists.weightings, fusion, snapshot.block_list.filter_at_fusion(release))
    hits_by_query: dict[str, list[dict[str, Any]]] = {}
    for hit in rows.to_pylist():
        hits_by_query.setdefault(hit["query_id"], []).append(hit)
    candidate_ids = {
        query_id: [hit[release.fusion.passage_column] for hit in hits[: settings.top_n]]
        for query_id, hits in hits_by_query.items()
    }
    candidates = _load_scores(snapshot.store, release, settings, candidate_ids)
    return {
        query_id: _FusedQuery(hits, candidates.get_complete_scores(query_id))
        for query_id, hits in hits_by_query.items()
    }


def _load_scores(
    store: Store, release: Manifest, settings: Rerank, candidate_ids: dict[str, list[str]]
) -> RerankCandidates:
    """Return the candidates with their cached scores. A reranker that has no cache is cheap, and is simply run."""
    texts = ReleaseTexts(store, release)
    questions = texts.questions.by_id if texts.questions else {}
    passages = texts.passages.get({passage_id for ids in candidate_ids.values() for passage_id in ids})
    candidates = RerankCandidates.from_texts(candidate_ids, questions, passages)
    cache = ScoreCache.from_settings(store, settings)
    if cache:
        candidates.load_cached_scores(cache)
    else:
        with scoring.open_scorer(settings) as scorer:
            candidates.score_pairs(scorer, cache=None, max_failures=len(candidate_ids))
    return candidates


def _rank(queries: dict[str, _FusedQuery], settings: Rerank, fusion: Fusion, blocked: BlockFilter) -> Rankings:
    """Return the rankings that a reader would get with these settings."""
    rankings = {}
    for query_id, query in queries.items():
        fused_scores = np.array([hit["score"] for hit in query.hits])
        order = order_hits(fused_scores, query.candidate_scores, settings, fusion)
        hits = [query.hits[position] for position in order.positions.tolist()]
        if blocked:
            hits = [hit for hit in hits if blocked.allows_hit(hit["doc_id"], hit.get("chunk_id"))]
        rankings[query_id] = [hit["doc_id"] for hit in hits]
    return rankings


def _cross_validate(ndcg: np.ndarray) -> np.ndarray:
    """Return each query's nDCG under the weight that is best on the other folds, given a row for each weight."""
    splits = folds.split_into_folds(ndcg.shape[1])
    # Gains are averaged instead of scores, so that rounding cannot turn "no change" into a gain.
    gains = np.zeros(ndcg.shape[1])
    for split in splits:
        for fold in split:
            best = np.delete(ndcg, fold, axis=1).sum(axis=1).argmax()
            gains[fold] += ndcg[best, fold] - ndcg[0, fold]
    return ndcg[0] + gains / len(splits)
