"""Reciprocal Rank Fusion's terms, weight / (k + rank), in a form that adds up exactly.

A term is held as two whole numbers that give about 100 bits of it. Sums of those are exact in any order, and are
rounded to a double once. So sums that are equal on paper, such as 1/84 + 1/140 and 2/105, tie.
"""

from fractions import Fraction
from functools import lru_cache
from math import frexp

import numpy as np

from nightfuse.config.ranking import Fusion
from nightfuse.fusion.hits import Candidates, FusedScores, ModelHits

_TABLED_RANKS = 1 << 14


def score(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    k = fusion.k
    coarse_bits, fine_bits = 52 - frexp(sum(weights) / (k + 1))[1], 53 - len(weights).bit_length()
    parts = [_terms(hits, k, coarse_bits, fine_bits) for hits in model_hits]
    coarse, fine = (np.concatenate(part) for part in zip(*parts, strict=True))

    def nearest(coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
        return (coarse + fine * 2.0**-fine_bits) * 2.0**-coarse_bits

    sums = nearest(np.bincount(candidates.of_hit, coarse), np.bincount(candidates.of_hit, fine))
    return FusedScores(sums, lambda: nearest(coarse, fine))


def _terms(hits: ModelHits, k: float, coarse_bits: int, fine_bits: int) -> tuple[np.ndarray, np.ndarray]:
    highest = int(hits.ranks.max(initial=1))
    needed: range | tuple[int, ...]
    if highest < _TABLED_RANKS:
        needed, index = range(1 << highest.bit_length()), hits.ranks.astype(np.intp)
    else:
        distinct, index = np.unique(hits.ranks, return_inverse=True)
        needed = tuple(distinct.tolist())
    coarse, fine = _table(hits.vote.weight, k, needed, coarse_bits, fine_bits)
    return coarse.take(index), fine.take(index)


@lru_cache(maxsize=128)
def _table(weight: float, k: float, ranks: range | tuple[int, ...], coarse_bits: int, fine_bits: int) -> np.ndarray:
    # Weights count as they are written, so 0.1 and 0.2 together tie with 0.3.
    w, c = Fraction(repr(weight)), Fraction(repr(k))
    scaled = w.numerator * c.denominator << coarse_bits + fine_bits
    terms = (scaled // (w.denominator * (c.numerator + max(rank, 1) * c.denominator)) for rank in ranks)
    return np.array([divmod(term, 1 << fine_bits) for term in terms], np.float64).T.copy()
