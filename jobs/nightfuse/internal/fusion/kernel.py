"""Fuse the models' ranked lists into one ranking for each query.

The nightly run and the analysis commands fuse through `fuse`. It takes Arrow batches with one row of hits for each
query, in either of the layouts `lists.packed` and `lists.flat`. `fuse_query` runs the same steps for one live query.

`fuse` lines the lists up by query, and works through the queries in batches that are small enough for the processor's
cache. For each batch, it groups the hits into candidates (the distinct documents of each query), has the fusion method
score them, and keeps the best. Every step works on arrays that hold the lists of the whole batch, laid end to end.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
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
from nightfuse.internal.compiled.strings import take_strings
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.fusion import chunks
from nightfuse.internal.fusion.candidates import Candidates, find_candidates
from nightfuse.internal.fusion.method_types import FusedScores, ModelHits, ScoreFunction
from nightfuse.internal.fusion.top_hits import select_top_hits
from nightfuse.internal.lists import flat, packed

# The column `details` has one such entry for each model. `rank` and `score` are null if the model has none for the hit.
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


class ColumnSettings(Protocol):
    """The fusion settings that decide which columns a ranking has.

    This is narrower than `Fusion` because a stored release may use a method that this version does not know.
    """

    @property
    def score_details(self) -> bool:
        """Whether the column `details` shows what each model added to a score."""

    @property
    def merge_chunks(self) -> bool:
        """Whether the column `chunk_id` names each document's best chunk."""


@dataclass
class FusionCounts:
    """Statistics that `fuse` adds to while it runs.

    Attributes:
        input_queries: The number of queries for which any model has a list, even an empty one.
        queries_with_hits: The number of queries whose ranking is not empty.
        shared_hits: For each model, the number of its hits that another model also returned for the same query.
        longest_lists: For each model, the number of hits in its longest list.
    """

    input_queries: int = 0
    queries_with_hits: int = 0
    shared_hits: Counter[str] = field(default_factory=Counter)
    longest_lists: Counter[str] = field(default_factory=Counter)


def build_ranking_schema(fusion: ColumnSettings) -> pa.Schema:
    """Return the schema of the rows that `fuse` yields with these settings."""
    columns = {"query_id": pa.string(), "doc_id": pa.string(), "rank": pa.int32(), "score": pa.float64()}
    if fusion.score_details:
        columns["details"] = pa.list_(SCORE_DETAIL_TYPE)
    if fusion.merge_chunks:
        columns["chunk_id"] = pa.string()
    return pa.schema(columns)


def fuse(
    lists: Mapping[str, pa.RecordBatch],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    distances: Collection[str] = (),
    counts: FusionCounts | None = None,
    exclude: IdFilter | None = None,
) -> Iterator[pa.RecordBatch]:
    """Fuse the models' lists into rankings.

    Args:
        lists: Each model's packed or flat lists, sorted by query id.
        weightings: The weighting of every model, including any that has no lists. A model of weight 0 is ignored.
        fusion: The method and its settings.
        distances: The names of the models for which a lower score is better.
        counts: Statistics to add to. They are complete once all batches have been consumed.
        exclude: Matches documents to leave out. They are removed after scoring, so they change no other score.

    Yields:
        Batches with a row for each fused hit, sorted by query id and rank. `build_ranking_schema` gives the columns.

    Raises:
        DumpError: A model's scores are too large to add up.

    Example:
        >>> def make_list(*doc_ids):
        ...     row = {"query_id": "q1", "doc_ids": doc_ids, "ranks": [1, 2], "scores": [0.9, 0.8]}
        ...     return pa.RecordBatch.from_pylist([row], packed.SCHEMA)
        >>> lists = {"bm25": make_list("a", "b"), "e5": make_list("b", "c")}
        >>> (batch,) = fuse(lists, {"bm25": Weighting(), "e5": Weighting()}, Fusion(k=0))
        >>> batch.select(["doc_id", "score"]).to_pydict()
        {'doc_id': ['b', 'a', 'c'], 'score': [1.5, 1.0, 0.5]}
    """
    models = sorted(model for model in lists if weightings[model].weight > 0)
    if not models:
        return
    query_ids, query_indices = _index_queries(lists, models)
    if counts:
        counts.input_queries += len(query_ids)
    weights = _sort_weights(weightings)

    hits_per_query = np.zeros(len(query_ids), np.int64)
    for model in models:
        hits_per_list = flat.count_hits_per_list(lists[model])
        hits_per_query[query_indices[model]] += hits_per_list
        if counts:
            counts.longest_lists[model] = max(counts.longest_lists[model], int(hits_per_list.max(initial=0)))
    id_bytes = sum(flat.count_id_bytes(lists[model]) for model in models)

    for start, stop in split_into_batches(hits_per_query, choose_hits_per_batch(id_bytes, hits_per_query)):
        model_hits = []
        for model in models:
            first_row, stop_row = np.searchsorted(query_indices[model], (start, stop))
            batch_lists = flat.to_packed(lists[model][first_row:stop_row])
            batch_lists = prepare_lists_for_fusion(batch_lists, weightings[model], fusion)
            lengths = np.zeros(stop - start, np.int64)
            lengths[query_indices[model][first_row:stop_row] - start] = packed.count_hits_per_list(batch_lists)
            doc_ids, ranks, scores = packed.unpack_hits(batch_lists)
            chunk_ids = batch_lists["chunk_ids"].flatten() if fusion.merge_chunks else None
            model_hits.append(
                ModelHits(model, weightings[model], model in distances, lengths, doc_ids, ranks, scores, chunk_ids)
            )
        if any(len(hits.ranks) for hits in model_hits):
            yield _fuse_batch(query_ids[start:stop], model_hits, fusion, weights, counts, exclude)


