"""Detect ranks that contradict their scores, as when a producer computes new scores but keeps the old ranks.

`row_checks` counts the trends in each batch of a model's dump, and `evidence` judges their sum. Correct dumps have a
few inversions too. So each hit is compared with the hit two ranks below it, which forgives swapped neighbours. A list
counts as falling, or as rising, only if over 20% of those comparisons go that way. The ranks are stale if the falling
lists and the rising lists each hold over 2% of the counted comparisons, and at least 5. A list can be both.
"""

import numpy as np

from nightfuse.internal.arrays import compute_list_indices, compute_positions, mark_run_starts, stable_argsort
from nightfuse.internal.dumps.validation.score_direction import ScoreSteps

_RANKS_APART = 2
# A list has a trend if more than this share of its comparisons go one way. One promoted hit in ten stays below it.
_TREND_SHARE = 0.2
# The top of a list is also judged by itself, since a reranker may have scored only the first few of 1,000 hits.
_TOP_HITS = 10
# Scores count as equal if they differ by less than this share, which rounding could explain.
_ROUNDING_ERROR = 1e-5
# Fewer contradicting comparisons than this are too little reason to refuse a dump, however small it is.
_MIN_CONTRADICTIONS = 5


def count_list_trends(lengths: np.ndarray, ranks: np.ndarray, scores: np.ndarray) -> ScoreSteps:
    """Measure how much of a batch is in lists whose scores fall with the rank, and how much in lists where they rise.

    Args:
        lengths: The number of hits in each list.
        ranks: The ranks of all lists, laid end to end. A list's hits may be in any order.
        scores: The hits' scores, with NaN where one is missing.

    Returns:
        The number of comparisons in falling lists (`falls`) and in rising lists (`rises`). A list can count in both.

    Example:
        >>> count_list_trends(np.array([4]), np.array([1, 2, 3, 4]), np.array([0.9, 0.7, 0.8, 0.6]))
        ScoreSteps(falls=2, rises=0)
    """
    # Sorting by this key puts each list in rank order. The lists keep their places, so `list_of_hit` stays valid.
    list_of_hit = compute_list_indices(lengths)
    keys = list_of_hit.astype(np.int64) * (int(ranks.max()) + 1) + ranks
    order = stable_argsort(keys)
    keys = keys[order]
    scores = scores[order]

    # A rank with two scores means that two lists were saved as one. The merge has a better message for that.
    is_two_lists = np.zeros(len(lengths), bool)
    is_two_lists[list_of_hit[~mark_run_starts(keys) & mark_run_starts(scores)]] = True

    hit_below = np.searchsorted(keys, keys + _RANKS_APART)
    list_ends = np.cumsum(lengths)[list_of_hit]
    is_compared = (hit_below < list_ends) & ~is_two_lists[list_of_hit]
    upper_scores = scores[is_compared]
    lower_scores = scores[hit_below[is_compared]]
    list_of_comparison = list_of_hit[is_compared]
    is_at_top = compute_positions(lengths)[hit_below[is_compared]] <= _TOP_HITS

    margin = _ROUNDING_ERROR * np.abs(upper_scores)
    falls = _count_comparisons_in_trending_lists(lower_scores < upper_scores - margin, list_of_comparison, is_at_top)
    rises = _count_comparisons_in_trending_lists(lower_scores > upper_scores + margin, list_of_comparison, is_at_top)
    return ScoreSteps(falls, rises)


def _count_comparisons_in_trending_lists(
    follows_trend: np.ndarray, list_of_comparison: np.ndarray, is_at_top: np.ndarray
) -> int:
    """Count all comparisons of the lists in which `follows_trend` is often true, either overall or at the top."""
    comparisons = np.bincount(list_of_comparison)
    comparisons_at_top = np.bincount(list_of_comparison, is_at_top)
    has_trend = np.bincount(list_of_comparison, follows_trend) > _TREND_SHARE * comparisons
    has_trend_at_top = np.bincount(list_of_comparison, follows_trend & is_at_top) > _TREND_SHARE * comparisons_at_top
    return int(comparisons[has_trend | has_trend_at_top].sum())


def are_ranks_stale(list_trends: ScoreSteps) -> bool:
    """Tell from the sum of `count_list_trends` over a dump whether more than a few lists run against the rest."""
    return list_trends.is_mixed and min(list_trends.falls, list_trends.rises) >= _MIN_CONTRADICTIONS
