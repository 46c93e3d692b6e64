"""Turn one query's fused scores and a reranker's scores into its final order and its final scores.

The nightly job, live search and `tune` all call `order_hits`, so the same scores always give the same ranking.

A query's *candidates* are its first `top_n` fused hits. Their final score is a blend from 0 to 1:

    weight * minmax(reranker's score) + (1 - weight) * minmax(fused score)

Each later hit gets its fused score minus that of the last candidate, which is 0 or less. The final score therefore
never rises with the rank, and that stays true when hits are removed, as by a block.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.methods.normalize import NORMALIZATIONS


class FinalOrder(NamedTuple):
    """One query's hits after reranking. Each array has an entry for every hit that is kept, best first.

    Attributes:
        positions: The hit's position in the fused order, from 0.
        scores: Its final score.
        rerank_scores: The reranker's score, or NaN if the hit was not reranked.
    """

    positions: np.ndarray
    scores: np.ndarray
    rerank_scores: np.ndarray


def order_hits(
    fused_scores: np.ndarray, candidate_scores: Sequence[float] | None, rerank: Rerank, fusion: Fusion
) -> FinalOrder:
    """Put one query's hits into their final order, and cut them to `rerank.keep`. Ties keep the fused order.

    Args:
        fused_scores: The fused scores of all the query's hits, in fused order.
        candidate_scores: The reranker's scores for the first `top_n` of them. A candidate that content moderation
            flagged has NaN, and keeps its position. If this is None, all hits keep their fused order and score.
        rerank: The reranker's settings.
        fusion: The settings that gave the fused scores.

    Example:
        >>> rerank = Rerank(method="cross-encoder", model="some-model", top_n=3, weight=0.75)
        >>> order = order_hits(np.array([5.0, 4.0, 3.0, 1.0]), [-2.0, 6.0, 2.0], rerank, Fusion(method="sum"))
        >>> order.positions.tolist(), order.scores.tolist()
        ([1, 2, 0, 3], [0.875, 0.375, 0.25, -2.0])
    """
    positions = np.arange(len(fused_scores))
    scores = np.array(fused_scores, float)
    rerank_scores = np.full(len(fused_scores), np.nan)
    if candidate_scores is not None and len(candidate_scores):
        count = len(candidate_scores)
        rerank_scores[:count] = candidate_scores
        if rerank.method_info.is_bonus:
            rerank_scores[:count] += _scale_for_bonus(fused_scores[:count], fusion) / 2
        positions[:count], scores[:count] = _blend(fused_scores[:count], rerank_scores[:count], rerank.weight)
        scores[count:] -= fused_scores[count - 1]
    kept = slice(rerank.keep)
    return FinalOrder(positions[kept], scores[kept], rerank_scores[positions[kept]])


def _blend(fused_scores: np.ndarray, rerank_scores: np.ndarray, weight: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the candidates' old positions in their new order, and their blended scores in that order."""
    scored = np.flatnonzero(~np.isnan(rerank_scores))
    blended = weight * _minmax(rerank_scores[scored]) + (1 - weight) * _minmax(fused_scores)[scored]
    # Scaling can round two different scores to one value, so a reranker that decides alone is followed exactly.
    best_first = np.argsort(-rerank_scores[scored] if weight == 1 else -blended, kind="stable")

    positions = np.arange(len(fused_scores))
    positions[scored] = scored[best_first]
    scores = np.ones(len(fused_scores))
    scores[scored] = blended[best_first]
    # This gives a flagged candidate the score of the hit above it.
    return positions, np.minimum.accumulate(scores)


def _minmax(scores: np.ndarray) -> np.ndarray:
    return NORMALIZATIONS["minmax"](scores, np.array([len(scores)]))


def _scale_for_bonus(fused_scores: np.ndarray, fusion: Fusion) -> np.ndarray:
    """Scale fused scores so that the best is 1, since a bonus would swamp a raw RRF score."""
    # Fusion by score can give 0 or less, so its scores are min-max scaled instead of being divided by the best.
    lowest = fused_scores.min() if fusion.method_info.needs_scores else 0
    highest = fused_scores.max()
    if highest > lowest:
        return (fused_scores - lowest) / (highest - lowest)
    return np.ones(len(fused_scores))