def fuse_query(
    model_hits: list[ModelHits], weightings: Mapping[str, Weighting], fusion: Fusion, exclude: IdFilter | None
) -> dict[str, list]:
    """Fuse one query as `fuse` would, without the fixed cost of lining up queries and building an Arrow batch.

    Args:
        model_hits: Each model's list, in the order of the models' names. At least one list must have a hit.
        weightings: The weighting of every model, including any that has no list.
        fusion: The method and its settings.
        exclude: Matches documents to leave out.

    Returns:
        The columns of `build_ranking_schema` other than `query_id`, as Python lists.
    """
    id_texts: list[str] = []
    for hits in model_hits:
        id_texts += hits.doc_ids
    doc_ids = pa.array(id_texts, pa.string())
    candidates = find_candidates(doc_ids, np.array([len(doc_ids)]))
    score_candidates = _import_score_function(fusion.method_info.function_path)
    fused = score_candidates(model_hits, candidates, fusion, _sort_weights(weightings))
    chunk_ids = _choose_best_chunks(model_hits, candidates, fused) if fusion.merge_chunks else None
    ranked = _rank_candidates(candidates, fused.scores, doc_ids, chunk_ids, fusion, exclude).candidate_indices

    columns = {
        "doc_id": [id_texts[hit] for hit in candidates.first_hit_by_candidate.take(ranked).tolist()],
        "rank": list(range(1, len(ranked) + 1)),
        "score": fused.scores.take(ranked).tolist(),
    }
    if fusion.score_details:
        columns["details"] = _build_score_details(model_hits, candidates, fused, ranked).to_pylist()
    if chunk_ids is not None:
        columns["chunk_id"] = chunk_ids.take(ranked).to_pylist()
    return columns


def _sort_weights(weightings: Mapping[str, Weighting]) -> list[float]:
    # Models without lists count too, so that `avg` treats an absent model like one that has no hits.
    # Sorting makes the floating-point sum of the weights independent of the order of the models.
    return sorted(weighting.weight for weighting in weightings.values() if weighting.weight)


def prepare_lists_for_fusion(lists: pa.RecordBatch, weighting: Weighting, fusion: Fusion) -> pa.RecordBatch:
    """Cut a model's packed lists at its `depth`, and then collapse chunks to documents if `merge_chunks` is set."""
    if weighting.depth:
        lists = _cut_at_depth(lists, weighting.depth)
    if fusion.merge_chunks:
        lists = chunks.collapse_to_documents(lists, str(fusion.document))
    return lists


