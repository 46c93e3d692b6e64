"""Search method, k and weights, and say what the search is worth on queries that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nightfuse.analysis import paired
from nightfuse.analysis.evaluate import require_overlap
from nightfuse.analysis.measures import Judge
from nightfuse.analysis.paired import Verdict
from nightfuse.analysis.query_lists import QueryLists
from nightfuse.config.ranking import Fusion
from nightfuse.errors import NightfuseError
from nightfuse.fusion.methods import METHODS

FOLDS, REPEATS, LEAST_QUERIES = 5, 20, 10
_RANDOM_WEIGHTINGS = 30
_PLAIN: list[dict] = [{"method": "rrf", "k": 60}, {"method": "sum", "normalize": "minmax"}]
_OTHER: list[dict] = [
    *({"method": "rrf", "k": k} for k in (1, 5, 20, 120)),
    *({"method": "sum", "normalize": name} for name in ("zscore", "dbsf")),
    *({"method": name, "normalize": "minmax"} for name in ("mnz", "max")),
]


@dataclass(frozen=True)
class Setting:
    fusion: dict
    weights: dict[str, float]
    complexity: int
    """0 for a plain method, 1 for another k or method, 2 for unequal weights."""


@dataclass(frozen=True)
class Tuned:
    measure: str
    queries: int
    settings_tried: int
    chosen: Setting
    chosen_in_folds: float
    """The share of the folds that made the same choice."""
    cross_validated: float
    plain_rrf: float
    best_single: str
    best_single_score: float
    verdict: Verdict


def tune(
    query_lists: QueryLists, judge: Judge, progress: Callable[[int, int], None] = lambda done, total: None
) -> Tuned:
    judge = query_lists.judged_by(judge)
    require_overlap(query_lists, judge)
    fusion = query_lists.fusion
    fixed = fusion.model_dump(include={"document", "max_chunks", "merge_chunks", "top_k"})
    fixed |= {} if judge.unit else {"top_k": min(judge.cutoff, fusion.top_k)}
    count = len(judge.queries)
    if count < LEAST_QUERIES or len(query_lists.lists) < 2:
        raise NightfuseError(f"Tuning needs at least two models and {LEAST_QUERIES} judged queries.")
    settings, rows = _settings(query_lists), []
    for setting in settings:
        votes = {
            name: query_lists.votes[name].model_copy(update={"weight": weight, "normalize": None})
            for name, weight in setting.weights.items()
        }
        rankings = query_lists.fused(votes, Fusion(**setting.fusion, **fixed))
        rows.append(judge.measure(rankings, judge.cutoff)[judge.main])
        progress(len(rows), len(settings))
    scores, complexity = np.array(rows), np.array([setting.complexity for setting in settings])

    held_out, choices = np.zeros(count), []
    chance = np.random.default_rng(0)
    for _ in range(REPEATS):
        for fold in np.array_split(chance.permutation(count), FOLDS):
            choices.append(_choose(np.delete(scores, fold, axis=1), complexity))
            held_out[fold] += scores[choices[-1], fold] / REPEATS
    chosen = _choose(scores, complexity)
    singles = {model: judge.measure(query_lists.alone(model), judge.cutoff)[judge.main] for model in query_lists.lists}
    best = max(singles, key=lambda model: singles[model].mean())
    return Tuned(
        judge.main,
        count,
        len(settings),
        settings[chosen],
        choices.count(chosen) / len(choices),
        float(held_out.mean()),
        float(scores[0].mean()),
        best,
        float(singles[best].mean()),
        paired.compare(held_out, singles[best], judge.queries, f"the best single model, {best}", judge.main),
    )


def _choose(scores: np.ndarray, complexity: np.ndarray) -> int:
    """The best plain setting, unless a more complex one beats it by more than trying so many would by chance."""
    plain = np.flatnonzero(complexity == 0)
    chosen = int(plain[scores[plain].mean(axis=1).argmax()])
    for level in (1, 2):
        rivals = np.flatnonzero(complexity == level)
        gains = scores[rivals] - scores[chosen]
        proven = gains.mean(axis=1) > paired.margin(gains, 0.05 / len(rivals)) + 1e-12
        if proven.any():
            chosen = int(rivals[np.where(proven, gains.mean(axis=1), -np.inf).argmax()])
    return chosen


def _settings(query_lists: QueryLists) -> list[Setting]:
    """The same for any judgements, so that no fold's queries have a say in what is tried."""
    models = sorted(query_lists.lists)
    scored = all(summary.has_all_scores for summary in query_lists.summaries.values())
    plain, other = (
        [one for one in group if scored or not METHODS[one["method"]].needs_scores] for group in (_PLAIN, _OTHER)
    )
    equal = np.ones(len(models))
    weightings = [equal + (weight - 1) * one for one in np.eye(len(models)) for weight in (0, 0.5, 2, 4)]
    weightings += [
        *np.eye(len(models)),
        *np.random.default_rng(0).choice([0, 0.5, 1, 2], (_RANDOM_WEIGHTINGS, len(models))),
    ]
    distinct = {tuple(one / one.max()): one for one in reversed(weightings) if one.min() < one.max()}

    def setting(fusion: dict, weights: np.ndarray, complexity: int) -> Setting:
        return Setting(fusion, dict(zip(models, weights.tolist(), strict=True)), complexity)

    return [
        *(setting(fusion, equal, 0) for fusion in plain),
        *(setting(fusion, equal, 1) for fusion in other),
        *(setting(fusion, weights, 2) for fusion in plain for weights in distinct.values()),
    ]
