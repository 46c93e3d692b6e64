"""Scores the candidates of a group of queries with a reranker, and reorders their hits by those scores.

The callers are `engine.jobs.reranking` and the commands `ask`, `judge` and `tune`. A query's candidates are its `top_n`
fused hits. A query is reranked only if all its candidates have a text and a score, and otherwise it keeps its fused
order.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_positions
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.rerank.cache import ScoreCache
from nightfuse.internal.rerank.ordering import order_hits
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
            Each batch with new values in `rank` and `score`, and with the columns `fused_rank`, `rerank_score` and
            `fused_score` added. The first two of those are null for a hit that was not reranked.
        """
        for batch in filter(len, fused):
            fused_ranks = batch["rank"].to_numpy()
            fused_scores = batch["score"].to_numpy()
            query_starts = np.flatnonzero(fused_ranks == 1)
            query_ids = batch["query_id"].take(query_starts).to_pylist()
            orders = [
                order_hits(query_scores, self.get_complete_scores(query_id), rerank, fusion)
                for query_id, query_scores in zip(query_ids, np.split(fused_scores, query_starts[1:]), strict=True)
            ]
            lengths = np.array([len(order.positions) for order in orders])
            positions, scores, rerank_scores = map(np.concatenate, zip(*orders, strict=True))
            row_numbers = np.repeat(query_starts, lengths) + positions

            is_not_reranked = np.isnan(rerank_scores)
            columns = dict(zip(batch.schema.names, batch.take(row_numbers).columns, strict=True))
            columns["rank"] = pa.array(compute_positions(lengths))
            columns["score"] = pa.array(scores)
            columns["fused_rank"] = pa.array(fused_ranks[row_numbers], mask=is_not_reranked)
            columns["rerank_score"] = pa.array(rerank_scores, mask=is_not_reranked)
            columns["fused_score"] = pa.array(fused_scores[row_numbers])
            yield pa.record_batch(columns)

    def get_complete_scores(self, query_id: str) -> list[float] | None:
        """Return the scores of a query's candidates in fused order, or None if a text or a score is missing."""
        if query_id not in self.pairs or self.find_unscored_pairs([query_id]):
            return None
        return [self.scores[pair] for pair in self.pairs[query_id]]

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

    def _is_flat(self, query_id: str) -> bool:
        """Return whether a query has several candidates, and all of them got the same score."""
        scores = self.get_complete_scores(query_id)
        return scores is not None and len(scores) > 1 and len(set(scores)) == 1
