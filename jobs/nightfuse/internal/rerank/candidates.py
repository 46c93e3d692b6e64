"""Rerank the queries of one bucket."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_positions
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.rerank.cache import ScoreCache
from nightfuse.internal.rerank.order import reorder_candidates
from nightfuse.internal.rerank.scoring import Pair, Scorer

# After so many queries, it is seen whether too many have failed.
_QUERIES_PER_STEP = 8


@dataclass
class RerankCandidates:
    pairs: dict[str, list[Pair]]
    """For each query that has all its texts, its candidates in fused order."""
    queries_without_text: list[str]
    scores: dict[Pair, float] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)
    """The queries that could not be fully scored, by reason."""
    counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_texts(
        cls, candidates: Mapping[str, list[str]], queries: Mapping[str, str], documents: Mapping[str, str]
    ) -> "RerankCandidates":
        whole = {
            query: docs for query, docs in candidates.items() if queries.get(query) and documents.keys() >= set(docs)
        }
        pairs = {query: [(queries[query], documents[doc]) for doc in docs] for query, docs in whole.items()}
        return cls(pairs, [query for query in candidates if query not in whole])

    def load_cached_scores(self, cache: ScoreCache | None) -> None:
        self.scores = cache.get(pair for of_query in self.pairs.values() for pair in of_query) if cache else {}

    def find_unscored_pairs(self, queries: list[str]) -> list[Pair]:
        return list(dict.fromkeys(pair for query in queries for pair in self.pairs[query] if pair not in self.scores))

    def count_requests(self, rerank: Rerank) -> int:
        """How many the scoring will send, if none fails."""
        if rerank.method_info.one_request_per == "pair":
            return len(self.find_unscored_pairs(list(self.pairs)))
        unscored = {tuple(pairs) for query in self.pairs if (pairs := self.find_unscored_pairs([query]))}
        return len(unscored) if rerank.method_info.one_request_per else 0

    def score_pairs(self, scorer: Scorer, cache: ScoreCache | None, most_failures: int) -> None:
        """Gives up once more queries have failed than the whole night may have."""
        rest = iter(self.pairs)
        while (queries := list(islice(rest, _QUERIES_PER_STEP))) and self.failures.total() <= most_failures:
            wanted = self.find_unscored_pairs(queries)
            given = scorer(wanted, cache.put if cache else lambda scores: None) if wanted else []
            answers = dict(zip(wanted, given, strict=True))
            self.scores |= {pair: score for pair, score in answers.items() if not isinstance(score, str)}
            for query in queries:
                self.failures.update([str(answers[pair]) for pair in self.find_unscored_pairs([query])][:1])
        whole = (
            [self.scores[pair] for pair in pairs]
            for query, pairs in self.pairs.items()
            if not self.find_unscored_pairs([query])
        )
        self.counts = scorer.counts + Counter(flat=sum(len(scores) > 1 and len(set(scores)) == 1 for scores in whole))

    def reorder_rows(self, fused: Iterator[pa.RecordBatch], rerank: Rerank, fusion: Fusion) -> Iterator[pa.RecordBatch]:
        """The fused rows in their new order. A query that was not fully scored keeps the fused one."""
        for batch in fused:
            ranks, scores = batch["rank"].to_numpy(), batch["score"].to_numpy()
            starts = np.flatnonzero(ranks == 1)
            order, rerank_scores = np.arange(len(batch)), np.full(len(batch), np.nan)
            for start, query in zip(starts, batch["query_id"].take(starts).to_pylist(), strict=True):
                if query in self.pairs and not self.find_unscored_pairs([query]):
                    top = slice(start, start + len(self.pairs[query]))
                    of_query = [self.scores[pair] for pair in self.pairs[query]]
                    places, rerank_scores[top] = reorder_candidates(scores[top], of_query, rerank, fusion)
                    order[top] = start + places
            unmoved = np.isnan(rerank_scores)
            rows = batch.take(order).set_column(
                2, "rank", pa.array(compute_positions(np.diff(starts, append=len(batch))))
            )
            rows = rows.append_column("fused_rank", pa.array(ranks[order], mask=unmoved))
            rows = rows.append_column("rerank_score", pa.array(rerank_scores, mask=unmoved))
            yield rows.filter(ranks <= rerank.keep) if rerank.keep else rows
