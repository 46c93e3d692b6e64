"""Find lists whose ranks contradict their scores, as when the scores were computed again and the old ranks were left.

Sound runs have a few inversions too. So each hit is compared with the hit two ranks below it, which forgives swapped
neighbours, and a list counts as running in a direction only if a good share of those comparisons do.
"""

import numpy as np

from nightfuse.internal.arrays import compute_list_indices, compute_positions, mark_run_starts, stable_argsort
from nightfuse.internal.dumps.validation.score_direction import Steps

_RANKS_APART = 2
_TELLING_SHARE = 0.2
# The top of a list is also judged by itself, since a reranker may have scored only the first few of 1,000 hits.
_TOP_HITS = 10
_ROUNDING_ERROR = 1e-5
_FEWEST_CONTRADICTIONS = 5


def count_list_trends(lengths: np.ndarray, ranks: np.ndarray, scores: np.ndarray) -> Steps:
    """Measure how much of a batch is in lists whose scores fall with the rank, and how much in lists where they rise.

    Args:
        lengths: The number of hits in each list.
        ranks: The ranks of all lists, laid end to end. A list's hits may be in any order.
        scores: The hits' scores, with NaN where one is missing.

    Returns:
        The number of comparisons in falling lists and in rising lists. A list that does both counts in both.
    """
    list_of_hit = compute_list_indices(lengths)
    keys = list_of_hit * (np.int64(ranks.max()) + 1) + ranks
    order = stable_argsort(keys)
    keys, scores = keys[order], scores[order]

    # A rank with two scores means that two lists were saved as one. The merge has a better message for that.
    is_two_lists = np.zeros(len(lengths), bool)
    is_two_lists[list_of_hit[~mark_run_starts(keys) & mark_run_starts(scores)]] = True

    below = np.searchsorted(keys, keys + _RANKS_APART)
    list_ends = np.cumsum(lengths)[list_of_hit]
    is_compared = (below < list_ends) & ~is_two_lists[list_of_hit]
    upper, lower = scores[is_compared], scores[below[is_compared]]
    lists = list_of_hit[is_compared]
    is_top = compute_positions(lengths)[below[is_compared]] <= _TOP_HITS

    margin = _ROUNDING_ERROR * np.abs(upper)
    falling = _count_in_telling_lists(lower < upper - margin, lists, is_top)
    rising = _count_in_telling_lists(lower > upper + margin, lists, is_top)
    return Steps(falling, rising)


def _count_in_telling_lists(holds: np.ndarray, lists: np.ndarray, is_top: np.ndarray) -> int:
    """Count all comparisons of the lists in which `holds` is often true, either overall or at the top."""
    comparisons = np.bincount(lists)
    is_often = np.bincount(lists, holds) > _TELLING_SHARE * comparisons
    is_often_at_top = np.bincount(lists, holds & is_top) > _TELLING_SHARE * np.bincount(lists, is_top)
    return int(comparisons[is_often | is_often_at_top].sum())


def are_stale(list_trends: Steps) -> bool:
    """Tell whether more than a few of a dump's lists run against the rest, or run both ways."""
    return list_trends.is_mixed and min(list_trends.falls, list_trends.rises) >= _FEWEST_CONTRADICTIONS
