"""`nightfuse.fuse` on pandas or Polars frames of many queries, which are read as dumps are."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import pyarrow as pa

from nightfuse.errors import DumpError, Remedy, errors_about
from nightfuse.internal.config.ranking import Fusion, ReadOptions, ScoreDirection, Weighting
from nightfuse.internal.dumps.compaction.merge import ListMerger
from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
from nightfuse.internal.dumps.formats.arrow_batches import describe_row_location
from nightfuse.internal.dumps.schema import row_extraction
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.dumps.validation.score_direction import BY_RANK, BY_SCORE
from nightfuse.internal.engine import in_memory_fusion
from nightfuse.internal.fusion import kernel


def fuse_frames(
    frames: Mapping[str, Any], weightings: Mapping[str, Weighting], fusion: Fusion, scores: Mapping[str, ScoreDirection]
) -> Any:
    """The result is a frame of the first one's kind."""
    merges = {}
    for model in (model for model in frames if weightings[model].weight):
        with errors_about(model, remedy_as_argument):
            merges[model] = frame_to_merge(frames[model], ReadOptions.parse({"scores": scores.get(model)}, model))
    fused = pa.Table.from_batches(
        in_memory_fusion.merge_and_fuse(merges, weightings, fusion, remedy_as_argument),
        kernel.build_ranking_schema(fusion),
    )
    libraries = {kind.__module__.partition(".")[0] for kind in type(next(iter(frames.values()))).__mro__}
    if "polars" in libraries:
        return import_module("polars").from_arrow(fused)
    return fused.to_pandas() if "pandas" in libraries else fused


def frame_to_table(frame: Any) -> pa.Table:
    if not (hasattr(frame, "columns") and hasattr(frame, "__arrow_c_stream__")):
        raise DumpError(f"give a pandas or Polars DataFrame for every model or for none, not a {type(frame).__name__}.")
    if hasattr(frame, "reset_index"):  # a pandas index is a column only where it has a name
        frame = frame.reset_index(drop=not any(name and name not in frame.columns for name in frame.index.names))
    try:
        return pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise DumpError(f"its frame cannot be read: {error}. Give each column one type.") from None


def frame_to_merge(frame: Any, read_options: ReadOptions) -> ListMerger:
    table, evidence = frame_to_table(frame), DumpEvidence(read_options)
    batches = table.combine_chunks().to_batches()
    if not len(table):
        return ListMerger(evidence)
    shape = row_extraction.infer_column_mapping(table.schema, "dataframe", read_options, sample=lambda: batches[0])
    rows = (row_extraction.extract_rows(batch, shape, partial(describe_row_location, 1)) for batch in batches)
    return ListMerger(evidence, list(build_partial_lists(rows, "its frame", 0, evidence)))


def remedy_as_argument(model: str, remedy: Remedy) -> str:
    if remedy.setting == "scores":
        return f"`scores={ {model: remedy.value}!r}`"
    if remedy == BY_SCORE:
        return "a frame with a row for each hit, sorted best first, and no rank column"
    if remedy == BY_RANK:
        return "a frame with no score column"
    if remedy.setting.startswith("columns"):
        return "the column names query_id, doc_id, rank and score"
    return "a change to the data before the call"


def remedy_as_reading_argument(model: str, remedy: Remedy) -> str:
    section, _, name = remedy.setting.partition(".")
    section, name = (section, name) if name else ("", section)
    setting: dict[str, Any] = {name: remedy.value or ...}
    return f"`reading={ {model: {section: setting} if section else setting}!r}`"
