"""Merge and fuse lists that are not kept: one live query, or one bucket of some DataFrames."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from nightfuse.config.ranking import Fusion, Vote
from nightfuse.dumps.merge import Merge, MergeCounts
from nightfuse.dumps.summary import summarize
from nightfuse.errors import Remedy, about
from nightfuse.fusion import kernel
from nightfuse.fusion.blocked import NOTHING, Blocked
from nightfuse.lists import packed
from nightfuse.store.lists import with_distances


def fuse(
    merges: Mapping[str, Merge],
    votes: Mapping[str, Vote],
    fusion: Fusion,
    spell: Callable[[str, Remedy], str],
    totals: Mapping[str, MergeCounts] = {},
    blocked: Blocked = NOTHING,
) -> Iterator[pa.RecordBatch]:
    """`totals` are the counts of all buckets, where there are others. They show which way a dump's scores run."""
    lists, summaries = {}, {}
    for model, merge in merges.items():
        with about(model, spell):
            lists[model] = packed.joined([batch for batch, _ in merge.lists()])
            summaries[model] = summarize(merge.evidence, totals.get(model, merge.counts))
            summaries[model].require_fit_for(fusion)
    return kernel.fuse(lists, votes, fusion, with_distances(summaries), blocked=blocked)
