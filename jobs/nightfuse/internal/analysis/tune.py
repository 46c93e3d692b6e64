"""Learn the models' weights and depth, and advise them only if they beat the current settings.

Weights look better than they are on the queries that they were fitted to. The estimate therefore comes from
cross-validation: the weights and the depth are learned on four fifths of the judged queries, and measured on the
held-out fifth. Those that are finally advised are learned on all the queries. This is the work behind `nightfuse tune`,
and `analysis.weight_fitting` does the fitting itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis import folds, significance, weight_fitting
from nightfuse.internal.analysis.evaluate import check_ids_match
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.query_lists import QueryLists, locate_rankings
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.analysis.tune_reranking import RerankTuning
from nightfuse.internal.analysis.weight_fitting import Example
from nightfuse.internal.arrays import map_in_threads
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.lists.packed import count_hits_per_list

# This is the false positive rate of the one-sided t test in `_is_beyond_chance`.
_SIGNIFICANCE_LEVEL = 0.01

_DEPTHS = (500, 200, 100, 50, 20)
_CHUNK_SETTINGS = {"document", "max_chunks", "merge_chunks"}

_FUSION_BY_SCORE: dict[str, Any] = {"method": "sum_rrf", "normalize": "minmax"}
# With learned weights, k = 10 did better than the usual 60 on Cranfield and on TREC DL 2019.
_FUSION_BY_RANK: dict[str, Any] = {"method": "rrf", "k": 10}
_PLAIN_RRF: dict[str, Any] = {"method": "rrf", "k": 60}


@dataclass(frozen=True)
class FusionParameters:
    """A fusion method, weights and a depth, ready to be copied into a config.

    Attributes:
        fusion: Settings for the config's `fusion` section, such as `{"method": "sum_rrf", "normalize": "minmax"}`.
        weights: Each model's weight, by its name.
        depth: The depth of every model, or None if all hits are fused. If the models' depths differ, it is a dict of
            those that are set, by model name.
    """

    fusion: dict[str, Any]
    weights: dict[str, float]
    depth: int | dict[str, int] | None = None


@dataclass(frozen=True)
class TuningResult:
    """The weights that were learned, and whether to use them.

    Attributes:
        measure: The measure of all the scores here, such as "nDCG@10".
        model_labelled: Whether a chat model wrote the judgements.
        queries: The number of judged queries.
        repeats: How many times the cross-validation was repeated, each time with another split of the queries.
        advises_change: Whether the learned settings are advised. They are if they score more than the current ones on
            held-out queries, and the fused scores predict those queries' judgements better than chance.
        chosen: The settings to use: the learned ones if they are advised, and otherwise the current ones.
        learned: The settings that were fitted to all judged queries. The largest weight is 1.
        cross_validated: The mean score of learned weights on queries that they were not fitted to.
        current: The mean score of the current settings.
        plain_rrf: The mean score of RRF with k = 60 and equal weights.
        best_single: The name of the model that scores most on its own.
        best_single_score: That model's mean score.
        verdict: The learned weights, on held-out queries, against the current settings.
        against_best_single: The learned weights, on held-out queries, against the best single model.
        droppable: Models that can all be left out together, without lowering the chosen settings' score on the
            judged queries.
        rerank: What was learned for `rerank.weight`, or None if that was not tuned. All other figures here are those
            of the fusion, before any reranking.
    """

    measure: str
    model_labelled: bool
    queries: int
    repeats: int
    advises_change: bool
    chosen: FusionParameters
    learned: FusionParameters
    cross_validated: float
    current: float
    plain_rrf: float
    best_single: str
    best_single_score: float
    verdict: PairedComparison
    against_best_single: PairedComparison
    droppable: list[str]
    rerank: RerankTuning | None = None

    @property
    def findings(self) -> list[str]:
        """The conclusions in words, beginning with the advice, unless a warning about the judgements comes first."""
        if not self.advises_change:
            advice = "Keep the current settings."
        elif self.verdict.verdict == "better":
            advice = "The learned weights are expected to help."
        else:
            advice = "The learned weights are still advised, because a gain is more likely than a loss."
        findings = [f"{self.verdict.sentence('Fusion with learned weights')} {advice}"]
        if self.rerank:
            findings.append(self.rerank.finding)

        chosen_score = self.cross_validated if self.advises_change else self.current
        if self.against_best_single.bias:
            warning = "These figures may only show which ranking the judgements were collected from."
            return [f"{warning} {self.against_best_single.sentence('Learned fusion')}", *findings]
        if self.best_single_score > chosen_score:
            findings.append(
                f"{self.best_single} alone scores more than these settings, {self.best_single_score:.4f} against "
                f"{chosen_score:.4f}, so consider serving it alone. "
                f"{self.against_best_single.sentence('Learned fusion')}"
            )
        if self.droppable:
            findings.append(f"These models could be dropped at no cost: {', '.join(self.droppable)}.")
        return findings


def tune_dumps(
    query_lists: QueryLists, evaluator: Evaluator, progress: Callable[[int, int], None] = lambda done, total: None
) -> TuningResult:
    """Call `tune_weights` for dumps that belong to no release. If the caller has given a depth, that is kept."""
    if _get_depth(query_lists):
        return tune_weights(query_lists, evaluator, None, progress)
    # The `top_k` of such dumps is the length of the longest list, whereas a release would have the default.
    return tune_weights(query_lists, evaluator, min(query_lists.fusion.top_k, Fusion().top_k), progress)


def tune_weights(
    query_lists: QueryLists, evaluator: Evaluator, min_depth: int | None, progress: Callable[[int, int], None]
) -> TuningResult:
    """Learn weights and a depth for the method `sum_rrf`, or for RRF if a model has hits without scores.

    Args:
        query_lists: The models' lists for the judged queries, with the current settings.
        evaluator: The judgements.
        min_depth: The smallest depth to try, so that the rankings stay as long as they have to be. With None, the
            current depths are kept.
        progress: Is called with the repeats of the cross-validation that are done, and their total number.

    Raises:
        NightfuseError: There are too few models or judged queries, or the judgements' ids match no model's.
    """
    evaluator = query_lists.adapt_evaluator(evaluator)
    check_ids_match(query_lists, evaluator)
    query_count = len(evaluator.queries)
    models = sorted(query_lists.lists)
    if query_count < folds.MIN_QUERIES or len(models) < 2:
        raise NightfuseError(f"Tuning needs at least two models and {folds.MIN_QUERIES} judged queries.")

    has_all_scores = all(summary.has_all_scores for summary in query_lists.summaries.values())
    method_settings = _FUSION_BY_SCORE if has_all_scores else _FUSION_BY_RANK
    equally_weighted = query_lists.with_settings(
        fusion_changes={"negatives": "shift", **method_settings}, weights=dict.fromkeys(models, 1), depths={}
    )
    trials = [_prepare_trial(lists, evaluator) for lists in _vary_depth(equally_weighted, min_depth)]
    best_trial, weights = _learn(trials, evaluator, evaluator.queries)
    learned_lists = _apply_weights(best_trial.lists, weights)

    validation = _cross_validate(trials, evaluator, progress)
    current_ndcg = _measure_fusion(query_lists, evaluator)
    verdict = evaluator.compare(validation.ndcg, current_ndcg, "the current settings")
    advises_change = verdict.difference > 0 and _is_beyond_chance(validation.lifts)
    chosen_lists = learned_lists if advises_change else query_lists
    plain_rrf_lists = equally_weighted.with_settings(fusion_changes=_PLAIN_RRF, weights={}, depths={})

    singles = {model: evaluator.measure_system(model, query_lists.model_rankings[model]) for model in models}
    best_model = max(models, key=lambda model: singles[model].ndcg.mean())
    best_ndcg = singles[best_model].ndcg
    against_best_single = evaluator.compare(validation.ndcg, best_ndcg, f"the best single model, {best_model}")
    current_rankings = query_lists.fuse_rankings(query_lists.weightings, query_lists.fusion)
    bias = evaluator.find_bias(evaluator.measure_system("the current fusion", current_rankings), singles[best_model])
    return TuningResult(
        measure=evaluator.main_measure,
        model_labelled=evaluator.model_labelled,
        queries=query_count,
        repeats=validation.repeats,
        advises_change=advises_change,
        chosen=_get_parameters(chosen_lists),
        learned=_get_parameters(learned_lists),
        cross_validated=float(validation.ndcg.mean()),
        current=float(current_ndcg.mean()),
        plain_rrf=float(_measure_fusion(plain_rrf_lists, evaluator).mean()),
        best_single=best_model,
        best_single_score=float(best_ndcg.mean()),
        verdict=verdict,
        against_best_single=against_best_single.with_bias(bias),
        droppable=_find_droppable_models(chosen_lists, evaluator),
    )


def _vary_depth(query_lists: QueryLists, min_depth: int | None) -> list[QueryLists]:
    """Return the lists with their current depths, and then with each other depth that is worth trying."""
    variants = [query_lists]
    if min_depth is None:
        return variants
    longest = max(count_hits_per_list(batch).max(initial=0) for batch in query_lists.lists.values())
    for depth in _DEPTHS:
        if min_depth <= depth < longest and depth != _get_depth(query_lists):
            depths = dict.fromkeys(query_lists.lists, depth)
            variants.append(query_lists.with_settings(fusion_changes={}, weights={}, depths=depths))
    return variants


@dataclass(frozen=True)
class _Trial:
    """One depth that is tried.

    Attributes:
        lists: The lists with that depth and with equal weights.
        examples: Their training data, by query id.
        first_guess: The weights that fit all the queries, from which a fit to some of them needs few steps.
    """

    lists: QueryLists
    examples: dict[str, Example]
    first_guess: np.ndarray

    def select_examples(self, query_ids: list[str]) -> list[Example]:
        """Return the training data of those of the queries that have any."""
        return [self.examples[query_id] for query_id in query_ids if query_id in self.examples]


def _prepare_trial(equally_weighted: QueryLists, evaluator: Evaluator) -> _Trial:
    examples = _build_examples(equally_weighted, evaluator)
    weights = weight_fitting.fit(list(examples.values()), np.ones(len(equally_weighted.lists)))
    return _Trial(equally_weighted, examples, weights)


def _learn(trials: list[_Trial], evaluator: Evaluator, query_ids: list[str]) -> tuple[_Trial, np.ndarray]:
    """Fit weights to these queries at each depth, and return the trial and the weights that score most on them."""
    fits = [(trial, weight_fitting.fit(trial.select_examples(query_ids), trial.first_guess)) for trial in trials]
    if len(fits) == 1:
        return fits[0]
    # Fusing all the queries costs no more than copying the lists of most of them, and needs less memory.
    wanted_ids = set(query_ids)
    is_wanted = np.array([query_id in wanted_ids for query_id in evaluator.queries])
    ndcgs = [_measure_fusion(_apply_weights(trial.lists, weights), evaluator) for trial, weights in fits]
    totals = [(ndcg * is_wanted).sum() for ndcg in ndcgs]
    # In a tie the first trial wins, which has the current depths.
    return fits[np.argmax(totals)]


def _build_examples(equally_weighted: QueryLists, evaluator: Evaluator) -> dict[str, Example]:
    """Return the training data of each query that has a relevant candidate.

    A model's *term* is what it adds to a document's fused score at weight 1. The terms are read from a real fusion, so
    that a learned weight means the same in a nightly run.
    """
    uncut = equally_weighted.fusion.with_changes({"top_k": MAX_RANK, "max_chunks": None, "score_details": True})
    rows = equally_weighted.fuse_rows(equally_weighted.weightings, uncut)
    # Every row's details list all the models, sorted by name, so they form a matrix with a column for each model.
    contributions = rows["details"].combine_chunks().flatten().field("contribution")
    terms = contributions.to_numpy().reshape(len(rows), -1)
    terms = terms / terms.max()
    doc_ids = rows["doc_id"].to_pylist()
    if evaluator.to_document_id:
        doc_ids = list(map(evaluator.to_document_id, doc_ids))

    examples = {}
    for query_id, ranking in locate_rankings(rows).items():
        candidates = doc_ids[ranking]
        query_terms = terms[ranking]
        grades = np.fromiter(map(evaluator.qrels[query_id].get, candidates, repeat(0)), int)
        if evaluator.ignore_own_id:
            is_counted = np.array([doc_id != query_id for doc_id in candidates])
            query_terms, grades = query_terms[is_counted], grades[is_counted]
        example = weight_fitting.build_example(query_terms, grades)
        if example is not None:
            examples[query_id] = example
    return examples


@dataclass(frozen=True)
class _CrossValidation:
    """How learned weights did on queries that they were not fitted to.

    Attributes:
        repeats: How many splits of the queries were tried.
        ndcg: Each judged query's nDCG while it was held out, averaged over the repeats.
        lifts: For each held-out query, the cross-entropy of a uniform guess minus that of the learned weights.
    """

    repeats: int
    ndcg: np.ndarray
    lifts: np.ndarray


def _cross_validate(
    trials: list[_Trial], evaluator: Evaluator, progress: Callable[[int, int], None]
) -> _CrossValidation:
    """Hold out each fold of the queries in turn, learn on the others, and measure the result on the fold."""
    query_ids = np.array(evaluator.queries, object)
    splits = folds.split_into_folds(len(query_ids))
    ndcg = np.zeros(len(query_ids))
    lifts = []

    def validate(fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Learn without a fold's queries, and return their nDCG and their lifts."""
        trial, weights = _learn(trials, evaluator, np.delete(query_ids, fold).tolist())
        held_out_ids = query_ids[fold].tolist()
        held_out = _apply_weights(trial.lists.select_queries(held_out_ids), weights)
        fold_lifts = weight_fitting.measure_lift(trial.select_examples(held_out_ids), weights)
        return _measure_fusion(held_out, evaluator)[fold], fold_lifts

    for number, split in enumerate(splits):
        for fold, (fold_ndcg, fold_lifts) in zip(split, map_in_threads(validate, split), strict=True):
            ndcg[fold] += fold_ndcg / len(splits)
            # The lifts go into a t test, in which a query must count only once.
            if number == 0:
                lifts.append(fold_lifts)
        progress(number + 1, len(splits))
    return _CrossValidation(len(splits), ndcg, np.concatenate(lifts))


