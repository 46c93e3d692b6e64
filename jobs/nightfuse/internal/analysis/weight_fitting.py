"""Learn the models' fusion weights from judged queries, for `analysis.tune`.

A query's *candidates* are the documents that any model returned for it. A candidate's fused score is a weighted sum
of one *term* for each model, such as the model's min-max score. A softmax turns the fused scores of a query's
candidates into probabilities, and good weights make those resemble the candidates' shares of the query's gain.
A candidate's gain is 2^grade - 1.

The loss is the cross-entropy between the gain shares and the softmax probabilities, summed over the queries. The
squared distance of the weights from their mean is added as a penalty, so that a few queries cannot pull the weights far
apart.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nightfuse.internal.arrays import compute_offsets

# Newton's method normally needs only a few steps, so this limit is a safeguard.
_MAX_STEPS = 50
# The search ends when a step promises to lower the loss by no more than this.
_MIN_IMPROVEMENT = 1e-4
# Adding this to the Hessian's diagonal keeps it invertible when the data do not determine the weights.
_RIDGE = 1e-9


class Example(NamedTuple):
    """The training data of one query that has a relevant candidate.

    Attributes:
        terms: What each model adds to each candidate's score at weight 1, from 0 to 1. It has a row for each candidate
            and a column for each model.
        gains: Each candidate's share of the query's gain. The shares sum to 1.
    """

    terms: np.ndarray
    gains: np.ndarray


def build_example(terms: np.ndarray, grades: np.ndarray) -> Example | None:
    """Turn the terms and grades of a query's candidates into an example, or None if no grade is above 0."""
    top_grade = grades.max(initial=0)
    if top_grade <= 0:
        return None
    # The gain is 2^grade - 1. It is divided by 2^top_grade here, so that a large grade cannot overflow.
    gains = 2.0 ** (np.maximum(grades, 0) - top_grade) - 2.0**-top_grade
    return Example(terms, gains / gains.sum())


def fit(examples: Sequence[Example], start: np.ndarray) -> np.ndarray:
    """Find the non-negative weights with the lowest loss, by Newton's method.

    Args:
        examples: The queries to learn from.
        start: The first guess. The loss is convex, so this affects only how long the search takes.

    Returns:
        A weight for each model. All are 0 if there are no examples.

    Example:
        The first model gives the relevant candidate its top score, and the second one does not.

        >>> example = build_example(terms=np.array([[1.0, 0.0], [0.0, 1.0]]), grades=np.array([1, 0]))
        >>> first, second = fit([example] * 20, start=np.ones(2))
        >>> bool(first > second)
        True
    """
    if not examples:
        return np.zeros(len(start))
    loss = _Loss(examples)
    point = loss.evaluate(start)
    for _ in range(_MAX_STEPS):
        better_point = _take_newton_step(loss, point)
        if better_point is None:
            break
        point = better_point
    return point.weights


def measure_lift(examples: Sequence[Example], weights: np.ndarray) -> np.ndarray:
    """Return, for each query, how much lower the cross-entropy of these weights is than that of a uniform guess."""
    if not examples:
        return np.zeros(0)
    loss = _Loss(examples)
    cross_entropies, _ = loss.compute_cross_entropies(weights)
    # A uniform guess gives each of n candidates the probability 1/n, and so has the cross-entropy log(n).
    return np.log(loss.candidate_counts) - cross_entropies


class _Point(NamedTuple):
    """Some weights, their loss, and the probability that they give each candidate."""

    weights: np.ndarray
    loss: float
    probabilities: np.ndarray


class _Loss:
    """The loss on some examples. Their candidates are stacked into one matrix, so that no step loops over queries."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.candidate_counts = np.array([len(example.gains) for example in examples])
        self._query_starts = compute_offsets(self.candidate_counts)[:-1]
        self._terms = np.asfortranarray(np.concatenate([example.terms for example in examples]))
        # The gains enter the loss only through each query's mean terms, weighted by gain.
        self._target_terms = np.array([example.gains @ example.terms for example in examples])
        model_count = self._terms.shape[1]
        # Multiplying the weights by this matrix subtracts their mean.
        self._centring = np.eye(model_count) - 1 / model_count

    def evaluate(self, weights: np.ndarray) -> _Point:
        """Compute the loss of these weights, including the penalty."""
        cross_entropies, probabilities = self.compute_cross_entropies(weights)
        penalty = weights @ self._centring @ weights
        return _Point(weights, cross_entropies.sum() + penalty, probabilities)

    def compute_cross_entropies(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's cross-entropy, and each candidate's probability in its query's softmax."""
        # The @ operator would use BLAS, whose threads take far longer than `einsum` on a busy machine.
        scores = np.einsum("cm,m->c", self._terms, weights)
        # Subtracting each query's top score keeps the exponentials from overflowing.
        top_scores = np.maximum.reduceat(scores, self._query_starts)
        exponentials = np.exp(scores - np.repeat(top_scores, self.candidate_counts))
        totals = np.add.reduceat(exponentials, self._query_starts)
        cross_entropies = np.log(totals) + top_scores - self._target_terms @ weights
        return cross_entropies, exponentials / np.repeat(totals, self.candidate_counts)

    def compute_derivatives(self, point: _Point) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the Hessian of the loss at a point."""
        weighted_terms = self._terms * point.probabilities[:, None]
        expected_terms = np.add.reduceat(weighted_terms, self._query_starts)
        gradient = (expected_terms - self._target_terms).sum(axis=0)
        hessian = np.einsum("cm,cn->mn", weighted_terms, self._terms) - expected_terms.T @ expected_terms
        return gradient + 2 * self._centring @ point.weights, hessian + 2 * self._centring


def _take_newton_step(loss: _Loss, point: _Point) -> _Point | None:
    """Return the next point of the search, or None if no step is worth taking."""
    gradient, hessian = loss.compute_derivatives(point)
    hessian += _RIDGE * np.eye(len(gradient))

    # A weight of 0 may only rise, so it takes part only if raising it lowers the loss.
    is_free = (point.weights > 0) | (gradient < 0)
    step = np.zeros(len(gradient))
    step[is_free] = np.linalg.solve(hessian[np.ix_(is_free, is_free)], gradient[is_free])

    # A full step can overshoot, so it is halved until the loss does not rise.
    while gradient @ step > _MIN_IMPROVEMENT:
        next_point = loss.evaluate(np.maximum(point.weights - step, 0))
        if next_point.loss <= point.loss:
            return next_point
        step /= 2
    return None
