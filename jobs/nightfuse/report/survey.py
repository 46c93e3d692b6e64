"""How the models overlap, and who decides the top 10. On a large night, from a sample."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nightfuse.analysis.diff import TOP
from nightfuse.analysis.query_lists import QueryLists
from nightfuse.arrays import owners, sorted_codes
from nightfuse.fusion import chunks
from nightfuse.fusion.candidates import candidates_of
from nightfuse.lists.packed import lengths_of
from nightfuse.store.lookup import FileRankings
from nightfuse.store.manifest import Manifest
from nightfuse.store.store import Store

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
    sample = FileRankings(store, release).sample(_ROW_GROUPS)
    if not sample:
        return None
    query_lists = QueryLists.of_release(store, release, sample)
    top = query_lists.rows(
        query_lists.votes, query_lists.fusion.model_copy(update={"top_k": TOP, "score_details": True})
    )
    parts = top["details"].combine_chunks().flatten()
    listed, contributed = Counter[str](), dict.fromkeys(release.voters, 0.0)
    for model, rank, part in zip(
        *(parts.field(name).to_pylist() for name in ("model", "rank", "contribution")), strict=True
    ):
        listed[model] += rank is not None
        contributed[model] += abs(part)

    return Survey(
        len(sample),
        _overlap({name: chunks.comparable(lists, query_lists.fusion) for name, lists in query_lists.lists.items()}),
        {model: listed[model] / len(top) for model in contributed},
        {model: part / (sum(contributed.values()) or 1) for model, part in contributed.items()},
    )


def _overlap(lists: dict[str, pa.RecordBatch]) -> dict[str, dict[str, float]]:
    lengths = [lengths_of(each) for each in lists.values()]
    _, queries = sorted_codes(pa.concat_arrays([each["query_id"] for each in lists.values()]))
    doc_ids = pa.concat_arrays([each["doc_ids"].flatten() for each in lists.values()])
    found = candidates_of(doc_ids, np.concatenate(lengths), queries).of_hit
    model = owners(np.array([each.sum() for each in lengths]))
    has = np.zeros((len(lists), len(found)), bool)
    has[model, found] = True
    return {
        first: {second: (row & other).sum() / max(row.sum(), 1) for second, other in zip(lists, has, strict=True)}
        for first, row in zip(lists, has, strict=True)
    }
