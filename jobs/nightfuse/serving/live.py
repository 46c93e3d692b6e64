"""Fuse one query's rankings in memory, by the same steps and to the same numbers as the nightly job."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from nightfuse.config.ranking import Direction, Fusion, Reading, Vote, require_known, votes_of
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.merge import Merge
from nightfuse.dumps.partial_lists import partial_lists_of
from nightfuse.dumps.rows import Layout, Rows
from nightfuse.engine import in_memory
from nightfuse.errors import DumpError
from nightfuse.fusion.blocked import NOTHING, Blocked
from nightfuse.serving import frames
from nightfuse.serving.hit import Hit, hits_of

Ranking = Iterable[str | int | Hit | tuple[str | int, float]] | Mapping[Any, float]
# A list is best first by contract, and its ids are what the caller has typed.
_AS_GIVEN = {"order": "rank", "float_ids": "keep"}


def fuse(
    rankings: Mapping[str, Ranking],
    *,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    scores: Mapping[str, Direction] | None = None,
    **fusion: Any,
) -> Any:
    """Fuse each model's ranking: its ids, hits or (id, score) pairs, best first, or a mapping from id to score.

    That gives a list of hits. With a pandas or Polars frame of many queries for each model, it gives such a frame.

    `scores` says which models' scores are distances. `fusion` takes the config's `fusion` settings, such as `k`,
    `top_k` and `score_details`.
    """
    votes, settings = votes_of(rankings, weights, depth), Fusion.checked(fusion, "fuse")
    require_known(scores or {}, rankings, "scores")
    if any(hasattr(ranking, "columns") for ranking in rankings.values()):
        return frames.fuse(rankings, votes, settings, scores or {})
    return fuse_with(rankings, votes, settings, scores or {})


def directions(rankings: Mapping[str, Ranking], nightly: Mapping[str, Any]) -> dict[str, Direction]:
    """A list's own order shows which way its scores run. Where it cannot, they run as in the model's dump."""
    found = {}
    for model, ranking in rankings.items():
        shown = isinstance(ranking, Sequence) and len({score for _, score in pairs_of(model, ranking)}) > 1
        if nightly.get(model) and not shown:
            found[model] = nightly[model]
    return found


def fuse_with(
    rankings: Mapping[str, Ranking],
    votes: Mapping[str, Vote],
    fusion: Fusion,
    scores: Mapping[str, Direction],
    blocked: Blocked = NOTHING,
) -> list[Hit]:
    merges = {}
    for model in (model for model in rankings if votes[model].weight):
        evidence = Evidence(Reading.checked({"scores": scores.get(model), **_AS_GIVEN}, model))
        merges[model] = Merge(
            evidence,
            list(partial_lists_of([_rows(model, rankings[model], fusion.merge_chunks)], "its ranking", 0, evidence)),
        )
    return [
        hit
        for rows in in_memory.fuse(merges, votes, fusion, frames.as_argument, blocked=blocked)
        for hit in hits_of(rows)
    ]


def pairs_of(model: str, ranking: Ranking, by_chunk: bool = False) -> list[Any]:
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


def _rows(model: str, ranking: Ranking, by_chunk: bool) -> Rows:
    pairs, by_position = pairs_of(model, ranking, by_chunk), not isinstance(ranking, Mapping)
    columns = {"query_id": "query", "doc_id": "the id", "score": "the score"}
    return Rows(
        Layout("python", columns, by_position),
        pa.array(np.zeros(len(pairs), np.int8)),
        pa.array([str(doc_id) for doc_id, _ in pairs], pa.string()),
        pa.array(np.arange(1, len(pairs) + 1)) if by_position else None,
        pa.array([None if score is None else float(score) for _, score in pairs], pa.float64()),
        lambda row: f"hit {row + 1}",
    )
