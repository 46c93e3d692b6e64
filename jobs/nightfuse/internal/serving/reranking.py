"""Apply a reranker's scores to the hits of a live query, with the same result as the nightly job gives."""

from collections.abc import Sequence
from dataclasses import replace
from math import isnan

import numpy as np

from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.rerank.ordering import order_hits
from nightfuse.internal.serving.hit import Hit


def rerank_hits(
    hits: Sequence[Hit], candidate_scores: Sequence[float] | None, rerank: Rerank, fusion: Fusion
) -> list[Hit]:
    """Return one query's fused hits in their final order, with their final scores, and cut to `rerank.keep`.

    Args:
        hits: The fused hits, best first.
        candidate_scores: The reranker's scores for the first `top_n` of them, or None if it gave none.
        rerank: The reranker's settings.
        fusion: The settings that the hits were fused with.
    """
    order = order_hits(np.array([hit.score for hit in hits]), candidate_scores, rerank, fusion)
    rows = zip(order.positions.tolist(), order.scores.tolist(), order.rerank_scores.tolist(), strict=True)
    final_hits = []
    for rank, (position, score, rerank_score) in enumerate(rows, start=1):
        fused = hits[position]
        hit = replace(fused, rank=rank, score=score, fused_score=fused.score)
        if not isnan(rerank_score):
            hit = replace(hit, fused_rank=fused.rank, rerank_score=rerank_score)
        final_hits.append(hit)
    return final_hits
