"""Measure how similar the models' lists are, and which models decide the fused top 10, for a release's report.

A list is one model's hits for one query, and `report.release` is the caller. The report must be quick on a night of any
size, so the measures come from a sample of the queries. On a small night, the sample is all of them.
"""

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

# The sample is the queries in this many row groups of one Parquet file, which makes a few hundred queries.
_SAMPLED_ROW_GROUPS = 5


@dataclass(frozen=True)
class ModelOverlap:
    """What the models have in common with each other and with the fused top 10. Each share is between 0 and 1.

    Attributes:
        queries: The number of queries in the sample.
        shared_hits: `shared_hits[a][b]` is the share of model a's hits that model b also returned for the same query.
        top_hit_share: For each fused model, the share of the fused top 10's hits that it returned.
        top_score_share: For each fused model, the share of those hits' scores that it contributed. A negative
            contribution counts by its size.
    """

    queries: int
    shared_hits: dict[str, dict[str, float]]
    top_hit_share: dict[str, float]
    top_score_share: dict[str, float]


def measure_model_overlap(store: Store, release: Manifest) -> ModelOverlap | None:
    """Measure the overlap on a sample of a release's queries, or return None if the sample is empty.

    Raises:
        DamagedError: The release's rows or its compacted lists are damaged.
    """
    query_ids = FileRankings(store, release).sample_query_ids(_SAMPLED_ROW_GROUPS)
    if not query_ids:
        return None
    sample = QueryLists.from_release(store, release, query_ids)
    top_hit_share, top_score_share = _measure_top_shares(sample, list(release.input_lists))
    lists_by_model = {
        model: chunks.collapse_if_merging_chunks(lists, sample.fusion) for model, lists in sample.lists.items()
    }
    return ModelOverlap(len(query_ids), _measure_shared_hits(lists_by_model), top_hit_share, top_score_share)


def _measure_top_shares(sample: QueryLists, models: list[str]) -> tuple[dict[str, float], dict[str, float]]:
    """Return each model's share of the fused top 10's hits, and its share of their scores."""
    # The sample is fused again, because the published rows need not have each model's contribution.
    fusion = sample.fusion.model_copy(update={"top_k": TOP_DEPTH, "score_details": True})
    top_hits = sample.fuse_rows(sample.weightings, fusion)
    details = top_hits["details"].combine_chunks().flatten()
    columns = [details.field(name).to_pylist() for name in ("model", "rank", "contribution")]

    hit_counts = Counter[str]()
    scores = dict.fromkeys(models, 0.0)
    for model, rank, contribution in zip(*columns, strict=True):
        if rank is not None:
            hit_counts[model] += 1
        scores[model] += abs(contribution)

    total_score = sum(scores.values()) or 1
    hit_shares = {model: hit_counts[model] / len(top_hits) for model in models}
    score_shares = {model: scores[model] / total_score for model in models}
    return hit_shares, score_shares


def _measure_shared_hits(lists_by_model: dict[str, pa.RecordBatch]) -> dict[str, dict[str, float]]:
    """For each pair of models, return the share of the first one's hits that the second one also returned."""
    # All models' hits are put end to end, and each distinct pair of a query and a document (a candidate) is numbered.
    batches = list(lists_by_model.values())
    list_lengths = [count_hits_per_list(lists) for lists in batches]
    _, query_by_list = factorize_strings_sorted(pa.concat_arrays([lists["query_id"] for lists in batches]))
    doc_ids = pa.concat_arrays([lists["doc_ids"].flatten() for lists in batches])
    candidate_by_hit = find_candidates(doc_ids, np.concatenate(list_lengths), query_by_list).candidate_index_by_hit
    model_index_by_hit = compute_list_indices(np.array([lengths.sum() for lengths in list_lengths]))

    # The matrix has a row for each model and a column for each candidate. There are no more candidates than hits.
    has_candidate = np.zeros((len(batches), len(candidate_by_hit)), bool)
    has_candidate[model_index_by_hit, candidate_by_hit] = True
    row_by_model = dict(zip(lists_by_model, has_candidate, strict=True))

    shares = {}
    for model, row in row_by_model.items():
        hit_count = max(row.sum(), 1)
        shares[model] = {other: (row & other_row).sum() / hit_count for other, other_row in row_by_model.items()}
    return shares
