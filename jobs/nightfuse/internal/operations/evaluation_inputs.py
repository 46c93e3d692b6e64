"""Load what a caller passes to `nightfuse.evaluate` or `nightfuse.tune`: results and judgements in any of their forms.

A *run* here has the meaning that it has in retrieval: one model's lists for many queries. Runs and judgements may be
paths, DataFrames or dicts. Frames and dicts are saved as temporary Arrow files and then read like any other dump (a
model's file of hits), so that the same checks apply to paths, frames and dicts.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from pyarrow import feather

from nightfuse.errors import DumpError, NightfuseError, errors_about
from nightfuse.internal.analysis.evaluate import FUSED_SYSTEM
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.qrels import MODEL_LABELLED_TAG
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.config.loading import absolute_location
from nightfuse.internal.config.ranking import (
    Fusion,
    ReadOptions,
    ScoreDirection,
    Weighting,
    build_weightings,
    require_known_models,
)
from nightfuse.internal.config.schema import EvaluationSettings
from nightfuse.internal.engine import scratch_store
from nightfuse.internal.serving import frames, live

RunInput = str | PathLike[str] | frames.Frame | Mapping[Any, live.Ranking]
QrelsInput = str | PathLike[str] | frames.Frame | Mapping[Any, Mapping[Any, float] | Iterable[str | int]]

_QRELS_SCHEMA = pa.schema({"query_id": pa.string(), "doc_id": pa.string(), "relevance": pa.float64()})


def load_inputs(
    runs: Mapping[str, RunInput],
    qrels: QrelsInput,
    *,
    cutoff: int,
    threshold: int,
    ignore_own_id: bool,
    top_k: int | None,
    weights: Mapping[str, float] | None,
    depth: int | Mapping[str, int] | None,
    scores: Mapping[str, ScoreDirection] | None,
    reading: Mapping[str, Mapping[str, Any]] | None,
    unknown_settings: Mapping[str, Any],
    **fusion_settings: Any,
) -> tuple[QueryLists, Evaluator]:
    """Validate the settings, and read the runs and the judgements.

    `nightfuse.evaluate` and `nightfuse.tune` pass on all their arguments by name, and describe them and the errors.
    Those that are not named here belong to the config's `fusion` section.

    Returns:
        The models' lists for the judged queries, and an evaluator with the judgements.
    """
    weightings = build_weightings(runs, weights, depth)
    if top_k is not None:
        fusion_settings["top_k"] = top_k
    fusion = Fusion.parse({**fusion_settings, **unknown_settings}, "evaluate")
    scores = scores or {}
    reading = reading or {}
    require_known_models(scores, runs, "scores")
    require_known_models(reading, runs, "reading")
    if FUSED_SYSTEM in runs:
        raise NightfuseError(f"A model cannot be called {FUSED_SYSTEM!r}, which is the fusion's name. Rename it.")

    evaluation_settings = {"cutoff": cutoff, "threshold": threshold, "ignore_own_id": ignore_own_id}
    evaluator = read_judgements(qrels, evaluation_settings, "evaluate")
    with _temporary_folder() as folder:
        dumps = {}
        for number, (model, run) in enumerate(runs.items(), start=1):
            with errors_about(model):
                location = _locate_or_save_run(run, f"{folder}/run {number}")
            read_options = _parse_read_options(model, run, scores.get(model), reading.get(model, {}))
            dumps[model] = (location, read_options.with_score_requirement(fusion))
        query_lists = _read_dumps(dumps, weightings, fusion, evaluator.queries)

    if top_k is None:
        query_lists = query_lists.with_top_k_of_longest_list(evaluator.cutoff)
    return query_lists, evaluator


def read_judgements(qrels: QrelsInput, settings: Mapping[str, Any], settings_name: str) -> Evaluator:
    """Return an evaluator with the judgements in a file, a frame or a dict.

    Args:
        qrels: The judgements.
        settings: The other settings of the config's `evaluation` section.
        settings_name: What an error message calls those settings.

    Raises:
        NightfuseError: The judgements or the settings are invalid.
    """
    with _temporary_folder() as folder:
        temporary_path = f"{folder}/qrels"
        with errors_about("qrels"):
            path_or_frame = _qrels_to_table(qrels) if isinstance(qrels, Mapping) else qrels
            location = _locate_or_save(path_or_frame, temporary_path)
        evaluator = Evaluator.from_settings(EvaluationSettings.parse({**settings, "qrels": location}, settings_name))
        # The evaluator looks for the tag of `nightfuse judge` only in text files, but a frame may come from one.
        if location == temporary_path and _has_model_labelled_tag(feather.read_table(temporary_path)):
            return replace(evaluator, model_labelled=True)
    return evaluator


@contextmanager
def _temporary_folder() -> Iterator[str]:
    """Yield a temporary folder, and remove its path from error messages, where it would mean nothing to the caller."""
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        try:
            yield folder
        except NightfuseError as error:
            raise type(error)(str(error).replace(f"{folder}/", "")) from None


def _parse_read_options(
    model: str, run: RunInput, direction: ScoreDirection | None, reading: Mapping[str, Any]
) -> ReadOptions:
    if not isinstance(reading, Mapping):
        raise NightfuseError(f"reading: give the options of {model} as a dict, such as {{'order': 'score'}}.")
    options: dict[str, Any] = {"scores": direction}
    if isinstance(run, Mapping):
        # A dict's ids come straight from the caller's code, so one that looks like a float was not mangled by a tool.
        options["float_ids"] = "keep"
    return ReadOptions.parse({**options, **reading}, model)


def _read_dumps(
    dumps: Mapping[str, tuple[str, ReadOptions]],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    query_ids: list[str],
) -> QueryLists:
    """Check each model's dump, given as its location and read options, and load its hits for `query_ids`."""
    with scratch_store.compact_to_scratch(dumps) as scratch:
        errors = scratch.find_unusable_dumps(weightings, fusion)
        if errors:
            model = next(iter(errors))
            with errors_about(model, frames.remedy_as_reading_argument):
                raise errors[model]
        return QueryLists.from_compacted(scratch.store, scratch.lists, weightings, fusion, query_ids)


