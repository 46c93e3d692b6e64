"""Other fusions by rank: inverse square rank, rank-biased centroid and Borda's count."""

import numpy as np

from nightfuse.internal.arrays import compute_list_indices, compute_positions, mark_run_starts
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.method_types import Candidates, FusedScores, ModelHits
from nightfuse.internal.fusion.methods.by_score import exact_sums


def isr(model_hits: list[ModelHits], candidates: Candidates, _: Fusion, weights: list[float]) -> FusedScores:
    terms = np.concatenate([hits.weighting.weight / hits.ranks.astype(float) ** 2 for hits in model_hits])
    sums, listings = (
        exact_sums(terms, candidates.candidate_index_by_hit, len(candidates.hit), len(weights)),
        candidates.listings,
    )
    return FusedScores(sums * listings, lambda: terms * listings[candidates.candidate_index_by_hit])


def rbc(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    phi = fusion.phi

    def decay(ranks: np.ndarray) -> np.ndarray:
        # NumPy's vectorised power can differ in the last bit from one processor to the next.
        distinct, index = np.unique(ranks, return_inverse=True)
        return np.array([(1 - phi) * phi ** (rank - 1) for rank in distinct.tolist()])[index]

    terms = np.concatenate([hits.weighting.weight * decay(hits.ranks) for hits in model_hits])
    return FusedScores(
        exact_sums(terms, candidates.candidate_index_by_hit, len(candidates.hit), len(weights)), lambda: terms
    )


def borda(model_hits: list[ModelHits], candidates: Candidates, _: Fusion, weights: list[float]) -> FusedScores:
    """Of a query's n candidates a list gives its first n points, its second n - 1, and shares out what is left."""
    count, models = candidates.lengths, len(model_hits)
    points, listed, done = np.empty((len(candidates.hit), models)), [], 0
    for column, hits in enumerate(model_hits):
        left = np.where(hits.lengths > 0, (count - hits.lengths + 1) / 2, 0)
        points[:, column] = hits.weighting.weight * np.repeat(left, count)
        query = compute_list_indices(hits.lengths)
        is_untied = mark_run_starts(query, hits.ranks)
        places = compute_positions(hits.lengths)[is_untied][np.cumsum(is_untied) - 1]
        listed.append(hits.weighting.weight * (count[query] - places + 1))
        points[candidates.candidate_index_by_hit[done : done + len(places)], column] = listed[-1]
        done += len(places)
    sums = exact_sums(points.ravel(), np.repeat(np.arange(len(points)), models), len(points), len(weights))
    return FusedScores(sums, lambda: np.concatenate(listed), points)
