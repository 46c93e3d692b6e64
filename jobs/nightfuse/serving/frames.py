"""`nightfuse.fuse` on pandas or Polars frames of many queries, which are read as dumps are."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import pyarrow as pa

from nightfuse.config.ranking import Direction, Fusion, Reading, Vote
from nightfuse.dumps import tabular
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.formats.batches import row_place
from nightfuse.dumps.merge import Merge
from nightfuse.dumps.partial_lists import partial_lists_of
from nightfuse.dumps.trend import BY_RANK, BY_SCORE
from nightfuse.engine import in_memory
from nightfuse.errors import DumpError, Remedy, about
from nightfuse.fusion import kernel


def fuse(frames: Mapping[str, Any], votes: Mapping[str, Vote], fusion: Fusion, scores: Mapping[str, Direction]) -> Any:
    """The result is a frame of the first one's kind."""
    merges = {}
    for model in (model for model in frames if votes[model].weight):
        with about(model, as_argument):
            merges[model] = merge_of(frames[model], Reading.checked({"scores": scores.get(model)}, model))
    fused = pa.Table.from_batches(in_memory.fuse(merges, votes, fusion, as_argument), kernel.schema(fusion))
    libraries = {kind.__module__.partition(".")[0] for kind in type(next(iter(frames.values()))).__mro__}
    if "polars" in libraries:
        return import_module("polars").from_arrow(fused)
    return fused.to_pandas() if "pandas" in libraries else fused


def table_of(frame: Any) -> pa.Table:
    if not (hasattr(frame, "columns") and hasattr(frame, "__arrow_c_stream__")):
        raise DumpError(f"give a pandas or Polars DataFrame for every model or for none, not a {type(frame).__name__}.")
    if hasattr(frame, "reset_index"):  # a pandas index is a column only where it has a name
        frame = frame.reset_index(drop=not any(name and name not in frame.columns for name in frame.index.names))
    try:
        return pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise DumpError(f"its frame cannot be read: {error}. Give each column one type.") from None


def merge_of(frame: Any, reading: Reading) -> Merge:
    table, evidence = table_of(frame), Evidence(reading)
    batches = table.combine_chunks().to_batches()
    if not len(table):
        return Merge(evidence)
    shape = tabular.shape_of(table.schema, "dataframe", reading, sample=lambda: batches[0])
    rows = (tabular.rows_of(batch, shape, partial(row_place, 1)) for batch in batches)
    return Merge(evidence, list(partial_lists_of(rows, "its frame", 0, evidence)))


def as_argument(model: str, remedy: Remedy) -> str:
    if remedy.setting == "scores":
        return f"`scores={ {model: remedy.value}!r}`"
    if remedy == BY_SCORE:
        return "a frame with a row for each hit, sorted best first, and no rank column"
    if remedy == BY_RANK:
        return "a frame with no score column"
    if remedy.setting.startswith("columns"):
        return "the column names query_id, doc_id, rank and score"
    return "a change to the data before the call"


def as_reading(model: str, remedy: Remedy) -> str:
    section, _, name = remedy.setting.partition(".")
    section, name = (section, name) if name else ("", section)
    setting: dict[str, Any] = {name: remedy.value or ...}
    return f"`reading={ {model: {section: setting} if section else setting}!r}`"
