"""The fusion methods other than RRF that use only ranks: inverse square rank, rank-biased centroid and Borda count.

A *term* is what one hit adds to its document's score. `fusion.method_types` describes the functions' arguments.
"""

import numpy as np

from nightfuse.internal.arrays import compute_list_indices, renumber_ranks
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.candidates import Candidates
from nightfuse.internal.fusion.method_types import FusedScores, ModelHits
from nightfuse.internal.fusion.methods.exact_sum import sum_exactly


def score_isr(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    """Score by inverse square rank: the sum of weight / rank^2, times the number of models that list the document.

    With weights of 1, a document that is first in one list and second in another scores (1 + 1/4) * 2 = 2.5.
    """
    terms = np.concatenate([hits.weighting.weight / hits.ranks.astype(float) ** 2 for hits in model_hits])
    sums = sum_exactly(terms, candidates.candidate_index_by_hit, candidates.count, len(weights))
    models_per_candidate = candidates.hits_per_candidate
    return FusedScores(
        sums * models_per_candidate, lambda: terms * models_per_candidate[candidates.candidate_index_by_hit]
    )


def score_rbc(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    """Score by rank-biased centroid: the sum of weight * (1 - phi) * phi^(rank - 1).

    With a weight of 1 and a `phi` of 0.9, the first three hits of a list add 0.1, 0.09 and 0.081.
    """
    terms = np.concatenate([hits.weighting.weight * _compute_decay(hits.ranks, fusion.phi) for hits in model_hits])
    sums = sum_exactly(terms, candidates.candidate_index_by_hit, candidates.count, len(weights))
    return FusedScores(sums, lambda: terms)


def _compute_decay(ranks: np.ndarray, phi: float) -> np.ndarray:
    """Return (1 - phi) * phi^(rank - 1) for each rank."""
    # Python computes the powers, because NumPy's vectorised power can differ in the last bit between processors.
    distinct_ranks, indices = np.unique(ranks, return_inverse=True)
    return np.array([(1 - phi) * phi ** (rank - 1) for rank in distinct_ranks.tolist()])[indices]


def score_borda(
    model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]
) -> FusedScores:
    """Score by Borda count: the sum of weight * points.

    If a query has n candidates, a list gives n points to its first hit, n - 1 to its second, and so on. It shares the
    remaining points equally among the candidates that it does not list. Of four candidates, the list [a, b] gives 4
    points to a, 3 to b, and (2 + 1) / 2 to each of the others. A model that has no hits for the query gives no points.
    """
    candidates_per_query = candidates.lengths
    model_count = len(model_hits)
    term_matrix = np.empty((candidates.count, model_count))
    hit_terms_by_model = []
    first_hit = 0
    for column, hits in enumerate(model_hits):
        # Every candidate first gets the points of an unlisted one, and the listed ones are then overwritten.
        unlisted_points = np.where(hits.lengths > 0, (candidates_per_query - hits.lengths + 1) / 2, 0)
        term_matrix[:, column] = hits.weighting.weight * np.repeat(unlisted_points, candidates_per_query)

        query_by_hit = compute_list_indices(hits.lengths)
        positions = renumber_ranks(hits.ranks, hits.lengths, query_by_hit)
        hit_terms = hits.weighting.weight * (candidates_per_query[query_by_hit] - positions + 1)
        listed_candidates = candidates.candidate_index_by_hit[first_hit : first_hit + len(hit_terms)]
        term_matrix[listed_candidates, column] = hit_terms
        hit_terms_by_model.append(hit_terms)
        first_hit += len(hit_terms)

    candidate_by_term = np.repeat(np.arange(candidates.count), model_count)
    sums = sum_exactly(term_matrix.ravel(), candidate_by_term, candidates.count, len(weights))
    return FusedScores(sums, lambda: np.concatenate(hit_terms_by_model), term_matrix)
