import numpy as np
import pytest

from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.rerank.ordering import order_hits


def order(fused, scores, **settings):
    return order_hits(np.array(fused), scores, Rerank(method="cross-encoder", model="m", **settings), Fusion())


def test_the_score_blends_both_scaled_scores_and_the_rest_follow():
    result = order([9.0, 7.0, 1.0, 0.5], [10, 30, 20], weight=0.25)
    assert result.positions.tolist() == [1, 0, 2, 3]
    assert result.scores.tolist() == [0.25 * 1 + 0.75 * 6 / 8, 0.75 * 1, 0.25 * 0.5, 0.5 - 1.0]
    assert result.rerank_scores[:3].tolist() == [30, 10, 20] and np.isnan(result.rerank_scores[3])


def test_the_default_weight_follows_scores_that_scaling_would_tie():
    assert order([3.0, 2.0, 1.0], [1e-30, 2e-30, -5]).positions.tolist() == [1, 0, 2]


def test_keyword_adds_half_the_scaled_base_and_ties_keep_the_fused_order():
    keyword = Rerank(method="keyword")
    result = order_hits(np.array([0.04, 0.02, 0.02]), [0, 0.3, 0.3], keyword, Fusion())
    assert (result.positions.tolist(), result.rerank_scores.tolist()) == ([1, 2, 0], [0.25 + 0.3, 0.25 + 0.3, 0.5])
    result = order_hits(np.array([0.0, -1.0, -4.0]), [0, 0, 0], keyword, Fusion(method="sum"))
    assert result.rerank_scores.tolist() == [0.5, 0.375, 0]


@pytest.mark.parametrize("weight", [0, 0.3, 1])
def test_the_score_never_rises_and_only_scored_candidates_move(weight):
    random = np.random.default_rng(0)
    for _ in range(300):
        fused = np.sort(random.integers(-5, 5, random.integers(1, 12)) * random.choice([1e-3, 1e6]))[::-1]
        scores = random.choice([np.nan, -1e308, -2, 0, 0.5, 1e308], random.integers(1, len(fused) + 1))
        whole = order(fused, scores, weight=weight)
        assert np.isfinite(whole.scores).all() and (np.diff(whole.scores) <= 0).all()
        assert sorted(whole.positions) == list(range(len(fused)))
        must_stay = np.isnan(whole.rerank_scores) | (weight == 0)
        assert (whole.positions == np.arange(len(fused)))[must_stay].all()
        assert order(fused, scores, weight=weight, keep=3).scores.tolist() == whole.scores[:3].tolist()
