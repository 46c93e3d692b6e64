"""Split the judged queries for cross-validation, in which each *fold* of them is held out in turn."""

import numpy as np

FOLDS = 5
MIN_QUERIES = 10
# With few queries, the estimate depends on how they happen to be split, so the cross-validation is repeated with other
# splits. To bound the time, the number of repeats is 1,800 divided by the number of queries, but from 1 to 10.
_MAX_REPEATS = 10
_QUERIES_OVER_ALL_REPEATS = 1800


def split_into_folds(query_count: int) -> list[list[np.ndarray]]:
    """Return the folds of each repeat of the cross-validation. A fold is an array of the queries' positions."""
    repeats = min(max(_QUERIES_OVER_ALL_REPEATS // query_count, 1), _MAX_REPEATS)
    # The seed is fixed, so that the same input always gets the same advice.
    random = np.random.default_rng(0)
    return [np.array_split(random.permutation(query_count), FOLDS) for _ in range(repeats)]
