"""`fuse`, which fuses lists or DataFrames in memory. It needs no config, no store and no Spark."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal, Never, TypeVar, Unpack, overload

from nightfuse.internal.config.keywords import FusionKeywords, FusionMethodName
from nightfuse.internal.config.ranking import (
    Fusion,
    Normalization,
    ScoreDirection,
    build_weightings,
    require_known_models,
)
from nightfuse.internal.serving import frames, live
from nightfuse.internal.serving.frames import Frame
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.live import Ranking

__all__ = ["fuse"]

_FrameT = TypeVar("_FrameT", bound=Frame)


# A frame can be iterated like a list, so its overload has to come first.
@overload
def fuse(
    rankings: Mapping[str, _FrameT],
    *,
    scores: Mapping[str, ScoreDirection] | None = None,
    **settings: Unpack[FusionKeywords],
) -> _FrameT: ...


@overload
def fuse(
    rankings: Mapping[str, Ranking],
    *,
    scores: Mapping[str, ScoreDirection] | None = None,
    **settings: Unpack[FusionKeywords],
) -> list[Hit]: ...


def fuse(
    rankings: Mapping[str, Any],
    *,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    scores: Mapping[str, ScoreDirection] | None = None,
    method: FusionMethodName = "rrf",
    k: float = 60.0,
    phi: float = 0.9,
    normalize: Normalization | None = None,
    negatives: Literal["shift", "keep"] = "shift",
    top_k: int = 100,
    score_details: bool = False,
    document: str | None = None,
    max_chunks: int | None = None,
    merge_chunks: bool = False,
    **unknown_settings: Never,
) -> Any:
    """Fuse several models' results into one ranking, with exactly the scores that a nightly run would give.

    Args:
        rankings: Each model's results, by the model's name. For one query, give each model's ids, hits or (id, score)
            pairs, best first, or a dict from id to score. For many queries, give each model's pandas or Polars
            DataFrame, which is read by the rules for dumps.
        weights: Weights by model name. A model that is not named has the weight 1, and 0 leaves a model out.
        depth: Fuse only the hits down to this rank. Give one number for all models, or numbers by model name.
        scores: By model name, `"distance"` if its lowest score is best, or `"similarity"` if its highest is.
        method: The fusion method. `rrf`, `isr`, `rbc` and `borda` use ranks. `sum`, `sum_rrf`, `avg`, `max` and `mnz`
            use scores.
        k: The constant of `rrf`, in which a hit scores weight / (k + rank).
        phi: The constant of `rbc`, in which each rank is worth phi times as much as the rank above it.
        normalize: How a method that uses scores puts each list on a common scale. The default is `minmax`.
        negatives: What such a method does with negative scores. `shift` raises a list until its lowest score is 0.
        top_k: How many hits to return for each query.
        score_details: Give each hit `details`, with every model's rank, score, weight and contribution.
        document: A regular expression whose match in a chunk's id is the id of its document, such as `^[^#]+`.
        max_chunks: Keep at most this many chunks of one document. It needs `document`.
        merge_chunks: Fuse whole documents, each at the place of its best chunk. It needs `document`.
        **unknown_settings: Any other keyword is refused, with an error that suggests the closest setting.

    Returns:
        For one query, the fused hits, best first. For frames, a frame of the same kind as the first one, with the
        columns `query_id`, `doc_id`, `rank` and `score`.

    Raises:
        DumpError: A model's results are invalid or ambiguous, or have no scores although the method needs them.
        NightfuseError: A setting is unknown or invalid.

    Example:
        >>> hits = nightfuse.fuse({"bm25": ["a", "b"], "e5": [("b", 0.9), ("c", 0.7)]}, weights={"e5": 2})
        >>> [(hit.doc_id, round(hit.score, 4)) for hit in hits]
        [('b', 0.0489), ('c', 0.0323), ('a', 0.0164)]

        >>> import pandas as pd
        >>> bm25 = pd.DataFrame({"query_id": ["q1", "q1"], "doc_id": ["a", "b"], "rank": [1, 2]})
        >>> e5 = pd.DataFrame({"query_id": ["q1", "q1"], "doc_id": ["b", "c"], "rank": [1, 2]})
        >>> nightfuse.fuse({"bm25": bm25, "e5": e5}, top_k=2)["doc_id"].tolist()
        ['b', 'a']
    """
    weightings = build_weightings(rankings, weights, depth)
    settings = {
        "method": method,
        "k": k,
        "phi": phi,
        "normalize": normalize,
        "negatives": negatives,
        "top_k": top_k,
        "score_details": score_details,
        "document": document,
        "max_chunks": max_chunks,
        "merge_chunks": merge_chunks,
        **unknown_settings,
    }
    try:
        fusion = _parse_fusion(**settings)
    except TypeError:  # A value such as a list cannot be a key of the cache, and gets its proper error here.
        fusion = Fusion.parse(settings, "fuse")
    scores = scores or {}
    require_known_models(scores, rankings, "scores")
    if any(frames.is_frame(ranking) for ranking in rankings.values()):
        return frames.fuse_frames(rankings, weightings, fusion, scores)
    return live.fuse_rankings(rankings, weightings, fusion, scores)


@lru_cache(maxsize=64, typed=True)
def _parse_fusion(**settings: Any) -> Fusion:
    """Validate the settings once, since a service passes the same ones with every query."""
    return Fusion.parse(settings, "fuse")