def _cut_at_depth(lists: pa.RecordBatch, depth: int) -> pa.RecordBatch:
    """Drop the hits whose rank is greater than `depth`."""
    ranks = lists["ranks"].flatten().to_numpy()
    if ranks.max(initial=0) <= depth:
        return lists
    kept_hits = np.flatnonzero(ranks <= depth)
    lengths = np.bincount(compute_list_indices(packed.count_hits_per_list(lists))[kept_hits], minlength=len(lists))
    doc_ids = lists["doc_ids"].flatten().take(kept_hits)
    scores = lists["scores"].flatten().to_numpy()[kept_hits]
    return packed.pack_lists(lists["query_id"], lengths, doc_ids, ranks[kept_hits], scores)


def _index_queries(lists: Mapping[str, pa.RecordBatch], models: list[str]) -> tuple[pa.Array, dict[str, np.ndarray]]:
    """Return the sorted ids of all queries, and for each model the index among them of each of its lists' queries."""
    query_ids, indices = factorize_strings_sorted(pa.concat_arrays([lists[model]["query_id"] for model in models]))
    model_ends = np.cumsum([len(lists[model]) for model in models])
    return query_ids, dict(zip(models, np.split(indices, model_ends[:-1]), strict=True))


@dataclass(frozen=True)
class _Rankings:
    """The rankings of a batch of queries, laid end to end.

    Attributes:
        candidate_indices: The candidates that are in the rankings, query after query and best first.
        lengths: The length of each query's ranking.
    """

    candidate_indices: np.ndarray
    lengths: np.ndarray

    def filter(self, keep: np.ndarray) -> "_Rankings":
        """Return the rankings with only those entries for which `keep` is True."""
        lengths = np.bincount(compute_list_indices(self.lengths)[keep], minlength=len(self.lengths))
        return _Rankings(self.candidate_indices[keep], lengths)


def _fuse_batch(
    query_ids: pa.Array,
    model_hits: list[ModelHits],
    fusion: Fusion,
    weights: list[float],
    counts: FusionCounts | None,
    exclude: IdFilter | None,
) -> pa.RecordBatch:
    """Return the ranked rows of one batch of queries, and add the batch to `counts`."""
    doc_ids = pa.concat_arrays([hits.doc_ids for hits in model_hits])
    lengths = np.concatenate([hits.lengths for hits in model_hits])
    # Each model has a length for every query, so the lists cycle through the queries once for each model.
    query_by_list = np.arange(len(lengths)) % len(query_ids)
    candidates = find_candidates(doc_ids, lengths, query_by_list)
    score_candidates = _import_score_function(fusion.method_info.function_path)
    fused = score_candidates(model_hits, candidates, fusion, weights)
    chunk_ids = _choose_best_chunks(model_hits, candidates, fused) if fusion.merge_chunks else None
    rankings = _rank_candidates(candidates, fused.scores, doc_ids, chunk_ids, fusion, exclude)

    ranked = rankings.candidate_indices
    columns = [
        take_strings(query_ids, compute_list_indices(rankings.lengths)),
        take_strings(doc_ids, candidates.first_hit_by_candidate.take(ranked)),
        compute_positions(rankings.lengths),
        fused.scores.take(ranked),
    ]
    if fusion.score_details:
        columns.append(_build_score_details(model_hits, candidates, fused, ranked))
    if chunk_ids is not None:
        columns.append(chunk_ids.take(ranked))
    if counts:
        counts.queries_with_hits += int(np.count_nonzero(rankings.lengths))
        is_shared = (candidates.hits_per_candidate > 1).take(candidates.candidate_index_by_hit)
        for hits, flags in zip(model_hits, _split_by_model(is_shared, model_hits), strict=True):
            counts.shared_hits[hits.model] += int(np.count_nonzero(flags))
    return pa.record_batch(columns, schema=build_ranking_schema(fusion))


@cache
def _import_score_function(function_path: str) -> ScoreFunction:
    return resolve_name(f"nightfuse.internal.fusion.methods.{function_path}")


def _choose_best_chunks(model_hits: list[ModelHits], candidates: Candidates, fused: FusedScores) -> pa.Array:
    """Return, for each candidate, the chunk of the model that adds most to its score. Ties go to the smaller id."""
    chunk_ids = pa.concat_arrays([hits.chunk_ids for hits in model_hits])
    # The hits of each candidate are treated as a list of their own, which is ranked by contribution and cut to one.
    grouped_hits = stable_argsort(candidates.candidate_index_by_hit)
    contributions = fused.compute_contributions()[grouped_hits]
    best, _ = select_top_hits(candidates.hits_per_candidate, contributions, chunk_ids, grouped_hits, top_k=1)
    return chunk_ids.take(grouped_hits[best])


