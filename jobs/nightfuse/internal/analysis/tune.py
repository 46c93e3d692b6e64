"""Learn weights, say what they are worth on queries that they have not seen, and advise them only if that is a gain."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis import significance, weight_fitting
from nightfuse.internal.analysis.evaluate import require_overlap
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.fusion.methods import METHODS

FOLDS, LEAST_QUERIES = 5, 10
_MOST_REPEATS, _QUERIES_IN_ALL_REPEATS = 10, 1800
_BY_SCORE, _BY_RANK = {"method": "sum", "normalize": "minmax"}, {"method": "rrf", "k": 10}


@dataclass(frozen=True)
class FusionParameters:
    fusion: dict[str, Any]
    weights: dict[str, float]


@dataclass(frozen=True)
class TuningResult:
    measure: str
    model_labelled: bool
    queries: int
    repeats: int
    advises_change: bool
    chosen: FusionParameters
    """The learned setting if it is advised, and otherwise the current one."""
    learned: FusionParameters
    cross_validated: float
    current: float
    plain_rrf: float
    best_single: str
    best_single_score: float
    verdict: PairedComparison
    """The learned weights, on held-out queries, against the current settings."""
    against_best_single: PairedComparison
    droppable: list[str]
    """Models without which, all together, the chosen setting is no worse on the judged queries."""

    @property
    def findings(self) -> list[str]:
        hope = "They are expected to help." if self.verdict.verdict == "better" else "Still, a gain is the better bet."
        advice = hope if self.advises_change else "Keep the current settings."
        found = [f"{self.verdict.sentence('Fusion with learned weights')} {advice}"]
        if self.best_single_score > (chosen := self.cross_validated if self.advises_change else self.current):
            found.append(
                f"{self.best_single} alone scores more than these settings, {self.best_single_score:.4f} against "
                f"{chosen:.4f}, so consider serving it alone. {self.against_best_single.sentence('Learned fusion')}"
            )
        return found + [f"Could be dropped at no cost: {', '.join(self.droppable)}."] * bool(self.droppable)


def tune_weights(
    query_lists: QueryLists, judge: Evaluator, progress: Callable[[int, int], None] = lambda done, total: None
) -> TuningResult:
    judge = query_lists.adapt_evaluator(judge)
    require_overlap(query_lists, judge)
    count, models = len(judge.queries), sorted(query_lists.lists)
    if count < LEAST_QUERIES or len(models) < 2:
        raise NightfuseError(f"Tuning needs at least two models and {LEAST_QUERIES} judged queries.")
    method: dict[str, Any] = (
        _BY_SCORE if all(one.has_all_scores for one in query_lists.summaries.values()) else _BY_RANK
    )
    start = query_lists.with_settings({"negatives": "shift", **method}, dict.fromkeys(models, 1), {})
    examples = _examples(start, judge)
    raw = weight_fitting.fit(list(examples.values()), np.ones(len(models)))
    repeats = min(max(_QUERIES_IN_ALL_REPEATS // count, 1), _MOST_REPEATS)

    held_out, lifts, chance = np.zeros(count), list[np.ndarray](), np.random.default_rng(0)
    for repeat in range(repeats):
        for fold in np.array_split(chance.permutation(count), FOLDS):
            unseen = {judge.queries[place] for place in fold}
            weights = weight_fitting.fit([example for query, example in examples.items() if query not in unseen], raw)
            tried = start.select_queries(list(unseen)).with_settings({}, _written(models, weights), {})
            held_out[fold] += _measured(tried, judge)[fold] / repeats
            if not repeat:
                lifts.append(weight_fitting.lift([examples[query] for query in unseen & examples.keys()], weights))
        progress(repeat + 1, repeats)

    current = _measured(query_lists, judge)
    verdict = judge.compare(held_out, current, "the current settings")
    advises = verdict.difference > 0 and _is_beyond_chance(np.concatenate(lifts))
    learned = FusionParameters(dict(method), _written(models, raw))
    singles = {model: judge.measure(query_lists.alone(model), judge.cutoff)[judge.main_measure] for model in models}
    best = max(singles, key=lambda model: singles[model].mean())
    return TuningResult(
        measure=judge.main_measure,
        model_labelled=judge.model_labelled,
        queries=count,
        repeats=repeats,
        advises_change=advises,
        chosen=learned if advises else _setting_of(query_lists),
        learned=learned,
        cross_validated=float(held_out.mean()),
        current=float(current.mean()),
        plain_rrf=float(_measured(start.with_settings({"method": "rrf", "k": 60}, {}, {}), judge).mean()),
        best_single=best,
        best_single_score=float(singles[best].mean()),
        verdict=verdict,
        against_best_single=judge.compare(held_out, singles[best], f"the best single model, {best}"),
        droppable=_droppable(start.with_settings({}, learned.weights, {}) if advises else query_lists, judge),
    )


def _examples(equal: QueryLists, judge: Evaluator) -> dict[str, weight_fitting.Example]:
    """The terms come from the kernel, so that the weights mean there what they mean here."""
    rows = equal.fuse_rows(
        equal.weightings, equal.fusion.with_changes({"top_k": MAX_RANK, "max_chunks": None, "score_details": True})
    )
    terms = rows["details"].combine_chunks().flatten().field("contribution").to_numpy().reshape(len(rows), -1)
    terms, doc_ids, examples = terms / terms.max(), rows["doc_id"].to_pylist(), {}
    for start, stop in pairwise([*np.flatnonzero(rows["rank"].to_numpy() == 1).tolist(), len(rows)]):
        query = rows["query_id"][start].as_py()
        units = list(map(judge.to_document_id, doc_ids[start:stop])) if judge.to_document_id else doc_ids[start:stop]
        counts = np.array([not (judge.ignore_own_id and unit == query) for unit in units])
        grades = np.array([judge.qrels[query].get(unit, 0) for unit in units])
        if example := weight_fitting.example_of(terms[start:stop][counts], grades[counts]):
            examples[query] = example
    return examples


def _written(models: list[str], weights: np.ndarray) -> dict[str, float]:
    """As they would stand in a config."""
    scaled = np.round(weights / weights.max(), 2) if weights.any() else np.ones(len(models))
    return dict(zip(models, scaled.tolist(), strict=True))


def _measured(query_lists: QueryLists, judge: Evaluator) -> np.ndarray:
    fusion = query_lists.fusion
    enough = (
        fusion if judge.to_document_id else fusion.model_copy(update={"top_k": min(judge.cutoff + 1, fusion.top_k)})
    )
    return judge.measure(query_lists.fused(query_lists.weightings, enough), judge.cutoff)[judge.main_measure]


def _is_beyond_chance(lifts: np.ndarray) -> bool:
    """Judgements that the models' scores do not predict at all can show a gain only by luck."""
    return len(lifts) > 1 and bool(lifts.mean() > significance.margin(lifts, 0.01))


def _setting_of(query_lists: QueryLists) -> FusionParameters:
    fusion = query_lists.fusion
    settings = fusion.model_dump(include={"normalize", "negatives"}, exclude_defaults=True)
    settings |= fusion.model_dump(include={"method", METHODS[fusion.method].parameter_name or "method"})
    weights = {model: query_lists.weightings[model].weight for model in sorted(query_lists.lists)}
    return FusionParameters({"method": fusion.method} | settings, weights)


def _droppable(query_lists: QueryLists, judge: Evaluator) -> list[str]:
    weights = {model: query_lists.weightings[model].weight for model in query_lists.lists}
    whole = _measured(query_lists, judge).mean()
    for model in sorted(weights, key=weights.__getitem__):
        without = weights | {model: 0.0}
        if (
            weights[model]
            and any(without.values())
            and _measured(query_lists.with_settings({}, without, {}), judge).mean() >= whole
        ):
            weights = without
    return [model for model, weight in weights.items() if not weight]
