"""Fuse packed lists, a cache-sized batch of queries at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Protocol

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import (
    choose_hits_per_batch,
    compute_list_indices,
    compute_positions,
    factorize_strings_sorted,
    split_into_batches,
    stable_argsort,
)
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.fusion import chunks
from nightfuse.internal.fusion.candidates import find_candidates
from nightfuse.internal.fusion.method_types import Candidates, FusedScores, ModelHits
from nightfuse.internal.fusion.top_hits import select_top_hits
from nightfuse.internal.lists import flat
from nightfuse.internal.lists.packed import count_hits_per_list, pack_lists

SCORE_DETAIL_TYPE = pa.struct(
    {
        "model": pa.string(),
        "rank": pa.int32(),
        "score": pa.float64(),
        "weight": pa.float64(),
        "contribution": pa.float64(),
    }
)


class IdFilter(Protocol):
    """Chooses documents to leave out of a ranking. A filter that matches nothing should be false, to save the work."""

    def match_ids(self, doc_ids: pa.Array) -> np.ndarray:
        """Return a boolean for each id, which is True if the document is to be left out."""


class Columns(Protocol):
    """The settings that decide the columns. A stored release has them even if its method is unknown here."""

    @property
    def score_details(self) -> bool: ...

    @property
    def merge_chunks(self) -> bool: ...


def build_ranking_schema(fusion: Columns) -> pa.Schema:
    columns = {"query_id": pa.string(), "doc_id": pa.string(), "rank": pa.int32(), "score": pa.float64()}
    columns |= {"details": pa.list_(SCORE_DETAIL_TYPE)} if fusion.score_details else {}
    return pa.schema(columns | ({"chunk_id": pa.string()} if fusion.merge_chunks else {}))


@dataclass
class FusionCounts:
    input_queries: int = 0
    queries_with_hits: int = 0
    """Those that have hits."""
    shared_hits: Counter[str] = field(default_factory=Counter)
    """For each model, its hits that another model also returned for the same query."""


def fuse(
    lists: Mapping[str, pa.RecordBatch],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    distances: Collection[str] = (),
    counts: FusionCounts | None = None,
    exclude: IdFilter | None = None,
) -> Iterator[pa.RecordBatch]:
    """Fuse each model's packed or flat lists, which are sorted by query id. The rows come sorted by query id and rank.

    `distances` names the models whose lowest score is best. It adds to `counts`. `exclude` matches documents that are left out at
    the cut, so that they change no other's score.
    """
    models = sorted(model for model in lists if weightings[model].weight > 0)
    if not models:
        return
    query_ids, places = factorize_strings_sorted(pa.concat_arrays([lists[model]["query_id"] for model in models]))
    if counts:
        counts.input_queries += len(query_ids)
    place_of = np.split(places, np.cumsum([len(lists[model]) for model in models])[:-1])
    lengths = np.zeros((len(models), len(query_ids)), np.int64)
    for row, model in enumerate(models):
        lengths[row, place_of[row]] = flat.count_hits_per_list(lists[model])
    # Of all the votes, so that an absent model scales `avg` as one without hits does.
    weights = sorted(weighting.weight for weighting in weightings.values() if weighting.weight)
    size = sum(flat.count_id_bytes(lists[model]) for model in models)
    for start, stop in split_into_batches(lengths.sum(axis=0), choose_hits_per_batch(size, lengths)):
        model_hits = []
        for row, model in enumerate(models):
            first, last = np.searchsorted(place_of[row], (start, stop))
            of_model, weighting = (
                prepare_lists_for_fusion(flat.to_packed(lists[model][first:last]), weightings[model], fusion),
                weightings[model],
            )
            hits_of_query = np.zeros(stop - start, np.int64)
            hits_of_query[place_of[row][first:last] - start] = count_hits_per_list(of_model)
            model_hits.append(_hits(model, weighting, model in distances, hits_of_query, of_model))
        if any(len(hits.ranks) for hits in model_hits):
            yield _fuse_batch(query_ids[start:stop], model_hits, fusion, weights, counts, exclude)


def prepare_lists_for_fusion(lists: pa.RecordBatch, weighting: Weighting, fusion: Fusion) -> pa.RecordBatch:
    """A model's lists as they vote: down to its depth, and then as documents if chunks are merged."""
    if weighting.depth and (ranks := lists["ranks"].flatten().to_numpy()).max(initial=0) > weighting.depth:
        within = np.flatnonzero(ranks <= weighting.depth)
        lengths = np.bincount(compute_list_indices(count_hits_per_list(lists))[within], minlength=len(lists))
        doc_ids, scores = lists["doc_ids"].flatten().take(within), lists["scores"].flatten().to_numpy()[within]
        lists = pack_lists(lists["query_id"], lengths, doc_ids, ranks[within], scores)
    return chunks.collapse_to_documents(lists, str(fusion.document)) if fusion.merge_chunks else lists


def _hits(model: str, weighting: Weighting, distances: bool, lengths: np.ndarray, lists: pa.RecordBatch) -> ModelHits:
    doc_ids, ranks, scores, *chunk_ids = (column.flatten() for column in lists.columns[1:])
    return ModelHits(model, weighting, distances, lengths, doc_ids, ranks.to_numpy(), scores.to_numpy(), *chunk_ids)


