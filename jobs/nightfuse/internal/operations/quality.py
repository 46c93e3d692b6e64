"""Evaluate and tune a published night, for `Project.evaluate` and `Project.tune`.

Both start from the compacted lists, which are the models' hits as the night's run stored them. They can therefore try
other fusion settings without the producers' files. A `Snapshot` is the Delta table at one version.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import date
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis import evaluate
from nightfuse.internal.analysis.evaluate import Evaluation
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.analysis.tune import TuningResult, tune_weights
from nightfuse.internal.analysis.tune_reranking import tune_rerank_weight
from nightfuse.internal.config.schema import Config, EvaluationSettings
from nightfuse.internal.operations.evaluation_inputs import read_judgements
from nightfuse.internal.release import catalog
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot

# In a mapping of depths, this key applies to every model that has no entry of its own. The command line needs it for
# `--depth 50 --depth e5=10`, because only the release knows which models there are.
OTHER_MODELS = "*"

_EVALUATOR_SETTINGS = ("qrels", "cutoff", "threshold", "ignore_own_id")


def load_evaluator(configured: EvaluationSettings | None, settings: Mapping[str, Any]) -> Evaluator:
    """Read the judgements.

    Args:
        configured: The config's `evaluation` section, if it has one.
        settings: A caller's `qrels`, `cutoff`, `threshold` and `ignore_own_id`. Each replaces the configured value,
            unless it is None. Other keys are ignored.

    Returns:
        An evaluator with those judgements.

    Raises:
        NightfuseError: No judgements are named, or they cannot be read.
    """
    merged = configured.model_dump() if configured else {}
    for name in _EVALUATOR_SETTINGS:
        if settings.get(name) is not None:
            merged[name] = settings[name]
    if "qrels" not in merged:
        raise NightfuseError(
            "This needs relevance judgements. Name them with --qrels or `evaluation.qrels`, or have `nightfuse judge` "
            "make some."
        )
    qrels = merged.pop("qrels")
    return read_judgements(qrels, merged, "evaluation")


def evaluate_night(
    snapshot: Snapshot, config: Config, night: date | str | catalog.ReleaseInfo | None, settings: Mapping[str, Any]
) -> Evaluation:
    """Evaluate a release. `Project.evaluate` describes the arguments and the errors."""
    evaluator = load_evaluator(config.evaluation, settings)
    release = catalog.find_release(snapshot, night)
    changes = _select_fusion_changes(settings)
    lists = _load_lists(snapshot.store, config, release, evaluator, changes)
    # The reranked order belongs to the published fusion, so it says nothing about another one.
    reranked = None if changes else evaluate.read_reranked_rankings(snapshot.store, release, evaluator)
    return evaluate.evaluate_lists(lists, evaluator, reranked)


def tune_night(
    snapshot: Snapshot,
    config: Config,
    night: date | str | None,
    settings: Mapping[str, Any],
    on_progress: Callable[[int, int], None],
) -> TuningResult:
    """Learn weights on a release. `Project.tune` describes the arguments and the errors."""
    evaluator = load_evaluator(config.evaluation, settings)
    release = catalog.find_release(snapshot, night)
    changes = _select_fusion_changes(settings)
    lists = _load_lists(snapshot.store, config, release, evaluator, changes)
    min_depth = None if "depth" in changes else lists.fusion.top_k
    result = tune_weights(lists, evaluator, min_depth, on_progress)
    if changes:  # The cached scores are those of the published fusion's candidates.
        return result
    return replace(result, rerank=tune_rerank_weight(snapshot, release, config.rerank, lists, evaluator))


def list_unweighted_models(config: Config) -> list[str]:
    """Return the models of weight 0. They are no part of a release, but are measured beside the fused ones."""
    return [name for name, model in config.models.items() if not model.weight]


def _select_fusion_changes(settings: Mapping[str, Any]) -> dict[str, Any]:
    changes = {}
    for name, value in settings.items():
        is_unset = value is None or (isinstance(value, Mapping) and not value)
        if name not in _EVALUATOR_SETTINGS and not is_unset:
            changes[name] = value
    return changes


def _load_lists(
    store: Store, config: Config, release: Manifest, evaluator: Evaluator, changes: Mapping[str, Any]
) -> QueryLists:
    """Read the judged queries' lists, and apply any changes to the release's fusion settings."""
    lists = QueryLists.from_release(store, release, evaluator.queries, list_unweighted_models(config))
    if not changes:
        return lists
    fusion_changes = dict(changes)
    weights = fusion_changes.pop("weights", {})
    depths = fusion_changes.pop("depth", {})
    depths = dict(depths) if isinstance(depths, Mapping) else {OTHER_MODELS: depths}
    if OTHER_MODELS in depths:
        default_depth = depths.pop(OTHER_MODELS)
        depths = dict.fromkeys(lists.weightings, default_depth) | depths
    return lists.with_settings(fusion_changes, weights, depths)
