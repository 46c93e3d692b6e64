"""Fuse packed lists, a cache-sized batch of queries at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name
from typing import Protocol

import numpy as np
import pyarrow as pa

from nightfuse.arrays import batches, hits_at_once, owners, positions, sorted_codes, stable_order
from nightfuse.config.ranking import Fusion, Vote
from nightfuse.config.settings import MAX_RANK
from nightfuse.fusion import chunks
from nightfuse.fusion.best import best_first
from nightfuse.fusion.blocked import NOTHING, Blocked
from nightfuse.fusion.candidates import candidates_of
from nightfuse.fusion.hits import Candidates, FusedScores, ModelHits
from nightfuse.lists import flat
from nightfuse.lists.packed import lengths_of, pack

DETAIL = pa.struct(
    {
        "model": pa.string(),
        "rank": pa.int32(),
        "score": pa.float64(),
        "weight": pa.float64(),
        "contribution": pa.float64(),
    }
)


class Columns(Protocol):
    """The settings that decide the columns. A stored release has them even if its method is unknown here."""

    @property
    def score_details(self) -> bool: ...

    @property
    def merge_chunks(self) -> bool: ...


def schema(fusion: Columns) -> pa.Schema:
    columns = {"query_id": pa.string(), "doc_id": pa.string(), "rank": pa.int32(), "score": pa.float64()}
    columns |= {"details": pa.list_(DETAIL)} if fusion.score_details else {}
    return pa.schema(columns | ({"chunk_id": pa.string()} if fusion.merge_chunks else {}))


@dataclass
class FusionCounts:
    asked: int = 0
    queries: int = 0
    """Those that have hits."""
    shared_hits: Counter[str] = field(default_factory=Counter)
    """For each model, its hits that another model also returned for the same query."""


def fuse(
    lists: Mapping[str, pa.RecordBatch],
    votes: Mapping[str, Vote],
    fusion: Fusion,
    distances: Collection[str] = (),
    counts: FusionCounts | None = None,
    blocked: Blocked = NOTHING,
) -> Iterator[pa.RecordBatch]:
    """Fuse each model's packed or flat lists, which are sorted by query id. The rows come sorted by query id and rank.

    `distances` names the models whose lowest score is best. It adds to `counts`. `blocked` documents are left out at
    the cut, so that they change no other's score.
    """
    models = sorted(model for model in lists if votes[model].weight > 0)
    if not models:
        return
    query_ids, places = sorted_codes(pa.concat_arrays([lists[model]["query_id"] for model in models]))
    if counts:
        counts.asked += len(query_ids)
    place_of = np.split(places, np.cumsum([len(lists[model]) for model in models])[:-1])
    lengths = np.zeros((len(models), len(query_ids)), np.int64)
    for row, model in enumerate(models):
        lengths[row, place_of[row]] = flat.lengths_of(lists[model])
    # Of all the votes, so that an absent model scales `avg` as one without hits does.
    weights = sorted(vote.weight for vote in votes.values() if vote.weight)
    size = sum(flat.id_bytes(lists[model]) for model in models)
    for start, stop in batches(lengths.sum(axis=0), hits_at_once(size, lengths)):
        model_hits = []
        for row, model in enumerate(models):
            first, last = np.searchsorted(place_of[row], (start, stop))
            of_model, vote = counted(flat.packed_of(lists[model][first:last]), votes[model], fusion), votes[model]
            hits_of_query = np.zeros(stop - start, np.int64)
            hits_of_query[place_of[row][first:last] - start] = lengths_of(of_model)
            model_hits.append(_hits(model, vote, model in distances, hits_of_query, of_model))
        if any(len(hits.ranks) for hits in model_hits):
            yield _fuse_batch(query_ids[start:stop], model_hits, fusion, weights, counts, blocked)


def counted(lists: pa.RecordBatch, vote: Vote, fusion: Fusion) -> pa.RecordBatch:
    """A model's lists as they vote: down to its depth, and then as documents if chunks are merged."""
    if vote.depth and (ranks := lists["ranks"].flatten().to_numpy()).max(initial=0) > vote.depth:
        within = np.flatnonzero(ranks <= vote.depth)
        lengths = np.bincount(owners(lengths_of(lists))[within], minlength=len(lists))
        doc_ids, scores = lists["doc_ids"].flatten().take(within), lists["scores"].flatten().to_numpy()[within]
        lists = pack(lists["query_id"], lengths, doc_ids, ranks[within], scores)
    return chunks.by_document(lists, str(fusion.document)) if fusion.merge_chunks else lists


