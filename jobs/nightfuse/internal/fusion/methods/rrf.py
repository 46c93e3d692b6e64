"""Reciprocal Rank Fusion (RRF), which scores a document by the sum of weight / (k + rank) over the models that list it.

Sums that are equal on paper, such as 1/84 + 1/140 and 1/105 + 1/105, must tie. With ordinary doubles, rounding errors
would decide their order instead. So each term is computed from exact fractions, and is held in fixed point as two whole
numbers: a coarse part with its leading bits, and a fine part with the bits that follow. In decimal, with three digits
for each part, 1/7 = 0.142857... would be held as 142 and 857.

In binary, the two parts keep about 100 bits together. Whole numbers add up exactly and in any order, and a document's
two sums are rounded to a double only once, at the end.

Exact fractions are slow, but a model's term depends only on the rank. So the terms are computed once into a cached
table, in which each hit looks its term up.
"""

from fractions import Fraction
from functools import lru_cache
from math import frexp
from typing import NamedTuple

import numpy as np

from nightfuse.internal.arrays import find_largest
from nightfuse.internal.compiled import Float64Array, Int32Array, compiled_loop
from nightfuse.internal.compiled.checks import InvalidArraysError, require_indices
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.candidates import Candidates
from nightfuse.internal.fusion.method_types import FusedScores, ModelHits
from nightfuse.internal.fusion.methods.exact_sum import DOUBLE_BITS

# Below this rank, a table has a row for every rank. Ranks can be huge, so a table otherwise has only those that occur.
_DENSE_TABLE_RANKS = 1 << 14


class _FixedPoint(NamedTuple):
    """A number format in which the pair (coarse, fine) means (coarse + fine / 2^fine_bits) / 2^coarse_bits."""

    coarse_bits: int
    fine_bits: int

    def round_to_doubles(self, pairs: np.ndarray) -> np.ndarray:
        """Return the nearest double for each row of an array of (coarse, fine) pairs."""
        return (pairs[:, 0] + pairs[:, 1] * 2.0**-self.fine_bits) * 2.0**-self.coarse_bits


def score_rrf(model_hits: list[ModelHits], candidates: Candidates, fusion: Fusion, weights: list[float]) -> FusedScores:
    """Score each document by the sum of weight / (k + rank). `fusion.method_types` describes the arguments."""
    fixed_point = _choose_fixed_point(weights, fusion.k)
    lookups = [_look_up_terms(hits, fusion.k, fixed_point) for hits in model_hits]
    candidate_by_hit = candidates.candidate_index_by_hit
    # The compiled loop checks no bounds, so the lengths and indices are validated first.
    if sum(len(row_by_hit) for _, row_by_hit in lookups) != len(candidate_by_hit):
        raise InvalidArraysError.because("their lengths or offsets do not match their data")
    require_indices(candidate_by_hit, candidates.count)

    sums = np.zeros((candidates.count, 2))
    first_hit = 0
    for table, row_by_hit in lookups:
        require_indices(row_by_hit, len(table))
        _add_terms(table.ravel(), row_by_hit, len(row_by_hit), candidate_by_hit[first_hit:], sums.ravel())
        first_hit += len(row_by_hit)

    def compute_contributions() -> np.ndarray:
        return np.concatenate([fixed_point.round_to_doubles(table)[row_by_hit] for table, row_by_hit in lookups])

    return FusedScores(fixed_point.round_to_doubles(sums), compute_contributions)


def _choose_fixed_point(weights: list[float], k: float) -> _FixedPoint:
    """Return a format that is as precise as possible while a double still holds every sum of parts exactly."""
    # No document can score more than one that every model ranks first.
    highest_score = sum(weights) / (k + 1)
    _, highest_exponent = frexp(highest_score)
    # The coarse part leaves one bit spare, since `highest_score` is itself rounded. The fine part leaves room for the
    # carries from adding one term for each model.
    return _FixedPoint(
        coarse_bits=DOUBLE_BITS - 1 - highest_exponent, fine_bits=DOUBLE_BITS - len(weights).bit_length()
    )


def _look_up_terms(hits: ModelHits, k: float, fixed_point: _FixedPoint) -> tuple[np.ndarray, np.ndarray]:
    """Return a table of one model's terms as (coarse, fine) pairs, and each hit's row in that table."""
    highest_rank = find_largest(hits.ranks)
    table_ranks: range | tuple[int, ...]
    if highest_rank < _DENSE_TABLE_RANKS:
        # The size is rounded up to a power of two, so that batches of similar depth share one cached table.
        table_ranks = range(1 << highest_rank.bit_length())
        row_by_hit = hits.ranks
    else:
        distinct_ranks, row_by_hit = np.unique(hits.ranks, return_inverse=True)
        table_ranks = tuple(distinct_ranks.tolist())
    table = _build_term_table(hits.weighting.weight, k, table_ranks, fixed_point)
    return table, row_by_hit.astype(np.int32, copy=False)


@lru_cache(maxsize=128)
def _build_term_table(weight: float, k: float, ranks: range | tuple[int, ...], fixed_point: _FixedPoint) -> np.ndarray:
    """Return weight / (k + rank) for each rank, as a (coarse, fine) pair."""
    # `repr` gives the decimal that the user wrote, so that the weights 0.1 and 0.2 together tie with 0.3.
    exact_weight = Fraction(repr(weight))
    exact_k = Fraction(repr(k))
    # The fraction is expanded by both denominators, which leaves one division of integers for each rank.
    numerator = (exact_weight.numerator * exact_k.denominator) << (fixed_point.coarse_bits + fixed_point.fine_bits)
    fine_limit = 1 << fixed_point.fine_bits
    pairs = []
    for rank in ranks:
        # A dense table has an unused row for rank 0, which must not divide by zero when k is 0.
        denominator = exact_weight.denominator * (exact_k.numerator + max(rank, 1) * exact_k.denominator)
        pairs.append(divmod(numerator // denominator, fine_limit))
    return np.array(pairs, np.float64)


@compiled_loop
def _add_terms(
    table: Float64Array, row_by_hit: Int32Array, hit_count: int, candidate_by_hit: Int32Array, sums: Float64Array
) -> int:
    """Add each hit's term to its candidate's sum. In `table` and `sums`, coarse and fine parts alternate."""
    for hit in range(hit_count):
        sums[2 * candidate_by_hit[hit]] += table[2 * row_by_hit[hit]]
        sums[2 * candidate_by_hit[hit] + 1] += table[2 * row_by_hit[hit] + 1]
    return hit_count
