"""Fuse packed lists, a cache-sized batch of queries at a time."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pkgutil import resolve_name

import numpy as np
import pyarrow as pa

from nightfuse.arrays import batches, hits_at_once, owners, positions, sorted_codes
from nightfuse.config.ranking import Fusion, Vote
from nightfuse.fusion.hits import Candidates, FusedScores, ModelHits
from nightfuse.fusion.matching import representatives
from nightfuse.fusion.order import best_first
from nightfuse.lists.packed import lengths_of

DETAIL = pa.struct(
    {
        "model": pa.string(),
        "rank": pa.int32(),
        "score": pa.float64(),
        "weight": pa.float64(),
        "contribution": pa.float64(),
    }
)


def schema(details: bool) -> pa.Schema:
    columns = {"query_id": pa.string(), "doc_id": pa.string(), "rank": pa.int32(), "score": pa.float64()}
    return pa.schema(columns | ({"details": pa.list_(DETAIL)} if details else {}))


@dataclass
class FusionCounts:
    queries: int = 0
    shared_hits: Counter[str] = field(default_factory=Counter)
    """For each model, its hits that another model also returned for the same query."""


def fuse(
    lists: Mapping[str, pa.RecordBatch],
    votes: Mapping[str, Vote],
    fusion: Fusion,
    distances: Collection[str] = (),
    counts: FusionCounts | None = None,
) -> Iterator[pa.RecordBatch]:
    """Fuse each model's packed lists, which are sorted by query id. The rows come sorted by query id and rank.

    `distances` names the models whose lowest score is best. It adds to `counts`.
    """
    models = sorted(model for model in lists if votes[model].weight > 0)
    if not models:
        return
    query_ids, places = sorted_codes(pa.concat_arrays([lists[model]["query_id"] for model in models]))
    place_of = np.split(places, np.cumsum([len(lists[model]) for model in models])[:-1])
    lengths = np.zeros((len(models), len(query_ids)), np.int64)
    for row, model in enumerate(models):
        lengths[row, place_of[row]] = lengths_of(lists[model])
    # Of all the votes, so that an absent model scales `avg` as one without hits does.
    weights = sorted(vote.weight for vote in votes.values() if vote.weight)
    size = sum(lists[model]["doc_ids"].values.get_total_buffer_size() for model in models)
    for start, stop in batches(lengths.sum(axis=0), hits_at_once(size, lengths)):
        model_hits = []
        for row, model in enumerate(models):
            first, last = np.searchsorted(place_of[row], (start, stop))
            of_model = lists[model][first:last]
            model_hits.append(
                _within_depth(model, votes[model], model in distances, of_model, lengths[row, start:stop])
            )
        if any(len(hits.ranks) for hits in model_hits):
            yield _fuse_batch(query_ids[start:stop], model_hits, fusion, weights, counts)


def _within_depth(model: str, vote: Vote, distances: bool, lists: pa.RecordBatch, lengths: np.ndarray) -> ModelHits:
    doc_ids = lists["doc_ids"].flatten()
    ranks, scores = lists["ranks"].flatten().to_numpy(), lists["scores"].flatten().to_numpy()
    if vote.depth and ranks.max(initial=0) > vote.depth:
        within = np.flatnonzero(ranks <= vote.depth)
        lengths = np.bincount(owners(lengths)[within], minlength=len(lengths))
        doc_ids, ranks, scores = doc_ids.take(within), ranks[within], scores[within]
    return ModelHits(model, vote, distances, lengths, doc_ids, ranks, scores)


def _fuse_batch(
    query_ids: pa.Array, model_hits: list[ModelHits], fusion: Fusion, weights: list[float], counts: FusionCounts | None
) -> pa.RecordBatch:
    doc_ids = pa.concat_arrays([hits.doc_ids for hits in model_hits])
    candidates = _candidates(doc_ids, np.concatenate([owners(hits.lengths) for hits in model_hits]))
    fused = _function(fusion.traits.score)(model_hits, candidates, fusion, weights)
    chosen, kept = best_first(candidates.query, fused.scores, doc_ids, candidates.hit, fusion.top_k)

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
        columns.append(_details(model_hits, rows, contributions, len(chosen)))
    if counts:
        counts.queries += int(np.count_nonzero(kept))
        shared = np.split((np.bincount(candidates.of_hit) > 1).take(candidates.of_hit), ends)
        for hits, flags in zip(model_hits, shared, strict=True):
            counts.shared_hits[hits.model] += int(np.count_nonzero(flags))
    return pa.record_batch(columns, schema=schema(fusion.score_details))


@cache
def _function(name: str) -> Callable[..., FusedScores]:
    return resolve_name(f"nightfuse.fusion.methods.{name}")


def _candidates(doc_ids: pa.Array, queries: np.ndarray) -> Candidates:
    found = representatives(doc_ids, queries)
    heads = np.flatnonzero(found == np.arange(len(found)))
    number = np.empty(len(found), np.intp)
    number[heads] = np.arange(len(heads))
    return Candidates(number.take(found), heads, queries.take(heads))


def _details(
    model_hits: list[ModelHits], rows: list[np.ndarray], contributions: list[np.ndarray], count: int
) -> pa.Array:
    # One more row than is needed takes the hits that missed the cut, whose row is -1.
    shape = (count + 1, len(model_hits))
    rank, score, contribution = np.zeros(shape, np.int32), np.full(shape, np.nan), np.zeros(shape)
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
