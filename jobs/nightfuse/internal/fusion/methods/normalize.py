"""Put each list's scores on a common scale. A function takes the scores, highest best, and the lists' lengths."""

from collections.abc import Callable

import numpy as np

from nightfuse.internal.arrays import compute_list_indices, compute_offsets
from nightfuse.internal.config.ranking import Normalization


def per_list(reduce: np.ufunc, scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Each hit's list's lowest or highest score."""
    filled = lengths[lengths > 0]
    return np.repeat(reduce.reduceat(scores, compute_offsets(filled)[:-1]), filled)


def _near_one(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Scaled by a power of two, which is exact, so that differences and squares cannot overflow."""
    return np.ldexp(scores, -np.frexp(per_list(np.maximum, np.abs(scores), lengths))[1])


def _minmax(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    scores = _near_one(scores, lengths)
    low, high = per_list(np.minimum, scores, lengths), per_list(np.maximum, scores, lengths)
    return np.divide(scores - low, high - low, out=np.ones(len(scores)), where=high > low)


def _deviations(scores: np.ndarray, lengths: np.ndarray, lost_degrees: int) -> np.ndarray:
    scores = _near_one(scores, lengths)
    scores = scores - per_list(np.minimum, scores, lengths)  # equal scores are then exactly 0, and so is their spread
    lists = compute_list_indices(lengths)
    centred = scores - (np.bincount(lists, scores, len(lengths)) / np.maximum(lengths, 1))[lists]
    spread = np.sqrt(np.bincount(lists, centred**2, len(lengths)) / np.maximum(lengths - lost_degrees, 1))[lists]
    return np.divide(centred, spread, out=np.zeros(len(scores)), where=spread > 0)


def _sigmoid(scores: np.ndarray, _: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(scores, -700)))


NORMALIZATIONS: dict[Normalization, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "minmax": _minmax,
    "zscore": lambda scores, lengths: _deviations(scores, lengths, 0),
    "dbsf": lambda scores, lengths: _deviations(scores, lengths, 1) / 6 + 0.5,
    "sigmoid": _sigmoid,
    "none": lambda scores, _: scores,
}