def _rank_candidates(
    candidates: Candidates,
    scores: np.ndarray,
    doc_ids: pa.Array,
    chunk_ids: pa.Array | None,
    fusion: Fusion,
    exclude: IdFilter | None,
) -> _Rankings:
    """Sort each query's candidates, drop those that are excluded or exceed `max_chunks`, and cut at `top_k`.

    `doc_ids` has a value for each hit, whereas `scores` and `chunk_ids` have one for each candidate.
    """
    if not exclude and not fusion.max_chunks:
        return _Rankings(
            *select_top_hits(candidates.lengths, scores, doc_ids, candidates.first_hit_by_candidate, fusion.top_k)
        )

    # Lower candidates move up to replace the dropped ones, so all are sorted and the cut comes last.
    rankings = _Rankings(
        *select_top_hits(candidates.lengths, scores, doc_ids, candidates.first_hit_by_candidate, MAX_RANK)
    )
    if exclude:
        is_excluded = exclude.match_ids(doc_ids.take(candidates.first_hit_by_candidate))
        if chunk_ids is not None:
            is_excluded = is_excluded | exclude.match_ids(chunk_ids)
        rankings = rankings.filter(~is_excluded[rankings.candidate_indices])
    if fusion.max_chunks:
        ranked_hits = candidates.first_hit_by_candidate[rankings.candidate_indices]
        document_ids = chunks.extract_document_ids(doc_ids.take(ranked_hits), str(fusion.document))
        chunk_ranks = chunks.rank_chunks_within_documents(document_ids, rankings.lengths)
        rankings = rankings.filter(chunk_ranks <= fusion.max_chunks)
    return rankings.filter(compute_positions(rankings.lengths) <= fusion.top_k)


def _split_by_model(values: np.ndarray, model_hits: list[ModelHits]) -> list[np.ndarray]:
    """Split an array that has a value for each hit into one array for each model."""
    model_ends = np.cumsum([len(hits.ranks) for hits in model_hits])
    return np.split(values, model_ends[:-1])


def _build_score_details(
    model_hits: list[ModelHits], candidates: Candidates, fused: FusedScores, ranked_candidates: np.ndarray
) -> pa.Array:
    """Build the column `details`, which gives every model's rank, score and contribution for each ranked candidate."""
    row_count = len(ranked_candidates)
    # A candidate that missed the cut gets the row -1. That is a spare last row, which saves filtering the hits.
    row_by_candidate = np.full(candidates.count, -1)
    row_by_candidate[ranked_candidates] = np.arange(row_count)
    rows_by_model = _split_by_model(row_by_candidate[candidates.candidate_index_by_hit], model_hits)
    contributions_by_model = _split_by_model(fused.compute_contributions(), model_hits)

    # Each table has a column for each model. Where a model has no hit, the rank stays 0 and the score stays NaN.
    shape = (row_count + 1, len(model_hits))
    rank_table = np.zeros(shape, np.int32)
    score_table = np.full(shape, np.nan)
    contribution_table = np.zeros(shape)
    if fused.contribution_matrix is not None:
        contribution_table[:row_count] = fused.contribution_matrix[ranked_candidates]
    for column, hits in enumerate(model_hits):
        rows = rows_by_model[column]
        rank_table[rows, column] = hits.ranks
        score_table[rows, column] = hits.scores
        contribution_table[rows, column] = contributions_by_model[column]

    ranks = rank_table[:row_count].ravel()
    scores = score_table[:row_count].ravel()
    model_indices = np.tile(np.arange(len(model_hits)), row_count)
    fields = [
        pa.array([hits.model for hits in model_hits]).take(model_indices),
        pa.array(ranks, mask=ranks == 0),
        pa.array(scores, mask=np.isnan(scores)),
        pa.array(np.array([hits.weighting.weight for hits in model_hits])[model_indices]),
        pa.array(contribution_table[:row_count].ravel()),
    ]
    offsets = np.arange(row_count + 1, dtype=np.int32) * len(model_hits)
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, fields=list(SCORE_DETAIL_TYPE)))
