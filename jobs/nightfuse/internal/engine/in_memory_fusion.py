"""Fusion of lists that are never stored, such as those of one live query or of some DataFrames.

A nightly run merges each model's hits into one list for each query, stores the lists, and fuses them in a later stage.
This module applies the same checks and the same fusion code, `fusion.kernel`, in one step. Its callers are
`serving.live`, `serving.frames` and `engine.spark.dataframes`.
"""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from nightfuse.errors import Remedy, errors_about
from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.dumps.compaction.merge import ListMerger, MergeCounts
from nightfuse.internal.dumps.compaction.summary import summarize_dump
from nightfuse.internal.fusion import kernel
from nightfuse.internal.lists import packed
from nightfuse.internal.store.lists import DumpSummary, models_with_distances


def merge_and_fuse(
    mergers: Mapping[str, ListMerger],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    format_remedy: Callable[[str, Remedy], str],
    total_counts: Mapping[str, MergeCounts] = {},
) -> Iterator[pa.RecordBatch]:
    """Merge each model's hits into one list for each query, check the lists, and fuse them.

    Args:
        mergers: Each model's hits, in a merger that has not been used yet.
        weightings: How much each model counts.
        fusion: The fusion settings.
        format_remedy: Writes the setting that an error recommends as an argument of the caller's function. It is
            given the model's name and the `Remedy`.
        total_counts: Each model's counts over all queries, if `mergers` holds only one bucket (a group of queries). The
            counts show whether a model's scores are similarities or distances, and all buckets must agree on that.

    Returns:
        The fused rows, sorted by query id and rank.

    Raises:
        DumpError: A model's hits are invalid, or are missing something that the fusion method needs.
    """
    lists = {}
    summaries = {}
    for model, merger in mergers.items():
        lists[model], summaries[model] = merge_and_check(model, merger, fusion, format_remedy, total_counts.get(model))
    return kernel.fuse(lists, weightings, fusion, models_with_distances(summaries))


def merge_and_check(
    model: str,
    merger: ListMerger,
    fusion: Fusion,
    format_remedy: Callable[[str, Remedy], str],
    total_counts: MergeCounts | None = None,
) -> tuple[pa.RecordBatch, DumpSummary]:
    """Return one model's packed lists (a row of hits for each query) and their summary. See `merge_and_fuse`."""
    with errors_about(model, format_remedy):
        lists = packed.concat_lists([batch for batch, _ in merger.merge_lists()])
        summary = summarize_dump(merger.evidence, total_counts or merger.counts)
        summary.require_usable_for(fusion)
    return lists, summary