def _is_beyond_chance(lifts: np.ndarray) -> bool:
    """Return whether the fused scores predict the judgements at all. If they do not, any gain in nDCG is luck."""
    if len(lifts) < 2:
        return False
    return bool(lifts.mean() > significance.compute_margin_of_error(lifts, _SIGNIFICANCE_LEVEL))


def _apply_weights(query_lists: QueryLists, weights: np.ndarray) -> QueryLists:
    """Give the lists fitted weights as a person would write them: with two decimals, and with 1 as the largest."""
    scaled = np.round(weights / weights.max(), 2) if weights.any() else np.ones(len(weights))
    weight_by_model = dict(zip(sorted(query_lists.lists), scaled.tolist(), strict=True))
    return query_lists.with_settings(fusion_changes={}, weights=weight_by_model, depths={})


def _measure_fusion(query_lists: QueryLists, evaluator: Evaluator) -> np.ndarray:
    """Fuse the lists with their own settings, and return each judged query's nDCG."""
    fusion = query_lists.fusion
    # Fusing only as many hits as are measured saves time. One more is needed in case `ignore_own_id` removes a hit.
    # Where chunks are reduced to documents, any number of hits may be needed.
    if not evaluator.to_document_id:
        fusion = fusion.model_copy(update={"top_k": min(evaluator.cutoff + 1, fusion.top_k)})
    return evaluator.measure_ndcg(query_lists.fuse_rankings(query_lists.weightings, fusion))


