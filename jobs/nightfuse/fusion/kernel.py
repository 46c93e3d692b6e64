"""Fuse packed lists, a cache-sized batch of queries at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nightfuse.arrays import batches, owners, positions, sorted_codes
from nightfuse.fusion.lists import lengths_of
from nightfuse.fusion.matching import representatives
from nightfuse.fusion.order import best_first
from nightfuse.fusion.rrf import Terms
from nightfuse.settings import Fusion, Vote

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


@dataclass(frozen=True)
class _Ballot:
    """One model's hits, within its depth, for the queries of a batch."""

    model: str
    weight: float
    lengths: np.ndarray
    doc_ids: pa.Array
    ranks: np.ndarray
    scores: np.ndarray | None


def fuse(lists: Mapping[str, pa.RecordBatch], votes: Mapping[str, Vote], fusion: Fusion) -> Iterator[Fused]:
    """Fuse each model's packed lists, which are sorted by query id. The rows come sorted by query id and rank."""
    models = sorted(model for model in lists if votes[model].weight > 0)
    if not models:
        return
    query_ids, places = sorted_codes(pa.concat_arrays([lists[model]["query_id"] for model in models]))
    place_of = np.split(places, np.cumsum([len(lists[model]) for model in models])[:-1])
    lengths = np.zeros((len(models), len(query_ids)), np.int64)
    for row, model in enumerate(models):
        lengths[row, place_of[row]] = lengths_of(lists[model])
    terms = Terms([votes[model].weight for model in models], fusion.k)
    for start, stop in batches(lengths.sum(axis=0)):
        ballots = []
        for row, model in enumerate(models):
            first, last = np.searchsorted(place_of[row], (start, stop))
            ballots.append(_ballot(model, lists[model][first:last], lengths[row, start:stop], votes[model], fusion))
        if any(len(ballot.ranks) for ballot in ballots):
            yield _fuse_batch(query_ids[start:stop], ballots, terms, fusion)


def _ballot(model: str, lists: pa.RecordBatch, lengths: np.ndarray, vote: Vote, fusion: Fusion) -> _Ballot:
    doc_ids, ranks = lists["doc_ids"].flatten(), lists["ranks"].flatten().to_numpy()
    scores = lists["scores"].flatten().to_numpy() if fusion.score_details else None
    if vote.depth and ranks.max(initial=0) > vote.depth:
        within = np.flatnonzero(ranks <= vote.depth)
        lengths = np.bincount(owners(lengths)[within], minlength=len(lengths))
        doc_ids, ranks, scores = doc_ids.take(within), ranks[within], None if scores is None else scores[within]
    return _Ballot(model, vote.weight, lengths, doc_ids, ranks, scores)


def _fuse_batch(query_ids: pa.Array, ballots: list[_Ballot], terms: Terms, fusion: Fusion) -> Fused:
    doc_ids = pa.concat_arrays([ballot.doc_ids for ballot in ballots])
    candidate_of, hit_of, query_of = _candidates(doc_ids, np.stack([ballot.lengths for ballot in ballots]))
    parts = [terms.of(ballot.weight, ballot.ranks) for ballot in ballots]
    coarse, fine = (np.bincount(candidate_of, np.concatenate(part)) for part in zip(*parts, strict=True))
    scores = terms.value(coarse, fine)
    chosen, counts = best_first(query_of, scores, doc_ids, hit_of, fusion.top_k)

    columns = [query_ids.take(owners(counts)), doc_ids.take(hit_of[chosen]), positions(counts), scores[chosen]]
    candidates = np.split(candidate_of, np.cumsum([len(ballot.ranks) for ballot in ballots])[:-1])
    if fusion.score_details:
        row_of = np.full(len(scores), -1)
        row_of[chosen] = np.arange(len(chosen))
        contributions = [terms.value(*part) for part in parts]
        columns.append(_details(ballots, [row_of[own] for own in candidates], contributions, len(chosen)))
    shared = np.bincount(candidate_of) > 1
    return Fused(
        pa.record_batch(columns, schema=schema(fusion)),
        int(np.count_nonzero(counts)),
        {ballot.model: int(np.count_nonzero(shared[own])) for ballot, own in zip(ballots, candidates, strict=True)},
    )


def _candidates(doc_ids: pa.Array, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group hits, which come model after model, by query and document.

    Returns each hit's candidate, and for each candidate one of its hits and its query.
    """
    queries = np.repeat(np.tile(np.arange(lengths.shape[1], dtype=np.int32), len(lengths)), lengths.ravel())
    found = representatives(doc_ids, queries)
    heads = np.flatnonzero(found == np.arange(len(found)))
    number = np.empty(len(found), np.intp)
    number[heads] = np.arange(len(heads))
    return number.take(found), heads, queries[heads]


def _details(ballots: list[_Ballot], rows: list[np.ndarray], contributions: list[np.ndarray], count: int) -> pa.Array:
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
        pa.array(np.array([ballot.weight for ballot in ballots])[model]),
        pa.array(contribution[:count].ravel()),
    ]
    offsets = np.arange(count + 1, dtype=np.int32) * len(ballots)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, fields=list(DETAIL)))