def _fuse_batch(
    query_ids: pa.Array,
    model_hits: list[ModelHits],
    fusion: Fusion,
    weights: list[float],
    counts: FusionCounts | None,
    exclude: IdFilter | None,
) -> pa.RecordBatch:
    doc_ids = pa.concat_arrays([hits.doc_ids for hits in model_hits])
    lengths = np.concatenate([hits.lengths for hits in model_hits])
    candidates = find_candidates(doc_ids, lengths, np.arange(len(lengths)) % len(query_ids))
    fused = _function(fusion.method_info.score)(model_hits, candidates, fusion, weights)
    chunk_ids = _best_chunks(model_hits, candidates, fused) if fusion.merge_chunks else None

    may_drop = bool(exclude or fusion.max_chunks)
    chosen, kept = select_top_hits(
        candidates.lengths, fused.scores, doc_ids, candidates.hit, MAX_RANK if may_drop else fusion.top_k
    )
    if exclude:
        is_excluded = exclude.match_ids(doc_ids.take(candidates.hit))
        is_excluded = is_excluded | exclude.match_ids(chunk_ids) if chunk_ids else is_excluded
        chosen, kept = _only(chosen, kept, ~is_excluded[chosen])
    if fusion.max_chunks:
        documents = chunks.extract_document_ids(doc_ids.take(candidates.hit[chosen]), str(fusion.document))
        chosen, kept = _only(chosen, kept, chunks.rank_chunks_within_documents(documents, kept) <= fusion.max_chunks)
    if may_drop:
        chosen, kept = _only(chosen, kept, compute_positions(kept) <= fusion.top_k)

    columns = [
        query_ids.take(compute_list_indices(kept)),
        doc_ids.take(candidates.hit[chosen]),
        compute_positions(kept),
        fused.scores[chosen],
    ]
    ends = np.cumsum([len(hits.ranks) for hits in model_hits])[:-1]
    if fusion.score_details:
        row_of = np.full(len(fused.scores), -1)
        row_of[chosen] = np.arange(len(chosen))
        rows, contributions = (
            np.split(row_of[candidates.candidate_index_by_hit], ends),
            np.split(fused.contributions(), ends),
        )
        unlisted = 0.0 if fused.of_each_model is None else fused.of_each_model[chosen]
        columns.append(_details(model_hits, rows, contributions, unlisted, len(chosen)))
    if chunk_ids:
        columns.append(chunk_ids.take(chosen))
    if counts:
        counts.queries_with_hits += int(np.count_nonzero(kept))
        shared = np.split((candidates.listings > 1).take(candidates.candidate_index_by_hit), ends)
        for hits, flags in zip(model_hits, shared, strict=True):
            counts.shared_hits[hits.model] += int(np.count_nonzero(flags))
    return pa.record_batch(columns, schema=build_ranking_schema(fusion))


def _only(chosen: np.ndarray, lengths: np.ndarray, stays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return chosen[stays], np.bincount(compute_list_indices(lengths)[stays], minlength=len(lengths))


def _best_chunks(model_hits: list[ModelHits], candidates: Candidates, fused: FusedScores) -> pa.Array:
    """For each document, the chunk of the model that adds most to its score. Of equals, the smaller id."""
    chunk_ids = pa.concat_arrays([hits.chunk_ids for hits in model_hits])
    hits = stable_argsort(candidates.candidate_index_by_hit)
    best, _ = select_top_hits(candidates.listings, fused.contributions()[hits], chunk_ids, hits, 1)
    return chunk_ids.take(hits[best])


@cache
def _function(name: str) -> Callable[..., FusedScores]:
    return resolve_name(f"nightfuse.internal.fusion.methods.{name}")


def _details(
    model_hits: list[ModelHits],
    rows: list[np.ndarray],
    contributions: list[np.ndarray],
    unlisted: np.ndarray | float,
    count: int,
) -> pa.Array:
    # One more row than is needed takes the hits that missed the cut, whose row is -1.
    shape = (count + 1, len(model_hits))
    rank, score, contribution = np.zeros(shape, np.int32), np.full(shape, np.nan), np.zeros(shape)
    contribution[:count] = unlisted
    for column, hits in enumerate(model_hits):
        rank[rows[column], column] = hits.ranks
        score[rows[column], column] = hits.scores
        contribution[rows[column], column] = contributions[column]
    ranks, scores = rank[:count].ravel(), score[:count].ravel()
    model = np.tile(np.arange(len(model_hits)), count)
    fields = [
        pa.array([hits.model for hits in model_hits]).take(model),
        pa.array(ranks, mask=ranks == 0),
        pa.array(scores, mask=np.isnan(scores)),
        pa.array(np.array([hits.weighting.weight for hits in model_hits])[model]),
        pa.array(contribution[:count].ravel()),
    ]
    offsets = np.arange(count + 1, dtype=np.int32) * len(model_hits)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, fields=list(SCORE_DETAIL_TYPE)))
