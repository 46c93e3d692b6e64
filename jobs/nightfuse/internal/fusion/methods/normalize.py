"""Put the scores of each list on a common scale, so that the scores of different models can be combined.

A normalization takes the scores of many lists laid end to end, where higher is better, and the lengths of those lists.
It treats each list separately.

Example:
    >>> scores = np.array([30.0, 20.0, 10.0, 0.7])
    >>> lengths = np.array([3, 1])
    >>> NORMALIZATIONS["minmax"](scores, lengths).tolist()
    [1.0, 0.5, 0.0, 1.0]
    >>> NORMALIZATIONS["zscore"](scores, lengths).round(2).tolist()
    [1.22, 0.0, -1.22, 0.0]
"""

from collections.abc import Callable

import numpy as np

from nightfuse.internal.arrays import compute_list_indices, compute_offsets
from nightfuse.internal.config.ranking import Normalization

# The sigmoid computes exp(-score), which overflows for a score below about -709.
_MIN_SIGMOID_SCORE = -700
# DBSF maps the range from three standard deviations below the mean to three above it onto 0 to 1.
_DBSF_RANGE_IN_DEVIATIONS = 6


def reduce_per_list(reduce: np.ufunc, scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Reduce each list to one value with `np.minimum` or `np.maximum`, and repeat that value for each of its hits."""
    # `reduceat` cannot handle an empty list.
    nonempty_lengths = lengths[lengths > 0]
    list_starts = compute_offsets(nonempty_lengths)[:-1]
    return np.repeat(reduce.reduceat(scores, list_starts), nonempty_lengths)


def _normalize_minmax(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Map each list's lowest score to 0 and its highest to 1. If all its scores are equal, they become 1."""
    scores = _scale_below_one(scores, lengths)
    low = reduce_per_list(np.minimum, scores, lengths)
    high = reduce_per_list(np.maximum, scores, lengths)
    return np.divide(scores - low, high - low, out=np.ones(len(scores)), where=high > low)


def _normalize_zscore(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return z-scores that are based on the population standard deviation."""
    return _standardize(scores, lengths, ddof=0)


def _normalize_dbsf(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Normalize as distribution-based score fusion does, with the sample standard deviation and without clipping."""
    return _standardize(scores, lengths, ddof=1) / _DBSF_RANGE_IN_DEVIATIONS + 0.5


def _normalize_sigmoid(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(scores, _MIN_SIGMOID_SCORE)))


def _standardize(scores: np.ndarray, lengths: np.ndarray, ddof: int) -> np.ndarray:
    """Return how many standard deviations each score is above its list's mean, or 0 if the list's scores are equal.

    As in `np.std`, the variance is divided by the list's length minus `ddof`.
    """
    scores = _scale_below_one(scores, lengths)
    # Subtracting the minimum makes equal scores exactly 0, so that rounding in the mean cannot give them a deviation.
    scores = scores - reduce_per_list(np.minimum, scores, lengths)
    list_by_hit = compute_list_indices(lengths)
    means = np.bincount(list_by_hit, scores, len(lengths)) / np.maximum(lengths, 1)
    centred = scores - means[list_by_hit]
    variances = np.bincount(list_by_hit, centred**2, len(lengths)) / np.maximum(lengths - ddof, 1)
    deviations = np.sqrt(variances)[list_by_hit]
    return np.divide(centred, deviations, out=np.zeros(len(scores)), where=deviations > 0)


def _scale_below_one(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Scale each list so that its largest magnitude is from 0.5 to 1, where differences and squares cannot overflow.

    The factor is a power of two, so the scaling is exact.
    """
    exponents = np.frexp(reduce_per_list(np.maximum, np.abs(scores), lengths))[1]
    return np.ldexp(scores, -exponents)


NORMALIZATIONS: dict[Normalization, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "minmax": _normalize_minmax,
    "zscore": _normalize_zscore,
    "dbsf": _normalize_dbsf,
    "sigmoid": _normalize_sigmoid,
    "none": lambda scores, lengths: scores,
}
