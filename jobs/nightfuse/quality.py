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

from nightfuse.analysis import evaluate as evaluating
from nightfuse.analysis import tune as tuning
from nightfuse.analysis.measures import Judge
from nightfuse.analysis.qrels import MODEL_LABELLED
from nightfuse.analysis.query_lists import QueryLists
from nightfuse.config.loading import absolute
from nightfuse.config.project import Judgements
from nightfuse.config.ranking import Fusion, Reading, require_known, votes_of
from nightfuse.engine import scratch
from nightfuse.errors import DumpError, NightfuseError, about
from nightfuse.serving import frames, live


def evaluate(runs: Mapping[str, Any], qrels: Any, **settings: Any) -> evaluating.Evaluation:
    """Is fusion better than the best single model?

    Each run is a path, a frame, or a dict from query id to a ranking as `nightfuse.fuse` takes it. `qrels` is a path,
    a frame, or a dict from query id to its documents' grades. `settings` are those of `nightfuse.fuse`, with `cutoff`,
    `threshold`, `ignore_own_id`, and `reading` for each model's settings as a dump.
    """
    return evaluating.evaluate(*_read(runs, qrels, **settings))


def tune(runs: Mapping[str, Any], qrels: Any, **settings: Any) -> tuning.Tuned:
    """Learn weights. It takes what `evaluate` does, and `settings` are the current ones that it has to beat."""
    return tuning.tune(*_read(runs, qrels, **settings))


def _read(
    runs: Mapping[str, Any],
    qrels: Any,
    *,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    scores: Mapping[str, str] | None = None,
    reading: Mapping[str, Mapping[str, Any]] | None = None,
    **settings: Any,
) -> tuple[QueryLists, Judge]:
    judging: dict[str, Any] = {
        name: settings.pop(name) for name in ("cutoff", "threshold", "ignore_own_id") if name in settings
    }
    votes, fusion = votes_of(runs, weights, depth), Fusion.checked(settings, "evaluate")
    require_known(scores or {}, runs, "scores")
    require_known(reading or {}, runs, "reading")
    if evaluating.FUSED in runs:
        raise NightfuseError(f"A model cannot be called {evaluating.FUSED!r}.")
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        try:
            judge, dumps = _judge(qrels, judging, f"{folder}/qrels"), {}
            for number, (name, run) in enumerate(runs.items()):
                given = {"scores": (scores or {}).get(name), **(reading or {}).get(name, {})}
                with about(name):
                    path = _saved(_rows_of_run(run) if isinstance(run, Mapping) else run, f"{folder}/run {number + 1}")
                as_typed = {"float_ids": "keep"} if isinstance(run, Mapping) else {}
                dumps[name] = (path, Reading.checked(as_typed | given, name).for_fusion(fusion))
            with scratch.compacted(dumps) as read:
                for name, refusal in read.unfit(votes, fusion).items():
                    with about(name, frames.as_reading):
                        raise refusal
                query_lists = QueryLists.of(read.store, read.lists, votes, fusion, judge.queries)
        except NightfuseError as error:
            raise type(error)(str(error).replace(f"{folder}/", "")) from None
    return query_lists if "top_k" in settings else query_lists.down_to_the_longest(judge.cutoff), judge


def _judge(qrels: Any, judging: dict[str, Any], path: str) -> Judge:
    with about("qrels"):
        location = _saved(_rows_of_qrels(qrels) if isinstance(qrels, Mapping) else qrels, path)
    judge = Judge.of(Judgements.checked(judging | {"qrels": location}, "evaluate"))
    texts = (
        [column for column in pq.read_table(path).columns if "string" in str(column.type)] if location == path else []
    )
    is_marked = any(pc.any(pc.equal(column.cast(pa.string()), MODEL_LABELLED)).as_py() for column in texts)
    return replace(judge, model_labelled=True) if is_marked else judge


def _saved(given: Any, path: str) -> str:
    if isinstance(given, str | os.PathLike):
        return absolute(Path(given) if isinstance(given, os.PathLike) else given)
    pq.write_table(frames.table_of(given), path)
    return path


def _rows_of_run(run: Mapping[Any, Any]) -> pa.Table:
    lists = {str(query): live.pairs_of(f"query {query!r}", ranking) for query, ranking in run.items()}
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
        pairs = live.pairs_of(f"query {query!r}", judged if isinstance(judged, Mapping) else dict.fromkeys(judged, 1))
        rows += [
            {"query_id": str(query), "doc_id": str(doc), "relevance": grade and float(grade)} for doc, grade in pairs
        ]
    return pa.Table.from_pylist(
        rows, pa.schema({"query_id": pa.string(), "doc_id": pa.string(), "relevance": pa.float64()})
    )
