"""Fuse pandas or Polars DataFrames of many queries, in memory.

`nightfuse.fuse` calls this when it is given frames. Each frame is treated as a dump (one model's files of hits, see the
`dumps` package) with one file, so its columns are detected and its rows are validated by the rules for dumps. Neither
library is a dependency of nightfuse: frames are read through Arrow's stream interface.

The errors for dumps suggest settings of the config as fixes. Someone who calls a function has no config, so the two
`remedy_as_...` functions rewrite those suggestions in terms of the call.
"""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any, Protocol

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


class Frame(Protocol):
    """A pandas or Polars DataFrame, described so that type checkers need neither library."""

    @property
    def columns(self) -> Any:
        """The frame's columns. Having them is what tells a frame from a list or a dict."""


def is_frame(value: object) -> bool:
    """Return whether a value is a `Frame`."""
    return hasattr(value, "columns")


def fuse_frames(
    frames: Mapping[str, Any], weightings: Mapping[str, Weighting], fusion: Fusion, scores: Mapping[str, ScoreDirection]
) -> Any:
    """Fuse the models' frames.

    Args:
        frames: Each model's frame, by the model's name.
        weightings: How much each model counts. The frame of a model with the weight 0 is not read.
        fusion: The fusion settings.
        scores: Whether a model's scores are similarities or distances, for the models where the caller has said so.

    Returns:
        A row for each fused hit, in a pandas or Polars frame if the first frame is one, and else in an Arrow table.

    Raises:
        DumpError: A value is not a frame, or a frame breaks the rules for dumps.
    """
    mergers = {}
    for model, frame in frames.items():
        if not weightings[model].weight:
            continue
        with errors_about(model, remedy_as_argument):
            mergers[model] = _read_frame(frame, ReadOptions.parse({"scores": scores.get(model)}, model))
    batches = in_memory_fusion.merge_and_fuse(mergers, weightings, fusion, remedy_as_argument)
    fused = pa.Table.from_batches(batches, kernel.build_ranking_schema(fusion))
    return _to_same_library(fused, next(iter(frames.values())))


def frame_to_table(frame: Any) -> pa.Table:
    """Convert a frame to an Arrow table.

    Raises:
        DumpError: The value is not a frame, or Arrow cannot represent one of its columns.
    """
    # Arrow reads a pandas frame even without the stream interface, which pandas 2.1 does not have.
    is_pandas = hasattr(frame, "reset_index")
    if not is_frame(frame) or not (is_pandas or hasattr(frame, "__arrow_c_stream__")):
        raise DumpError(f"give a pandas or Polars DataFrame for every model or for none, not a {type(frame).__name__}.")
    if is_pandas:
        # A pandas index holds data, such as query ids, only if it has a name that no column has.
        index_holds_data = any(name and name not in frame.columns for name in frame.index.names)
        frame = frame.reset_index(drop=not index_holds_data)
    try:
        return pa.table(frame)
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise DumpError(f"its frame cannot be read: {error}. Give each column one type.") from None


def remedy_as_argument(model: str, remedy: Remedy) -> str:
    """Word a remedy for a caller of `nightfuse.fuse`. Its only read option is `scores`, so other fixes change the data.

    Example:
        >>> remedy_as_argument("l2", Remedy("scores", "distance"))
        "`scores={'l2': 'distance'}`"
    """
    if remedy.setting == "scores":
        scores = {model: remedy.value}
        return f"`scores={scores!r}`"
    if remedy == BY_SCORE:
        return "a frame with a row for each hit, sorted best first, and no rank column"
    if remedy == BY_RANK:
        return "a frame with no score column"
    if remedy.setting.startswith("columns"):
        return "the column names query_id, doc_id, rank and score"
    return "a change to the data before the call"


def remedy_as_reading_argument(model: str, remedy: Remedy) -> str:
    """Word a remedy for a caller of a function that takes each model's read options in its argument `reading`.

    Example:
        >>> remedy_as_reading_argument("e5", Remedy("columns.doc_id", "sku"))
        "`reading={'e5': {'columns': {'doc_id': 'sku'}}}`"
    """
    # An ellipsis marks a value that the caller has to choose.
    value = remedy.value or ...
    section, _, name = remedy.setting.partition(".")
    read_options = {section: {name: value}} if name else {remedy.setting: value}
    reading = {model: read_options}
    return f"`reading={reading!r}`"


def _read_frame(frame: Any, read_options: ReadOptions) -> ListMerger:
    """Validate a frame's rows, and return a merger that assembles them into one list for each query."""
    table = frame_to_table(frame)
    evidence = DumpEvidence(read_options)
    if not len(table):
        return ListMerger(evidence)
    batches = table.combine_chunks().to_batches()
    mapping = row_extraction.infer_column_mapping(table.schema, "dataframe", read_options, sample=lambda: batches[0])
    first_row_number = 1
    locate_row = partial(describe_row_location, first_row_number)
    rows = (row_extraction.extract_rows(batch, mapping, locate_row) for batch in batches)
    return ListMerger(evidence, list(build_partial_lists(rows, "its frame", file_number=0, evidence=evidence)))


def _to_same_library(table: pa.Table, frame: Any) -> Any:
    """Convert a table to a frame of the library that `frame` comes from."""
    # The base classes count too, because the frame may be of a subclass from another package.
    libraries = {base.__module__.partition(".")[0] for base in type(frame).__mro__}
    if "polars" in libraries:
        return import_module("polars").from_arrow(table)
    if "pandas" in libraries:
        return table.to_pandas()
    return table
