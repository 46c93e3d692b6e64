"""Merge and fuse lists that are not kept: one live query, or one bucket of some DataFrames."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from nightfuse.errors import Remedy, errors_about
from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.dumps.compaction.merge import ListMerger, MergeCounts
from nightfuse.internal.dumps.compaction.summary import summarize_dump
from nightfuse.internal.fusion import kernel
from nightfuse.internal.lists import packed
from nightfuse.internal.store.lists import models_with_distances


def merge_and_fuse(
    merges: Mapping[str, ListMerger],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    spell: Callable[[str, Remedy], str],
    totals: Mapping[str, MergeCounts] = {},
    exclude: kernel.IdFilter | None = None,
) -> Iterator[pa.RecordBatch]:
    """`totals` are the counts of all buckets, where there are others. They show which way a dump's scores run."""
    lists, summaries = {}, {}
    for model, merge in merges.items():
        with errors_about(model, spell):
            lists[model] = packed.concat_lists([batch for batch, _ in merge.merge_lists()])
            summaries[model] = summarize_dump(merge.evidence, totals.get(model, merge.counts))
            summaries[model].require_usable_for(fusion)
    return kernel.fuse(lists, weightings, fusion, models_with_distances(summaries), exclude=exclude)
