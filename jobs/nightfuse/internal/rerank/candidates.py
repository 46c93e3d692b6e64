"""Scores the candidates of a group of queries with a reranker, and reorders their hits by those scores.

The callers are `engine.jobs.reranking`, `nightfuse ask` and `nightfuse judge`. A query's candidates are its `top_n`
fused hits. A query is reranked only if all its candidates have a text and a score, and otherwise it keeps its fused
order.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_positions
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.rerank.cache import ScoreCache
from nightfuse.internal.rerank.scoring import Pair, Scorer

# Failures are counted after each step of this many queries, so that a broken reranker is given up early.
_QUERIES_PER_STEP = 8


@dataclass
class RerankCandidates:
    """The candidates of a group of queries, and the scores that they have so far.

    Use `from_texts`, `load_cached_scores`, `score_pairs` and `reorder_rows`, in that order.

    Attributes:
        pairs: By query id, a pair of the question and the text for each candidate, in fused order.
        queries_without_text: The ids of the queries that are not in `pairs`, because one of their texts is missing.
        scores: The scores so far. The score is NaN for a pair that content moderation flagged.
        failures: How many queries could not be fully scored, for each reason.
        counts: How many texts were `"cut"` or `"flagged"`, and how many queries are `"flat"`, which means that all
            their candidates got the same score.
    """

    pairs: dict[str, list[Pair]]
    queries_without_text: list[str]
    scores: dict[Pair, float] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)
    counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_texts(
        cls, doc_ids_by_query: Mapping[str, list[str]], questions: Mapping[str, str], documents: Mapping[str, str]
    ) -> "RerankCandidates":
        """Pair each query's question with the texts of its candidates.

        Args:
            doc_ids_by_query: The document ids of each query's candidates in fused order.
            questions: The questions, by query id.
            documents: The texts, by document id.
        """
        pairs = {}
        queries_without_text = []
        for query_id, doc_ids in doc_ids_by_query.items():
            question = questions.get(query_id)
            if question and documents.keys() >= set(doc_ids):
                pairs[query_id] = [(question, documents[doc_id]) for doc_id in doc_ids]
            else:
                queries_without_text.append(query_id)
        return cls(pairs, queries_without_text)

    def load_cached_scores(self, cache: ScoreCache | None) -> None:
        """Replace `scores` with those that the cache has for these pairs."""
        self.scores = cache.get(chain.from_iterable(self.pairs.values())) if cache else {}

    def find_unscored_pairs(self, query_ids: list[str]) -> list[Pair]:
        """Return the distinct pairs that have no score yet, among those of the queries with these ids."""
        unscored = (pair for query_id in query_ids for pair in self.pairs[query_id] if pair not in self.scores)
        return list(dict.fromkeys(unscored))

    def count_requests(self, rerank: Rerank) -> int:
        """Return how many requests `score_pairs` will send, if none of them fails."""
        one_request_per = rerank.method_info.one_request_per
        if one_request_per is None:
            return 0
        if one_request_per == "pair":
            return len(self.find_unscored_pairs(list(self.pairs)))
        # Queries with the same question and the same candidates share one request.
        requests = {tuple(self.find_unscored_pairs([query_id])) for query_id in self.pairs}
        requests.discard(())
        return len(requests)

    def score_pairs(self, scorer: Scorer, cache: ScoreCache | None, max_failures: int) -> None:
        """Score the pairs that have no score yet, and update `scores`, `failures` and `counts`.

        Args:
            scorer: The open reranker.
            cache: The cache to add each score to as it arrives, if there is one.
            max_failures: How many queries may fail. Once more have failed, the rest are left unscored.
        """
        query_ids = list(self.pairs)
        for start in range(0, len(query_ids), _QUERIES_PER_STEP):
            if self.failures.total() > max_failures:
                break
            self._score_queries(query_ids[start : start + _QUERIES_PER_STEP], scorer, cache)
        flat_queries = sum(self._is_flat(query_id) for query_id in query_ids)
        self.counts = scorer.counts + Counter(flat=flat_queries)

    def reorder_rows(self, fused: Iterator[pa.RecordBatch], rerank: Rerank, fusion: Fusion) -> Iterator[pa.RecordBatch]:
        """Put the fused rows in their reranked order, and cut each ranking to `rerank.keep` hits.

        Args:
            fused: The rows of the fused rankings. Each batch holds whole queries, with their hits in order of rank.
            rerank: The settings of the reranker that gave the scores.
            fusion: The settings that the rows were fused with.

        Yields:
            Each batch with new values in `rank`, and with the columns `fused_rank` and `rerank_score` added. Those two
            are null for a hit that was not reranked.
        """
        for batch in fused:
            ranks = batch["rank"].to_numpy()
            query_starts = np.flatnonzero(ranks == 1)
            order, rerank_scores = self._compute_row_order(batch, query_starts, rerank, fusion)

            new_ranks = compute_positions(np.diff(query_starts, append=len(batch)))
            is_not_reranked = np.isnan(rerank_scores)
            rows = batch.take(order).set_column(batch.schema.get_field_index("rank"), "rank", pa.array(new_ranks))
            rows = rows.append_column("fused_rank", pa.array(ranks[order], mask=is_not_reranked))
            rows = rows.append_column("rerank_score", pa.array(rerank_scores, mask=is_not_reranked))
            # Each query keeps its rows' positions in the batch, so the old `ranks` equal the new ones row by row.
            yield rows.filter(ranks <= rerank.keep) if rerank.keep else rows

    def _score_queries(self, query_ids: list[str], scorer: Scorer, cache: ScoreCache | None) -> None:
        """Score the unscored pairs of a few queries. A failed query is counted under its first failed pair's reason."""
        pairs = self.find_unscored_pairs(query_ids)
        if not pairs:
            return
        results = scorer(pairs, cache.put if cache else None)
        failure_by_pair = {}
        for pair, result in zip(pairs, results, strict=True):
            if isinstance(result, str):
                failure_by_pair[pair] = result
            else:
                self.scores[pair] = result
        for query_id in query_ids:
            failed_pairs = self.find_unscored_pairs([query_id])
            if failed_pairs:
                self.failures[failure_by_pair[failed_pairs[0]]] += 1

    def _get_complete_scores(self, query_id: str) -> list[float] | None:
        """Return the scores of a query's candidates in fused order, or None if a text or a score is missing."""
        if query_id not in self.pairs or self.find_unscored_pairs([query_id]):
            return None
        return [self.scores[pair] for pair in self.pairs[query_id]]

    def _is_flat(self, query_id: str) -> bool:
        """Return whether a query has several candidates, and all of them got the same score."""
        scores = self._get_complete_scores(query_id)
        return scores is not None and len(scores) > 1 and len(set(scores)) == 1

    def _compute_row_order(
        self, batch: pa.RecordBatch, query_starts: np.ndarray, rerank: Rerank, fusion: Fusion
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a batch's row numbers in their new order, and the rerank score or NaN for each of those rows."""
        fused_scores = batch["score"].to_numpy()
        order = np.arange(len(batch))
        rerank_scores = np.full(len(batch), np.nan)
        query_ids = batch["query_id"].take(query_starts).to_pylist()
        for start, query_id in zip(query_starts, query_ids, strict=True):
            scores = self._get_complete_scores(query_id)
            if scores is None:
                continue
            candidate_rows = slice(start, start + len(scores))
            positions, final_scores = reorder_candidates(fused_scores[candidate_rows], scores, rerank, fusion)
            order[candidate_rows] = start + positions
            rerank_scores[candidate_rows] = final_scores
        return order, rerank_scores


def reorder_candidates(
    fused_scores: np.ndarray, scores: Sequence[float], rerank: Rerank, fusion: Fusion
) -> tuple[np.ndarray, np.ndarray]:
    """Sort one query's candidates by the reranker's scores. Equal scores keep the fused order.

    Args:
        fused_scores: The candidates' fused scores, in fused order.
        scores: The reranker's scores, in the same order. A flagged candidate has NaN, and keeps its position.
        rerank: The reranker's settings, which say whether its score is a bonus on top of the fused score.
        fusion: The settings that gave the fused scores.

    Returns:
        The candidates' old positions in their new order, and their final scores in that order.

    Example:
        >>> rerank = Rerank(method="cross-encoder", model="some-model")
        >>> reorder_candidates(np.array([0.03, 0.02, 0.01]), [1.0, np.nan, 5.0], rerank, Fusion())
        (array([2, 1, 0]), array([ 5., nan,  1.]))
    """
    final_scores = np.array(scores, float)
    if rerank.method_info.is_bonus:
        final_scores += _scale_fused_scores(fused_scores, fusion) / 2
    order = np.arange(len(final_scores))
    scored_positions = np.flatnonzero(~np.isnan(final_scores))
    order[scored_positions] = scored_positions[np.argsort(-final_scores[scored_positions], kind="stable")]
    return order, final_scores[order]


def _scale_fused_scores(fused_scores: np.ndarray, fusion: Fusion) -> np.ndarray:
    """Scale fused scores so that the best is 1, since a bonus would swamp a raw RRF score."""
    # Fusion by score can give 0 or less, so its scores are min-max scaled instead of being divided by the best.
    lowest = fused_scores.min() if fusion.method_info.needs_scores else 0
    highest = fused_scores.max()
    if highest > lowest:
        return (fused_scores - lowest) / (highest - lowest)
    return np.ones(len(fused_scores))
