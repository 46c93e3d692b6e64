"""Learn the models' weights: the softmax of a query's fused scores should look like its candidates' gains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nightfuse.internal.arrays import compute_offsets

_MOST_STEPS, _NO_GAIN = 50, 1e-4


class Example(NamedTuple):
    """A query that has a relevant candidate."""

    terms: np.ndarray
    """By candidate and model: what the model adds at weight 1, from 0 to 1."""
    gains: np.ndarray
    """They sum to 1."""


def example_of(terms: np.ndarray, grades: np.ndarray) -> Example | None:
    top = grades.max(initial=0)
    gains = 2.0 ** (np.maximum(grades, 0) - top) - 2.0**-top  # 2^grade - 1, scaled so that it cannot overflow
    return Example(terms, gains / gains.sum()) if top > 0 else None


class _Stacked:
    def __init__(self, examples: Sequence[Example]) -> None:
        self.terms = np.asfortranarray(np.concatenate([example.terms for example in examples]))
        self.wanted = np.array([example.gains @ example.terms for example in examples])
        self.lengths = np.array([len(example.gains) for example in examples])
        self._starts = compute_offsets(self.lengths)[:-1]

    def cross_entropy(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each query's, and each candidate's share of its query's softmax."""
        scores = np.einsum("cm,m->c", self.terms, weights)  # on a busy machine, BLAS's threads take far longer
        highest = np.maximum.reduceat(scores, self._starts)
        powers = np.exp(scores - np.repeat(highest, self.lengths))
        totals = np.add.reduceat(powers, self._starts)
        return np.log(totals) + highest - self.wanted @ weights, powers / np.repeat(totals, self.lengths)

    def slopes(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the Hessian of the summed cross-entropy."""
        weighted = self.terms * shares[:, None]
        means = np.add.reduceat(weighted, self._starts)
        return (means - self.wanted).sum(axis=0), np.einsum("cm,cn->mn", weighted, self.terms) - means.T @ means


def fit(examples: Sequence[Example], start: np.ndarray) -> np.ndarray:
    """The non-negative weights with the least cross-entropy plus squared distance from their mean.

    That loss is convex, so `start` decides only how long it takes. With so few unknowns, Newton's method needs a few
    steps, and all the folds take less time than importing SciPy's optimisers would.
    """
    if not examples:
        return np.zeros(len(start))
    stacked, centring, weights = _Stacked(examples), np.eye(len(start)) - 1 / len(start), start

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        entropies, shares = stacked.cross_entropy(weights)
        return entropies.sum() + weights @ centring @ weights, shares

    least, shares = loss(weights)
    for _ in range(_MOST_STEPS):
        gradient, hessian = stacked.slopes(shares)
        gradient, hessian = gradient + 2 * centring @ weights, hessian + 2 * centring + 1e-9 * np.eye(len(start))
        free, step = (weights > 0) | (gradient < 0), np.zeros(len(start))
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        while gradient @ step > _NO_GAIN and (tried := loss(np.maximum(weights - step, 0)))[0] > least:
            step /= 2
        if gradient @ step <= _NO_GAIN:
            break
        weights, (least, shares) = np.maximum(weights - step, 0), tried
    return weights


def lift(examples: Sequence[Example], weights: np.ndarray) -> np.ndarray:
    """For each query, how much better than by chance these weights find its relevant candidates."""
    if not examples:
        return np.zeros(0)
    stacked = _Stacked(examples)
    return np.log(stacked.lengths) - stacked.cross_entropy(weights)[0]