def _has_model_labelled_tag(table: pa.Table) -> bool:
    # The test on the type's name also finds large strings, string views and dictionaries of strings.
    text_columns = [column for column in table.columns if "string" in str(column.type)]
    return any(MODEL_LABELLED_TAG in column.to_pylist() for column in text_columns)


def _locate_or_save_run(run: RunInput, temporary_path: str) -> str:
    return _locate_or_save(_run_to_table(run) if isinstance(run, Mapping) else run, temporary_path)


def _locate_or_save(path_or_frame: Any, temporary_path: str) -> str:
    """Return the absolute location of a path. A frame or table is first saved at `temporary_path`."""
    if isinstance(path_or_frame, str):
        return absolute_location(path_or_frame)
    if isinstance(path_or_frame, PathLike):
        return absolute_location(Path(path_or_frame))
    if not frames.is_frame(path_or_frame):
        raise DumpError(f"give a path, a DataFrame or a dict by query id, not a {type(path_or_frame).__name__}.")
    # Arrow cannot write a Polars Categorical as Parquet, but its own file format holds every type.
    feather.write_feather(frames.frame_to_table(path_or_frame), temporary_path, compression="uncompressed")
    return temporary_path


def _run_to_table(run: Mapping[Any, live.Ranking]) -> pa.Table:
    """Convert rankings by query id to a table with a row for each hit."""
    pairs_by_query = {
        str(query_id): live.to_id_score_pairs(f"query {query_id!r}", ranking) for query_id, ranking in run.items()
    }
    query_ids = []
    doc_ids = []
    ranks = []
    scores = []
    for query_id, pairs in pairs_by_query.items():
        for rank, (doc_id, score) in enumerate(pairs, start=1):
            query_ids.append(query_id)
            doc_ids.append(str(doc_id))
            ranks.append(rank)
            scores.append(None if score is None else float(score))

    columns = {"query_id": pa.array(query_ids, pa.string()), "doc_id": pa.array(doc_ids, pa.string())}
    # The order of a dict from id to score means nothing, so a run that has such a ranking is ordered by its scores.
    is_ordered_by_score = any(isinstance(ranking, Mapping) for ranking in run.values())
    if not is_ordered_by_score:
        columns["rank"] = pa.array(ranks, pa.int32())
    if is_ordered_by_score or any(score is not None for score in scores):
        columns["score"] = pa.array(scores, pa.float64())
    return pa.table(columns)


def _qrels_to_table(qrels: Mapping[Any, Any]) -> pa.Table:
    """Convert judgements by query id to a table with a row for each pair. An id in a plain list gets the grade 1."""
    rows = []
    for query_id, judgements in qrels.items():
        if isinstance(judgements, str) or not isinstance(judgements, Iterable):
            raise DumpError(f"query {query_id!r} needs a dict of grades, or a list of relevant ids.")
        grades = judgements if isinstance(judgements, Mapping) else dict.fromkeys(judgements, 1)
        for doc_id, grade in live.to_id_score_pairs(f"query {query_id!r}", grades):
            relevance = None if grade is None else float(grade)
            rows.append({"query_id": str(query_id), "doc_id": str(doc_id), "relevance": relevance})
    return pa.Table.from_pylist(rows, _QRELS_SCHEMA)
