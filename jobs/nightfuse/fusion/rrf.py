"""Reciprocal Rank Fusion's terms, weight / (k + rank), in a form that adds up exactly.

A term is held as two whole numbers that give about 100 bits of it. Sums of those are exact in any order, and are
rounded to a double once. So sums that are equal on paper, such as 1/84 + 1/140 and 2/105, tie.
"""

from fractions import Fraction
from functools import lru_cache
from math import frexp

import numpy as np

_TABLED_RANKS = 1 << 14


class Terms:
    def __init__(self, weights: list[float], k: float) -> None:
        self._k = k
        self._coarse_bits = 52 - frexp(sum(weights) / (k + 1))[1]
        self._fine_bits = 53 - len(weights).bit_length()

    def of(self, weight: float, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coarse and the fine part of each rank's term."""
        highest = int(ranks.max(initial=1))
        needed: range | tuple[int, ...]
        if highest < _TABLED_RANKS:
            needed, index = range(1 << highest.bit_length()), ranks
        else:
            distinct, index = np.unique(ranks, return_inverse=True)
            needed = tuple(distinct.tolist())
        coarse, fine = _table(weight, self._k, needed, self._coarse_bits, self._fine_bits)
        return coarse.take(index), fine.take(index)

    def value(self, coarse: np.ndarray, fine: np.ndarray) -> np.ndarray:
        """The double nearest to a term, or to a sum of terms."""
        return (coarse + fine * 2.0**-self._fine_bits) * 2.0**-self._coarse_bits


@lru_cache(maxsize=128)
def _table(weight: float, k: float, ranks: range | tuple[int, ...], coarse_bits: int, fine_bits: int) -> np.ndarray:
    # Weights count as they are written, so 0.1 and 0.2 together tie with 0.3.
    w, c = Fraction(repr(weight)), Fraction(repr(k))
    scaled = w.numerator * c.denominator << coarse_bits + fine_bits
    terms = (scaled // (w.denominator * (c.numerator + max(rank, 1) * c.denominator)) for rank in ranks)
    return np.array([divmod(term, 1 << fine_bits) for term in terms], np.float64).T.copy()
