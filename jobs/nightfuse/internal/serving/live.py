"""Fuse one query's rankings in memory, by the same steps and to the same numbers as the nightly job."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import (
    Fusion,
    ReadOptions,
    ScoreDirection,
    Weighting,
    build_weightings,
    require_known_models,
)
from nightfuse.internal.dumps.compaction.merge import ListMerger
from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
from nightfuse.internal.dumps.schema.raw_rows import FileLayout, RawRows
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import in_memory_fusion
from nightfuse.internal.fusion.kernel import IdFilter
from nightfuse.internal.serving import frames
from nightfuse.internal.serving.hit import Hit, hits_from_rows

Ranking = Iterable[str | int | Hit | tuple[str | int, float]] | Mapping[Any, float]
# A list is best first by contract, and its ids are what the caller has typed.
_AS_GIVEN = {"order": "rank", "float_ids": "keep"}


def fuse(
    rankings: Mapping[str, Ranking],
    *,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    scores: Mapping[str, ScoreDirection] | None = None,
    **fusion: Any,
) -> Any:
    """Fuse each model's ranking: its ids, hits or (id, score) pairs, best first, or a mapping from id to score.

    That gives a list of hits. With a pandas or Polars frame of many queries for each model, it gives such a frame.

    `scores` says which models' scores are distances. `fusion` takes the config's `fusion` settings, such as `k`,
    `top_k` and `score_details`.
    """
    weightings, settings = build_weightings(rankings, weights, depth), Fusion.parse(fusion, "fuse")
    require_known_models(scores or {}, rankings, "scores")
    if any(hasattr(ranking, "columns") for ranking in rankings.values()):
        return frames.fuse_frames(rankings, weightings, settings, scores or {})
    return fuse_rankings(rankings, weightings, settings, scores or {})


def choose_score_directions(rankings: Mapping[str, Ranking], nightly: Mapping[str, Any]) -> dict[str, ScoreDirection]:
    """A list's own order shows which way its scores run. Where it cannot, they run as in the model's dump."""
    found = {}
    for model, ranking in rankings.items():
        shown = isinstance(ranking, Sequence) and len({score for _, score in to_id_score_pairs(model, ranking)}) > 1
        if nightly.get(model) and not shown:
            found[model] = nightly[model]
    return found


def fuse_rankings(
    rankings: Mapping[str, Ranking],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    scores: Mapping[str, ScoreDirection],
    blocked: IdFilter | None = None,
) -> list[Hit]:
    merges = {}
    for model in (model for model in rankings if weightings[model].weight):
        evidence = DumpEvidence(ReadOptions.parse({"scores": scores.get(model), **_AS_GIVEN}, model))
        merges[model] = ListMerger(
            evidence,
            list(build_partial_lists([_rows(model, rankings[model], fusion.merge_chunks)], "its ranking", 0, evidence)),
        )
    return [
        hit
        for rows in in_memory_fusion.merge_and_fuse(
            merges, weightings, fusion, frames.remedy_as_argument, exclude=blocked
        )
        for hit in hits_from_rows(rows)
    ]


def to_id_score_pairs(model: str, ranking: Ranking, by_chunk: bool = False) -> list[Any]:
    if (
        isinstance(ranking, str | bytes | set | frozenset)
        or not isinstance(ranking, Iterable)
        or (hasattr(ranking, "shape") and not isinstance(ranking, np.ndarray))
    ):
        raise DumpError(f"{model}: a ranking is a list of ids, best first, not a {type(ranking).__name__}.")
    items: Iterable[Any] = ranking.items() if isinstance(ranking, Mapping) else ranking
    pairs = [_pair(item, by_chunk) for item in items]
    for doc_id, score in pairs:
        if isinstance(doc_id, bool) or not isinstance(doc_id, str | Integral | UUID):
            raise DumpError(f"{model}: {doc_id!r} is no id. Ids are text or integers.")
        if not str(doc_id).strip():
            raise DumpError(f"{model}: an id is empty.")
        if not isinstance(score, Real | None):
            raise DumpError(f"{model}: the score of {doc_id!r}, {score!r}, is not a number.")
    return pairs


def _pair(item: Any, by_chunk: bool) -> Any:
    """A hit may be ours, or a dict as the HTTP service gives it."""
    if isinstance(item, Mapping) and "doc_id" in item:
        item = Hit(item["doc_id"], 0, item.get("score"), chunk_id=item.get("chunk_id"))  # type: ignore[arg-type]
    if isinstance(item, Hit):
        return item.passage_id if by_chunk else item.doc_id, item.score
    return item if isinstance(item, tuple | list) and len(item) == 2 else (item, None)


def _rows(model: str, ranking: Ranking, by_chunk: bool) -> RawRows:
    pairs, by_position = to_id_score_pairs(model, ranking, by_chunk), not isinstance(ranking, Mapping)
    columns = {"query_id": "query", "doc_id": "the id", "score": "the score"}
    return RawRows(
        FileLayout("python", columns, by_position),
        pa.array(np.zeros(len(pairs), np.int8)),
        pa.array([str(doc_id) for doc_id, _ in pairs], pa.string()),
        pa.array(np.arange(1, len(pairs) + 1)) if by_position else None,
        pa.array([None if score is None else float(score) for _, score in pairs], pa.float64()),
        lambda row: f"hit {row + 1}",
    )