def _hits(model: str, vote: Vote, distances: bool, lengths: np.ndarray, lists: pa.RecordBatch) -> ModelHits:
    doc_ids, ranks, scores, *chunk_ids = (column.flatten() for column in lists.columns[1:])
    return ModelHits(model, vote, distances, lengths, doc_ids, ranks.to_numpy(), scores.to_numpy(), *chunk_ids)


def _fuse_batch(
    query_ids: pa.Array,
    model_hits: list[ModelHits],
    fusion: Fusion,
    weights: list[float],
    counts: FusionCounts | None,
    blocked: Blocked,
) -> pa.RecordBatch:
    doc_ids = pa.concat_arrays([hits.doc_ids for hits in model_hits])
    lengths = np.concatenate([hits.lengths for hits in model_hits])
    candidates = candidates_of(doc_ids, lengths, np.arange(len(lengths)) % len(query_ids))
    fused = _function(fusion.traits.score)(model_hits, candidates, fusion, weights)
    chunk_ids = _best_chunks(model_hits, candidates, fused) if fusion.merge_chunks else None

    may_drop = bool(blocked or fusion.max_chunks)
    chosen, kept = best_first(
        candidates.lengths, fused.scores, doc_ids, candidates.hit, MAX_RANK if may_drop else fusion.top_k
    )
    if blocked:
        is_blocked = blocked.among(doc_ids.take(candidates.hit))
        is_blocked = is_blocked | blocked.among(chunk_ids) if chunk_ids else is_blocked
        chosen, kept = _only(chosen, kept, ~is_blocked[chosen])
    if fusion.max_chunks:
        documents = chunks.documents_of(doc_ids.take(candidates.hit[chosen]), str(fusion.document))
        chosen, kept = _only(chosen, kept, chunks.place_in_document(documents, kept) <= fusion.max_chunks)
    if may_drop:
        chosen, kept = _only(chosen, kept, positions(kept) <= fusion.top_k)

    columns = [
        query_ids.take(owners(kept)),
        doc_ids.take(candidates.hit[chosen]),
        positions(kept),
        fused.scores[chosen],
    ]
    ends = np.cumsum([len(hits.ranks) for hits in model_hits])[:-1]
    if fusion.score_details:
        row_of = np.full(len(fused.scores), -1)
        row_of[chosen] = np.arange(len(chosen))
        rows, contributions = np.split(row_of[candidates.of_hit], ends), np.split(fused.contributions(), ends)
        unlisted = 0.0 if fused.of_each_model is None else fused.of_each_model[chosen]
        columns.append(_details(model_hits, rows, contributions, unlisted, len(chosen)))
    if chunk_ids:
        columns.append(chunk_ids.take(chosen))
    if counts:
        counts.queries += int(np.count_nonzero(kept))
        shared = np.split((candidates.listings > 1).take(candidates.of_hit), ends)
        for hits, flags in zip(model_hits, shared, strict=True):
            counts.shared_hits[hits.model] += int(np.count_nonzero(flags))
    return pa.record_batch(columns, schema=schema(fusion))


def _only(chosen: np.ndarray, lengths: np.ndarray, stays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return chosen[stays], np.bincount(owners(lengths)[stays], minlength=len(lengths))


def _best_chunks(model_hits: list[ModelHits], candidates: Candidates, fused: FusedScores) -> pa.Array:
    """For each document, the chunk of the model that adds most to its score. Of equals, the smaller id."""
    chunk_ids = pa.concat_arrays([hits.chunk_ids for hits in model_hits])
    hits = stable_order(candidates.of_hit)
    best, _ = best_first(candidates.listings, fused.contributions()[hits], chunk_ids, hits, 1)
    return chunk_ids.take(hits[best])


@cache
def _function(name: str) -> Callable[..., FusedScores]:
    return resolve_name(f"nightfuse.fusion.methods.{name}")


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
        pa.array(np.array([hits.vote.weight for hits in model_hits])[model]),
        pa.array(contribution[:count].ravel()),
    ]
    offsets = np.arange(count + 1, dtype=np.int32) * len(model_hits)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, fields=list(DETAIL)))
