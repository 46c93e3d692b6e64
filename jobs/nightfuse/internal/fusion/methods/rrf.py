"""Reciprocal Rank Fusion's terms, weight / (k + rank), in a form that adds up exactly.

A term is held as two whole numbers that give about 100 bits of it. Sums of those are exact in any order, and are
rounded to a double once. So sums that are equal on paper, such as 1/84 + 1/140 and 2/105, tie.
"""

from fractions import Fraction
from functools import lru_cache
from math import frexp

import numpy as np

from nightfuse.internal.compiled import Float64Array, Int32Array, compiled_loop
from nightfuse.internal.compiled.checks import checked_bounds, require_indices
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.method_types import Candidates, FusedScores, ModelHits

_TABLED_RANKS = 1 << 14


def score(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    k = fusion.k
    coarse_bits, fine_bits = 52 - frexp(sum(weights) / (k + 1))[1], 53 - len(weights).bit_length()
    tables = [_terms(hits, k, coarse_bits, fine_bits) for hits in model_hits]
    checked_bounds(np.array([len(index) for _, index in tables]), candidates.candidate_index_by_hit)
    require_indices(candidates.candidate_index_by_hit, len(candidates.hit))
    sums, done = np.zeros((len(candidates.hit), 2)), 0
    for table, index in tables:
        require_indices(index, len(table))
        done += _add(table.ravel(), index, len(index), candidates.candidate_index_by_hit[done:], sums.ravel())

    def nearest(parts: np.ndarray) -> np.ndarray:
        return (parts[:, 0] + parts[:, 1] * 2.0**-fine_bits) * 2.0**-coarse_bits

    return FusedScores(nearest(sums), lambda: np.concatenate([nearest(table)[index] for table, index in tables]))


@compiled_loop
def _add(table: Float64Array, index: Int32Array, hits: int, of_hit: Int32Array, sums: Float64Array) -> int:
    for at in range(hits):
        sums[2 * of_hit[at]] += table[2 * index[at]]
        sums[2 * of_hit[at] + 1] += table[2 * index[at] + 1]
    return hits


def _terms(hits: ModelHits, k: float, coarse_bits: int, fine_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """A table of the two parts, and each hit's row in it."""
    highest = int(hits.ranks.max(initial=1))
    needed: range | tuple[int, ...]
    if highest < _TABLED_RANKS:
        needed, index = range(1 << highest.bit_length()), hits.ranks
    else:
        distinct, index = np.unique(hits.ranks, return_inverse=True)
        needed = tuple(distinct.tolist())
    return _table(hits.weighting.weight, k, needed, coarse_bits, fine_bits), index.astype(np.int32, copy=False)


@lru_cache(maxsize=128)
def _table(weight: float, k: float, ranks: range | tuple[int, ...], coarse_bits: int, fine_bits: int) -> np.ndarray:
    # Weights count as they are written, so 0.1 and 0.2 together tie with 0.3.
    w, c = Fraction(repr(weight)), Fraction(repr(k))
    scaled = w.numerator * c.denominator << coarse_bits + fine_bits
    terms = (scaled // (w.denominator * (c.numerator + max(rank, 1) * c.denominator)) for rank in ranks)
    return np.array([divmod(term, 1 << fine_bits) for term in terms], np.float64)
