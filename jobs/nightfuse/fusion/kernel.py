"""Fuse packed lists, a cache-sized batch of queries at a time."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nightfuse.arrays import batches, owners, positions, sorted_codes
from nightfuse.config.ranking import Fusion, Vote
from nightfuse.fusion.hits import Ballot, Candidates
from nightfuse.fusion.matching import representatives
from nightfuse.fusion.methods import by_score, rrf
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


def schema(fusion: Fusion) -> pa.Schema:
    columns = {"query_id": pa.string(), "doc_id": pa.string(), "rank": pa.int32(), "score": pa.float64()}
    return pa.schema(columns | ({"details": pa.list_(DETAIL)} if fusion.score_details else {}))


@dataclass(frozen=True)
class Fused:
    rows: pa.RecordBatch
    queries: int
    shared_hits: dict[str, int]
    """For each model, its hits that another model also returned for the same query."""


def fuse(
    lists: Mapping[str, pa.RecordBatch], votes: Mapping[str, Vote], fusion: Fusion, distances: Collection[str] = ()
) -> Iterator[Fused]:
    """Fuse each model's packed lists, which are sorted by query id. The rows come sorted by query id and rank.

    `distances` names the models whose lowest score is best.
    """
    models = sorted(model for model in lists if votes[model].weight > 0)
    if not models:
        return
    query_ids, places = sorted_codes(pa.concat_arrays([lists[model]["query_id"] for model in models]))
    place_of = np.split(places, np.cumsum([len(lists[model]) for model in models])[:-1])
    lengths = np.zeros((len(models), len(query_ids)), np.int64)
    for row, model in enumerate(models):
        lengths[row, place_of[row]] = lengths_of(lists[model])
    # Of all the votes, so that a bucket in which some model has no list is fused like any other.
    weights = sorted(vote.weight for vote in votes.values() if vote.weight)
    for start, stop in batches(lengths.sum(axis=0)):
        ballots = []
        for row, model in enumerate(models):
            first, last = np.searchsorted(place_of[row], (start, stop))
            own = lists[model][first:last]
            ballots.append(_ballot(model, votes[model], model in distances, own, lengths[row, start:stop]))
        if any(len(ballot.ranks) for ballot in ballots):
            yield _fuse_batch(query_ids[start:stop], ballots, fusion, weights)


def _ballot(model: str, vote: Vote, distances: bool, lists: pa.RecordBatch, lengths: np.ndarray) -> Ballot:
    doc_ids = lists["doc_ids"].flatten()
    ranks, scores = lists["ranks"].flatten().to_numpy(), lists["scores"].flatten().to_numpy()
    if vote.depth and ranks.max(initial=0) > vote.depth:
        within = np.flatnonzero(ranks <= vote.depth)
        lengths = np.bincount(owners(lengths)[within], minlength=len(lengths))
        doc_ids, ranks, scores = doc_ids.take(within), ranks[within], scores[within]
    return Ballot(model, vote, distances, lengths, doc_ids, ranks, scores)


def _fuse_batch(query_ids: pa.Array, ballots: list[Ballot], fusion: Fusion, weights: list[float]) -> Fused:
    doc_ids = pa.concat_arrays([ballot.doc_ids for ballot in ballots])
    candidates = _candidates(doc_ids, np.concatenate([owners(ballot.lengths) for ballot in ballots]))
    if fusion.method == "rrf":
        count = rrf.count(ballots, candidates, fusion.k, weights)
    else:
        count = by_score.count(ballots, candidates, fusion, len(weights))
    chosen, kept = best_first(candidates.query, count.scores, doc_ids, candidates.hit, fusion.top_k)

    columns = [
        query_ids.take(owners(kept)),
        doc_ids.take(candidates.hit[chosen]),
        positions(kept),
        count.scores[chosen],
    ]
    ends = np.cumsum([len(ballot.ranks) for ballot in ballots])[:-1]
    if fusion.score_details:
        row_of = np.full(len(count.scores), -1)
        row_of[chosen] = np.arange(len(chosen))
        rows, contributions = np.split(row_of[candidates.of_hit], ends), np.split(count.contributions(), ends)
        columns.append(_details(ballots, rows, contributions, len(chosen)))
    shared = np.split((np.bincount(candidates.of_hit) > 1).take(candidates.of_hit), ends)
    return Fused(
        pa.record_batch(columns, schema=schema(fusion)),
        int(np.count_nonzero(kept)),
        {ballot.model: int(np.count_nonzero(own)) for ballot, own in zip(ballots, shared, strict=True)},
    )


def _candidates(doc_ids: pa.Array, queries: np.ndarray) -> Candidates:
    found = representatives(doc_ids, queries)
    heads = np.flatnonzero(found == np.arange(len(found)))
    number = np.empty(len(found), np.intp)
    number[heads] = np.arange(len(heads))
    return Candidates(number.take(found), heads, queries.take(heads))


def _details(ballots: list[Ballot], rows: list[np.ndarray], contributions: list[np.ndarray], count: int) -> pa.Array:
    # One more row than is needed takes the hits that missed the cut, whose row is -1.
    shape = (count + 1, len(ballots))
    rank, score, contribution = np.zeros(shape, np.int32), np.full(shape, np.nan), np.zeros(shape)
    for column, ballot in enumerate(ballots):
        rank[rows[column], column] = ballot.ranks
        score[rows[column], column] = ballot.scores
        contribution[rows[column], column] = contributions[column]
    ranks, scores = rank[:count].ravel(), score[:count].ravel()
    model = np.tile(np.arange(len(ballots)), count)
    fields = [
        pa.array([ballot.model for ballot in ballots]).take(model),
        pa.array(ranks, mask=ranks == 0),
        pa.array(scores, mask=np.isnan(scores)),
        pa.array(np.array([ballot.vote.weight for ballot in ballots])[model]),
        pa.array(contribution[:count].ravel()),
    ]
    offsets = np.arange(count + 1, dtype=np.int32) * len(ballots)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, fields=list(DETAIL)))
