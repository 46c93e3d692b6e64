"""Fuse one query's lists, given as Python values, while a service waits for the answer.

`nightfuse.fuse`, `Reader.fuse` and the HTTP server call this. A *list* is one model's hits, and is treated as a tiny
dump (a model's nightly files of hits) with a single query. It goes through the same validation, compaction and fusion
code as the nightly job, all in memory, so both give exactly the same scores.
"""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import Fusion, ReadOptions, ScoreDirection, Weighting
from nightfuse.internal.dumps.compaction.merge import ListMerger
from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
from nightfuse.internal.dumps.schema.raw_rows import FileLayout, RawRows
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import in_memory_fusion
from nightfuse.internal.fusion.kernel import IdFilter
from nightfuse.internal.serving import frames
from nightfuse.internal.serving.hit import Hit, hits_from_rows

Ranking = Iterable[str | int | Hit | tuple[str | int, float] | Mapping[str, Any]] | Mapping[Any, float]
"""One model's hits for one query: ids, hits or (id, score) pairs, best first, or else a dict from id to score."""

# The caller promises that a list is best first, whatever its scores are. Its ids come straight from the caller's code,
# so one that looks like a float was not mangled by an export.
_READ_OPTIONS = {"order": "rank", "float_ids": "keep"}
# A list has no columns, so error messages use these words where they would name one.
_COLUMN_NAMES = {"query_id": "query", "doc_id": "the id", "score": "the score"}


def fuse_rankings(
    rankings: Mapping[str, Ranking],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    scores: Mapping[str, ScoreDirection],
    blocked: IdFilter | None = None,
) -> list[Hit]:
    """Fuse the models' lists for one query.

    Args:
        rankings: Each model's list, by the model's name.
        weightings: How much each model counts. The list of a model with the weight 0 is not read.
        fusion: The fusion settings.
        scores: Whether a model's scores are similarities or distances, for the models where that is known.
        blocked: The documents to leave out.

    Returns:
        The fused hits, best first.

    Raises:
        DumpError: A list is invalid or ambiguous, or has no scores although the method needs them.
    """
    mergers = {}
    for model, ranking in rankings.items():
        if not weightings[model].weight:
            continue
        evidence = DumpEvidence(ReadOptions.parse({"scores": scores.get(model), **_READ_OPTIONS}, model))
        rows = _to_raw_rows(model, ranking, fusion.merge_chunks)
        mergers[model] = ListMerger(
            evidence, list(build_partial_lists([rows], "its ranking", file_number=0, evidence=evidence))
        )
    batches = in_memory_fusion.merge_and_fuse(mergers, weightings, fusion, frames.remedy_as_argument, exclude=blocked)
    return [hit for batch in batches for hit in hits_from_rows(batch)]


def choose_score_directions(
    rankings: Mapping[str, Ranking], nightly_directions: Mapping[str, Any]
) -> dict[str, ScoreDirection]:
    """Decide for which live lists the direction of the scores is taken from the model's nightly dump.

    A list that is best first and has different scores shows by itself whether high or low scores are better. Any other
    ranking, such as a dict or a single hit, is assumed to have the same direction as the dump.

    Args:
        rankings: Each model's live list.
        nightly_directions: The direction of each model's dump, or None if the dump had no scores.

    Returns:
        The `scores` argument for `fuse_rankings`.
    """
    directions = {}
    for model, ranking in rankings.items():
        shows_direction = False
        if isinstance(ranking, Sequence):
            distinct_scores = {score for _, score in to_id_score_pairs(model, ranking)}
            shows_direction = len(distinct_scores) > 1
        if nightly_directions.get(model) and not shows_direction:
            directions[model] = nightly_directions[model]
    return directions


def to_id_score_pairs(owner: str, ranking: Ranking, by_chunk: bool = False) -> list[tuple[Any, Any]]:
    """Validate a ranking in any of its forms, and return its hits as pairs of an id and a score.

    Args:
        owner: What error messages start with, such as the model's name.
        ranking: The caller's ranking.
        by_chunk: For a `Hit` that has a chunk's id, use that in place of its document's id.

    Returns:
        The pairs in the given order. The score of a hit that has none is None.

    Raises:
        DumpError: The ranking, an id or a score has the wrong type, or an id is empty.

    Example:
        >>> to_id_score_pairs("e5", ["a", ("b", 0.7), {"doc_id": "c", "score": 0.5}])
        [('a', None), ('b', 0.7), ('c', 0.5)]
    """
    # These can be iterated, but would be misread. Text is a single id, a set has no order, and a pandas Series may hold
    # its ids in either its values or its index.
    is_series_or_frame = hasattr(ranking, "shape") and not isinstance(ranking, np.ndarray)
    is_misleading = isinstance(ranking, str | bytes | set | frozenset) or is_series_or_frame
    if is_misleading or not isinstance(ranking, Iterable):
        raise DumpError(f"{owner}: a ranking is a list of ids, best first, not a {type(ranking).__name__}.")

    items: Iterable[Any] = ranking.items() if isinstance(ranking, Mapping) else ranking
    pairs = [_to_id_and_score(item, by_chunk) for item in items]
    for doc_id, score in pairs:
        if isinstance(doc_id, bool) or not isinstance(doc_id, str | Integral | UUID):
            raise DumpError(f"{owner}: {doc_id!r} is not a valid id. Ids are text or integers.")
        if not str(doc_id).strip():
            raise DumpError(f"{owner}: an id is empty.")
        if not isinstance(score, Real | None):
            raise DumpError(f"{owner}: the score of {doc_id!r}, {score!r}, is not a number.")
    return pairs


def _to_id_and_score(item: Any, by_chunk: bool) -> tuple[Any, Any]:
    """Unpack one item of a ranking: a `Hit`, a hit as the HTTP service returns it, a pair, or a bare id."""
    if isinstance(item, Hit):
        return (item.passage_id if by_chunk else item.doc_id), item.score
    if isinstance(item, Mapping) and "doc_id" in item:
        chunk_id = item.get("chunk_id") if by_chunk else None
        return chunk_id or item["doc_id"], item.get("score")
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    return item, None


def _to_raw_rows(model: str, ranking: Ranking, by_chunk: bool) -> RawRows:
    """Return a ranking in the form in which the readers of dumps deliver a file's rows."""
    pairs = to_id_score_pairs(model, ranking, by_chunk)
    # A dict is ordered by its scores, and any other ranking by its positions.
    by_position = not isinstance(ranking, Mapping)
    return RawRows(
        layout=FileLayout("python", dict(_COLUMN_NAMES), by_position=by_position),
        query_ids=pa.array(np.zeros(len(pairs), np.int8)),  # All hits belong to one query, whose id does not matter.
        doc_ids=pa.array([str(doc_id) for doc_id, _ in pairs], pa.string()),
        ranks=pa.array(np.arange(1, len(pairs) + 1)) if by_position else None,
        scores=pa.array([None if score is None else float(score) for _, score in pairs], pa.float64()),
        locate_row=lambda row: f"hit {row + 1}",
    )
