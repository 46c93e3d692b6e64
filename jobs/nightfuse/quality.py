"""`nightfuse.evaluate` and `nightfuse.tune`. Dicts and frames are saved, and then read by the rules for files."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nightfuse.errors import DumpError, NightfuseError, errors_about
from nightfuse.internal.analysis import evaluate as evaluating
from nightfuse.internal.analysis import tune as tuning
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.qrels import MODEL_LABELLED_TAG
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.config.loading import absolute_location
from nightfuse.internal.config.ranking import Fusion, ReadOptions, build_weightings, require_known_models
from nightfuse.internal.config.schema import EvaluationSettings
from nightfuse.internal.engine import scratch_store
from nightfuse.internal.serving import frames, live


def evaluate(runs: Mapping[str, Any], qrels: Any, **settings: Any) -> evaluating.Evaluation:
    """Is fusion better than the best single model?

    Each run is a path, a frame, or a dict from query id to a ranking as `nightfuse.fuse` takes it. `qrels` is a path,
    a frame, or a dict from query id to its documents' grades. `settings` are those of `nightfuse.fuse`, with `cutoff`,
    `threshold`, `ignore_own_id`, and `reading` for each model's settings as a dump.
    """
    return evaluating.evaluate_lists(*_read(runs, qrels, **settings))


def tune(runs: Mapping[str, Any], qrels: Any, **settings: Any) -> tuning.TuningResult:
    """Learn weights. It takes what `evaluate` does, and `settings` are the current ones that it has to beat."""
    return tuning.tune_weights(*_read(runs, qrels, **settings))


def _read(
    runs: Mapping[str, Any],
    qrels: Any,
    *,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    scores: Mapping[str, str] | None = None,
    reading: Mapping[str, Mapping[str, Any]] | None = None,
    **settings: Any,
) -> tuple[QueryLists, Evaluator]:
    judging: dict[str, Any] = {
        name: settings.pop(name) for name in ("cutoff", "threshold", "ignore_own_id") if name in settings
    }
    weightings, fusion = build_weightings(runs, weights, depth), Fusion.parse(settings, "evaluate")
    require_known_models(scores or {}, runs, "scores")
    require_known_models(reading or {}, runs, "reading")
    if evaluating.FUSED_SYSTEM in runs:
        raise NightfuseError(f"A model cannot be called {evaluating.FUSED_SYSTEM!r}.")
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        try:
            judge, dumps = _judge(qrels, judging, f"{folder}/qrels"), {}
            for number, (name, run) in enumerate(runs.items()):
                given = {"scores": (scores or {}).get(name), **(reading or {}).get(name, {})}
                with errors_about(name):
                    path = _saved(_rows_of_run(run) if isinstance(run, Mapping) else run, f"{folder}/run {number + 1}")
                as_typed = {"float_ids": "keep"} if isinstance(run, Mapping) else {}
                dumps[name] = (path, ReadOptions.parse(as_typed | given, name).for_fusion(fusion))
            with scratch_store.compact_to_scratch(dumps) as read:
                for name, refusal in read.find_unusable_dumps(weightings, fusion).items():
                    with errors_about(name, frames.remedy_as_reading_argument):
                        raise refusal
                query_lists = QueryLists.from_compacted(read.store, read.lists, weightings, fusion, judge.queries)
        except NightfuseError as error:
            raise type(error)(str(error).replace(f"{folder}/", "")) from None
    return query_lists if "top_k" in settings else query_lists.with_full_depth(judge.cutoff), judge


def _judge(qrels: Any, judging: dict[str, Any], path: str) -> Evaluator:
    with errors_about("qrels"):
        location = _saved(_rows_of_qrels(qrels) if isinstance(qrels, Mapping) else qrels, path)
    judge = Evaluator.from_settings(EvaluationSettings.parse(judging | {"qrels": location}, "evaluate"))
    texts = (
        [column for column in pq.read_table(path).columns if "string" in str(column.type)] if location == path else []
    )
    is_marked = any(pc.any(pc.equal(column.cast(pa.string()), MODEL_LABELLED_TAG)).as_py() for column in texts)
    return replace(judge, model_labelled=True) if is_marked else judge


def _saved(given: Any, path: str) -> str:
    if isinstance(given, str | os.PathLike):
        return absolute_location(Path(given) if isinstance(given, os.PathLike) else given)
    pq.write_table(frames.frame_to_table(given), path)
    return path


def _rows_of_run(run: Mapping[Any, Any]) -> pa.Table:
    lists = {str(query): live.to_id_score_pairs(f"query {query!r}", ranking) for query, ranking in run.items()}
    columns: dict[str, Any] = {
        "query_id": pa.array((query for query, pairs in lists.items() for _ in pairs), pa.string()),
        "doc_id": pa.array((str(doc) for pairs in lists.values() for doc, _ in pairs), pa.string()),
    }
    if not any(isinstance(ranking, Mapping) for ranking in run.values()):
        columns["rank"] = pa.array((rank for pairs in lists.values() for rank in range(1, len(pairs) + 1)), pa.int32())
    found = [score if score is None else float(score) for pairs in lists.values() for _, score in pairs]
    if "rank" not in columns or any(score is not None for score in found):
        columns["score"] = pa.array(found, pa.float64())
    return pa.table(columns)


def _rows_of_qrels(qrels: Mapping[Any, Any]) -> pa.Table:
    rows = []
    for query, judged in qrels.items():
        if isinstance(judged, str) or not isinstance(judged, Iterable):
            raise DumpError(f"query {query!r} needs a dict of grades, or a list of relevant ids.")
        pairs = live.to_id_score_pairs(
            f"query {query!r}", judged if isinstance(judged, Mapping) else dict.fromkeys(judged, 1)
        )
        rows += [
            {"query_id": str(query), "doc_id": str(doc), "relevance": grade and float(grade)} for doc, grade in pairs
        ]
    return pa.Table.from_pylist(
        rows, pa.schema({"query_id": pa.string(), "doc_id": pa.string(), "relevance": pa.float64()})
    )
