"""The fusion methods that combine the models' scores: `sum`, `avg`, `max`, `mnz` and `sum_rrf`.

Each hit has a *term*, which is its normalized score times its model's weight. The methods differ in how they combine
a document's terms. If two of three models list a document, with the terms 0.5 and 1, it scores:

    sum   0.5 + 1       = 1.5
    avg   (0.5 + 1) / 3 = 0.5
    max   max(0.5, 1)   = 1
    mnz   (0.5 + 1) * 2 = 3

`sum_rrf` also counts each hit's rank. `fusion.method_types` describes the functions' arguments.
"""

import numpy as np

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.candidates import Candidates
from nightfuse.internal.fusion.method_types import FusedScores, ModelHits
from nightfuse.internal.fusion.methods.exact_sum import sum_exactly
from nightfuse.internal.fusion.methods.normalize import NORMALIZATIONS, reduce_per_list

# A double overflows at about 1.8e308. This limit leaves room for weights of up to 1e6 and for adding up many models.
_MAX_NORMALIZED_SCORE = 1e290
_SUM_RRF_K = 10


def score_sum(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    """Score each document by the sum of its terms, which is also known as CombSUM."""
    terms = np.concatenate([_compute_terms(hits, fusion) for hits in model_hits])
    sums = sum_exactly(terms, candidates.candidate_index_by_hit, candidates.count, len(weights))
    return FusedScores(sums, lambda: terms)


def score_sum_rrf(
    model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]
) -> FusedScores:
    """Score as `sum` does, but add to each hit's normalized score an RRF term that is scaled to 1 at the first rank."""
    terms_by_model = []
    for hits in model_hits:
        rank_terms = hits.weighting.weight * (_SUM_RRF_K + 1) / (_SUM_RRF_K + hits.ranks.astype(float))
        terms_by_model.append(_compute_terms(hits, fusion) + rank_terms)
    terms = np.concatenate(terms_by_model)
    sums = sum_exactly(terms, candidates.candidate_index_by_hit, candidates.count, len(weights))
    return FusedScores(sums, lambda: terms)


def score_avg(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    """Score each document by the sum of its terms, divided by the number of models that have a positive weight."""
    summed = score_sum(model_hits, candidates, fusion, weights)
    return FusedScores(summed.scores / len(weights), lambda: summed.compute_contributions() / len(weights))


def score_mnz(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    """Score each document by the sum of its terms, times the number of models that list it. This is CombMNZ."""
    summed = score_sum(model_hits, candidates, fusion, weights)
    models_per_candidate = candidates.hits_per_candidate
    return FusedScores(
        summed.scores * models_per_candidate,
        lambda: summed.compute_contributions() * models_per_candidate[candidates.candidate_index_by_hit],
    )


def score_max(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    """Score each document by its highest term."""
    terms = np.concatenate([_compute_terms(hits, fusion) for hits in model_hits])
    best_terms = np.full(candidates.count, -np.inf)
    np.maximum.at(best_terms, candidates.candidate_index_by_hit, terms)
    # Adding 0.0 turns -0.0 into 0.0. Otherwise the order of the models could decide the sign of a zero.
    scores = best_terms + 0.0
    return FusedScores(scores, lambda: _credit_best_hits(terms, best_terms, candidates.candidate_index_by_hit))


def _compute_terms(hits: ModelHits, fusion: Fusion) -> np.ndarray:
    """Return the weighted, normalized score of each of a model's hits."""
    if not len(hits.scores):
        return hits.scores
    normalize = NORMALIZATIONS[hits.weighting.normalize or fusion.normalize or "minmax"]
    scores = normalize(-hits.scores if hits.scores_are_distances else hits.scores, hits.lengths)
    if np.abs(scores).max() > _MAX_NORMALIZED_SCORE:
        raise DumpError(
            f"{hits.model}: its scores are too large to add up. Choose a `normalize` that scales them, such as minmax."
        )
    if fusion.negatives == "shift" and scores.min() < 0:
        # An absent document gets 0, and a listed one must not get less. So a list is raised until its minimum is 0.
        scores = scores - np.minimum(reduce_per_list(np.minimum, scores, hits.lengths), 0)
    return hits.weighting.weight * scores


def _credit_best_hits(terms: np.ndarray, best_terms: np.ndarray, candidate_by_hit: np.ndarray) -> np.ndarray:
    """Return each hit's contribution under `max`, which is its term if that is the candidate's highest, and else 0.

    If several models give the highest term, only the first of them by name is credited.
    """
    best_hits = np.flatnonzero(terms == best_terms[candidate_by_hit])
    _, first_occurrences = np.unique(candidate_by_hit[best_hits], return_index=True)
    credited_hits = best_hits[first_occurrences]
    contributions = np.zeros(len(terms))
    contributions[credited_hits] = terms[credited_hits]
    return contributions
