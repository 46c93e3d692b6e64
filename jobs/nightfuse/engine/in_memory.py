"""Merge and fuse lists that are not kept: one live query, or one bucket of some DataFrames."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from nightfuse.config.ranking import Fusion, Vote
from nightfuse.dumps.merge import Merge, MergeCounts
from nightfuse.dumps.summary import summarize
from nightfuse.errors import about
from nightfuse.fusion import kernel
from nightfuse.lists import packed
from nightfuse.store.lists import with_distances


def fuse(
    merges: Mapping[str, Merge], votes: Mapping[str, Vote], fusion: Fusion, totals: Mapping[str, MergeCounts] = {}
) -> Iterator[pa.RecordBatch]:
    """`totals` are the counts of all buckets, where there are others. They show which way a dump's scores run."""
    lists = {model: lists_of(model, merge) for model, merge in merges.items()}
    summaries = {model: summarize(merge.evidence, totals.get(model, merge.counts)) for model, merge in merges.items()}
    for model, summary in summaries.items():
        with about(model):
            summary.require_fit_for(fusion)
    return kernel.fuse(lists, votes, fusion, with_distances(summaries))


def lists_of(model: str, merge: Merge) -> pa.RecordBatch:
    with about(model):
        return packed.joined(list(merge.lists()))
