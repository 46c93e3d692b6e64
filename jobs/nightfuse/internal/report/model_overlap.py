"""How the models overlap, and who decides the top 10. On a large night, from a sample."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nightfuse.internal.analysis.diff import TOP_DEPTH
from nightfuse.internal.analysis.query_lists import QueryLists
from nightfuse.internal.arrays import compute_list_indices, factorize_strings_sorted
from nightfuse.internal.fusion import chunks
from nightfuse.internal.fusion.candidates import find_candidates
from nightfuse.internal.lists.packed import count_hits_per_list
from nightfuse.internal.store.lookup import FileRankings
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.store import Store

_ROW_GROUPS = 5


@dataclass(frozen=True)
class Survey:
    queries: int
    overlap: dict[str, dict[str, float]]
    """The share of the first model's hits that the second also returned for the same query."""
    listed: dict[str, float]
    """The share of the fused top 10 that a model returned."""
    contributed: dict[str, float]
    """Its share of their scores."""


def survey(store: Store, release: Manifest) -> Survey | None:
    sample = FileRankings(store, release).sample_query_ids(_ROW_GROUPS)
    if not sample:
        return None
    query_lists = QueryLists.from_release(store, release, sample)
    top = query_lists.fuse_rows(
        query_lists.weightings, query_lists.fusion.model_copy(update={"top_k": TOP_DEPTH, "score_details": True})
    )
    parts = top["details"].combine_chunks().flatten()
    listed, contributed = Counter[str](), dict.fromkeys(release.fused_lists, 0.0)
    for model, rank, part in zip(
        *(parts.field(name).to_pylist() for name in ("model", "rank", "contribution")), strict=True
    ):
        listed[model] += rank is not None
        contributed[model] += abs(part)

    return Survey(
        len(sample),
        _overlap(
            {
                name: chunks.collapse_if_merging_chunks(lists, query_lists.fusion)
                for name, lists in query_lists.lists.items()
            }
        ),
        {model: listed[model] / len(top) for model in contributed},
        {model: part / (sum(contributed.values()) or 1) for model, part in contributed.items()},
    )


def _overlap(lists: dict[str, pa.RecordBatch]) -> dict[str, dict[str, float]]:
    lengths = [count_hits_per_list(each) for each in lists.values()]
    _, queries = factorize_strings_sorted(pa.concat_arrays([each["query_id"] for each in lists.values()]))
    doc_ids = pa.concat_arrays([each["doc_ids"].flatten() for each in lists.values()])
    found = find_candidates(doc_ids, np.concatenate(lengths), queries).candidate_index_by_hit
    model = compute_list_indices(np.array([each.sum() for each in lengths]))
    has = np.zeros((len(lists), len(found)), bool)
    has[model, found] = True
    return {
        first: {second: (row & other).sum() / max(row.sum(), 1) for second, other in zip(lists, has, strict=True)}
        for first, row in zip(lists, has, strict=True)
    }
