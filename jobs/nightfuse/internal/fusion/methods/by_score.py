"""Fusion by score: `sum`, `avg`, `max` and `mnz` of weighted, normalised scores."""

import numpy as np

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.method_types import Candidates, FusedScores, ModelHits
from nightfuse.internal.fusion.methods.normalize import NORMALIZATIONS, per_list

_LARGEST_TERM = 1e290


def total(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    terms = np.concatenate([_terms(hits, fusion) for hits in model_hits])
    return FusedScores(
        exact_sums(terms, candidates.candidate_index_by_hit, len(candidates.hit), len(weights)), lambda: terms
    )


def average(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    sums = total(model_hits, candidates, fusion, weights)
    return FusedScores(sums.scores / len(weights), lambda: sums.contributions() / len(weights))


def total_times_listings(
    model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]
) -> FusedScores:
    sums, listings = total(model_hits, candidates, fusion, weights), candidates.listings
    return FusedScores(
        sums.scores * listings, lambda: sums.contributions() * listings[candidates.candidate_index_by_hit]
    )


def highest(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, _: list[float]) -> FusedScores:
    terms, best = np.concatenate([_terms(hits, fusion) for hits in model_hits]), np.full(len(candidates.hit), -np.inf)
    np.maximum.at(best, candidates.candidate_index_by_hit, terms)
    return FusedScores(best + 0.0, lambda: _only_the_best(terms, best, candidates.candidate_index_by_hit))


def _terms(hits: ModelHits, fusion: Fusion) -> np.ndarray:
    if not len(hits.scores):
        return hits.scores
    normalize = NORMALIZATIONS[hits.weighting.normalize or fusion.normalize or "minmax"]
    scores = normalize(-hits.scores if hits.distances else hits.scores, hits.lengths)
    if np.abs(scores).max() > _LARGEST_TERM:
        raise DumpError(f"{hits.model}: its scores are too large to add up. Choose a `normalize` that scales them.")
    if fusion.negatives == "shift" and scores.min() < 0:
        # An absent document gets 0, so a listed one must not get less.
        scores = scores - np.minimum(per_list(np.minimum, scores, hits.lengths), 0)
    return hits.weighting.weight * scores


def exact_sums(terms: np.ndarray, of_hit: np.ndarray, size: int, most_terms: int) -> np.ndarray:
    """Each candidate's terms are cut into two whole numbers, scaled by its largest. Those add up in any order."""
    largest = np.zeros(size)
    np.maximum.at(largest, of_hit, np.abs(terms))
    bits = 53 - most_terms.bit_length()
    exponent = bits - np.frexp(largest)[1]
    scaled = np.ldexp(terms, exponent[of_hit])
    coarse = np.trunc(scaled)
    fine = np.trunc((scaled - coarse) * 2.0**bits)
    return np.ldexp(np.bincount(of_hit, coarse) + np.bincount(of_hit, fine) * 2.0**-bits, -exponent)


def _only_the_best(terms: np.ndarray, best: np.ndarray, of_hit: np.ndarray) -> np.ndarray:
    """Where several models give the highest term, the first by name is credited."""
    winners = np.flatnonzero(terms == best[of_hit])
    credited = winners[np.unique(of_hit[winners], return_index=True)[1]]
    contributions = np.zeros(len(terms))
    contributions[credited] = terms[credited]
    return contributions
