"""Measure each model's lists against the other models', on a sample of the night's queries."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_list_indices, compute_positions, factorize_strings
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion import chunks
from nightfuse.internal.fusion.candidates import find_candidates
from nightfuse.internal.lists import packed
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import ModelProfile
from nightfuse.internal.store.store import Store

_SAMPLE_QUERIES, _SAMPLE_HITS = 2000, 400_000
_TOP, _LEAST_HITS, _LEAST_QUERIES, _LEAST_SUPPORTED = 10, 8, 30, 200


def sample_lists(store: Store, fused_lists: Mapping[str, CompactedLists], fusion: Fusion) -> dict[str, pa.RecordBatch]:
    """The same queries of every model, chosen by their hash. All of them, in a small night."""
    summaries = [lists.summary for lists in fused_lists.values()]
    queries = max(summary.queries for summary in summaries)
    excess = max(queries / _SAMPLE_QUERIES, min(max(s.rows_kept for s in summaries) / _SAMPLE_HITS, queries / 200), 1)
    every, found = 1 << int(np.ceil(np.log2(excess))), {}
    for name, lists in fused_lists.items():
        stored = len(lists.buckets)
        batch = packed.concat_lists(
            [bucket_files.read(store, file, 0, every, stored) for file in lists.bucket_files[::every]]
        )
        found[name] = chunks.collapse_if_merging_chunks(batch.filter(packed.count_hits_per_list(batch) > 0), fusion)
    return found


class _Hits:
    """Every sampled hit. Those of one document for one query have the same `candidate`."""

    def __init__(self, lists: list[pa.RecordBatch]) -> None:
        joined = packed.concat_lists(lists)
        lengths, queries = packed.count_hits_per_list(joined), factorize_strings(joined["query_id"])
        self.queries = int(queries.max(initial=-1)) + 1
        self.model = np.repeat(compute_list_indices(np.array(list(map(len, lists)))), lengths)
        self.query, self.length, self.place = (
            np.repeat(queries, lengths),
            np.repeat(lengths, lengths),
            compute_positions(lengths),
        )
        self.candidate = find_candidates(joined["doc_ids"].flatten(), lengths, queries).candidate_index_by_hit
        self.is_shared = np.bincount(self.candidate)[self.candidate] > 1
        # RRF's 60 suits lists of 100, and is scaled so that shorter and longer ones give like figures.
        weighting = self.length / (0.6 * self.length + self.place)
        self.support = np.bincount(self.candidate, weighting)[self.candidate] - weighting

    def per_query(self, chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self.query[chosen], None if weights is None else weights[chosen], self.queries)

    def agreement(self, one: int, other: int) -> float | None:
        ours, theirs = ((self.model == model) & (self.place <= _TOP) for model in (one, other))
        possible = np.minimum(self.per_query(ours), self.per_query(theirs)).sum()
        return np.isin(self.candidate[ours], self.candidate[theirs]).sum() / possible if possible else None

    def stray(self, model: int) -> float:
        ours, theirs = ((self.place <= _TOP) & flags for flags in (self.model == model, self.model != model))
        asked = (self.per_query(ours) > 0) & (self.per_query(theirs) > 0)
        met = self.per_query(ours & np.isin(self.candidate, self.candidate[theirs])) > 0
        return float(np.mean(~met[asked])) if asked.any() else 0

    def lead(self, model: int) -> tuple[float | None, float | None]:
        long = (self.model == model) & (self.length >= _LEAST_HITS)
        queries = self.per_query(long & self.is_shared) > 0
        head = self.per_query(long & (self.place <= self.length // 4), self.support)[queries]
        tail = self.per_query(long & (self.place > self.length - self.length // 4), self.support)[queries]
        if len(head) < _LEAST_QUERIES or np.count_nonzero(long & self.is_shared) < _LEAST_SUPPORTED or not tail.any():
            return None, None
        ratio = head.sum() / tail.sum()
        return ratio, np.std(head - ratio * tail) / np.sqrt(len(head)) / tail.mean()


def measure_agreement(one: pa.RecordBatch, other: pa.RecordBatch) -> float | None:
    return _Hits([one, other]).agreement(0, 1)


def build_profiles(
    fused_lists: Mapping[str, CompactedLists], sampled: Mapping[str, pa.RecordBatch]
) -> dict[str, ModelProfile]:
    """Of the voters that have hits in the sample."""
    names = [name for name in fused_lists if len(sampled[name])]
    if not names:
        return {}
    hits, agreed = _Hits([sampled[name] for name in names]), {name: dict[str, float]() for name in names}
    for (one, first), (other, second) in combinations(enumerate(names), 2):
        if (share := hits.agreement(one, other)) is not None:
            agreed[first][second] = agreed[second][first] = share
    widest = max(names, key=lambda name: fused_lists[name].summary.queries)
    queries, found = fused_lists[widest].summary.queries * hits.queries / len(sampled[widest]), {}
    for number, name in enumerate(names):
        summary, (lead, error) = fused_lists[name].summary, hits.lead(number)
        found[name] = ModelProfile(
            coverage=summary.queries / queries,
            queries=len(sampled[name]),
            depth=summary.rows_kept / summary.queries,
            flat=_flat(sampled[name], "scores" if summary.order == "score" else "ranks"),
            shared_hits=round(hits.is_shared[hits.model == number].mean() * summary.rows_kept),
            agreement=agreed[name],
            stray=hits.stray(number),
            lead=lead,
            lead_error=error,
        )
    return found


def _flat(lists: pa.RecordBatch, ordered_by: str) -> float:
    lengths, values = packed.count_hits_per_list(lists), lists[ordered_by].flatten().to_numpy()
    ends = np.cumsum(lengths)
    return float(np.mean((values[ends - lengths] == values[ends - 1]) & (lengths >= 5)))