def _get_parameters(query_lists: QueryLists) -> FusionParameters:
    """Return the lists' method, weights and depth, with only those settings that matter for the method."""
    fusion = query_lists.fusion
    settings: dict[str, Any] = {"method": fusion.method}
    settings |= fusion.model_dump(include={"normalize", "negatives", *_CHUNK_SETTINGS}, exclude_defaults=True)
    parameter_name = fusion.method_info.parameter_name
    if parameter_name:
        settings[parameter_name] = getattr(fusion, parameter_name)
    weights = {model: query_lists.weightings[model].weight for model in sorted(query_lists.lists)}
    return FusionParameters(settings, weights, _get_depth(query_lists))


def _get_depth(query_lists: QueryLists) -> int | dict[str, int] | None:
    """Return the models' depths in the form that `FusionParameters.depth` describes."""
    depths = {model: query_lists.weightings[model].depth for model in sorted(query_lists.lists)}
    if len(set(depths.values())) == 1:
        return next(iter(depths.values()))
    return {model: depth for model, depth in depths.items() if depth}


def _find_droppable_models(query_lists: QueryLists, evaluator: Evaluator) -> list[str]:
    """Try to drop each model, lowest weight first, and return those that can go together without lowering nDCG."""
    weights = {model: query_lists.weightings[model].weight for model in query_lists.lists}
    ndcg_with_all = _measure_fusion(query_lists, evaluator).mean()
    for model, weight in sorted(weights.items(), key=lambda item: item[1]):
        weights_without = weights | {model: 0.0}
        if weight == 0 or not any(weights_without.values()):
            continue
        lists_without = query_lists.with_settings(fusion_changes={}, weights=weights_without, depths={})
        ndcg_without = _measure_fusion(lists_without, evaluator).mean()
        if ndcg_without >= ndcg_with_all:
            weights = weights_without
    return [model for model, weight in weights.items() if weight == 0]
