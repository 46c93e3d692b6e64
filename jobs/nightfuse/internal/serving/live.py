"""Fuse one query's lists, given as Python values, while a service waits for the answer.

`nightfuse.fuse`, `Reader.fuse` and the HTTP server call this. A *list* is one model's hits. It follows the rules for a
dump (a model's nightly files of hits) and is scored by the nightly job's code, so both give exactly the same scores.

Most lists have nothing for those rules to change or refuse, and `plain_lists` hands them straight to the kernel. Any
other list, such as one with padding, is validated and compacted in memory as a tiny dump with a single query.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral, Real
from types import NoneType
from typing import Any, cast
from uuid import UUID

import numpy as np
import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal.config.ranking import Fusion, ReadOptions, ScoreDirection, Weighting
from nightfuse.internal.dumps.compaction.merge import ListMerger
from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
from nightfuse.internal.dumps.schema.raw_rows import FileLayout, RawRows
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine.in_memory_fusion import merge_and_check
from nightfuse.internal.fusion import kernel
from nightfuse.internal.fusion.method_types import ModelHits
from nightfuse.internal.lists import packed
from nightfuse.internal.serving import frames
from nightfuse.internal.serving.hit import Hit, hits_from_columns
from nightfuse.internal.serving.plain_lists import LiveList, read_if_plain

Ranking = Iterable[str | int | Hit | tuple[str | int, float] | Mapping[str, Any]] | Mapping[Any, float]
"""One model's hits for one query: ids, hits or (id, score) pairs, best first, or else a dict from id to score."""

# The caller promises that a list is best first, whatever its scores are. Its ids come straight from the caller's code,
# so one that looks like a float was not mangled by an export.
_READ_OPTIONS = {"order": "rank", "float_ids": "keep"}
# A list has no columns, so error messages use these words where they would name one.
_COLUMN_NAMES = {"query_id": "query", "doc_id": "the id", "score": "the score"}
# Values of exactly these types are valid ids and scores, which spares a slower look at each value.
_USUAL_ID_TYPES = {str, int, np.str_, np.int64}
_USUAL_SCORE_TYPES = {float, int, NoneType, np.float32, np.float64}


def fuse_rankings(
    rankings: Mapping[str, Ranking],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    scores: Mapping[str, ScoreDirection],
    blocked: kernel.IdFilter | None = None,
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
    hits_by_model = {}
    mergers = {}
    for model, ranking in rankings.items():
        weighting = weightings[model]
        if not weighting.weight:
            continue
        _, doc_ids, hit_scores = _split_ranking(model, ranking, fusion.merge_chunks)
        live_list = LiveList(model, doc_ids, hit_scores, not isinstance(ranking, Mapping), scores.get(model))
        hits = read_if_plain(live_list, weighting, fusion)
        if hits is None:
            mergers[model] = _read_as_dump(live_list)
        elif fusion.merge_chunks:
            chunk_ids = pa.array(hits.doc_ids, pa.string())
            lists = packed.pack_lists(pa.array([""]), hits.lengths, chunk_ids, hits.ranks, hits.scores)
            hits_by_model[model] = _unpack_list(model, lists, hits.scores_are_distances, weighting, fusion)
        else:
            hits_by_model[model] = hits
    for model, merger in mergers.items():
        lists, summary = merge_and_check(model, merger, fusion, frames.remedy_as_argument)
        hits_by_model[model] = _unpack_list(model, lists, summary.scores == "distance", weightings[model], fusion)

    model_hits = [hits_by_model[model] for model in sorted(hits_by_model)]
    if not any(len(hits.ranks) for hits in model_hits):
        return []
    return hits_from_columns(kernel.fuse_query(model_hits, weightings, fusion, blocked))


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
            _, _, scores = _split_ranking(model, ranking, by_chunk=False)
            shows_direction = len(set(scores)) > 1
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
    doc_ids, _, scores = _split_ranking(owner, ranking, by_chunk)
    return list(zip(doc_ids, scores, strict=True))


def _split_ranking(owner: str, ranking: Ranking, by_chunk: bool) -> tuple[Sequence[Any], Sequence[str], Sequence[Any]]:
    """Validate a ranking, and return its ids as they were given, the same ids as text, and its scores."""
    doc_ids, scores = _unzip_ranking(owner, ranking, by_chunk)
    id_types = set(map(type, doc_ids))
    id_texts = doc_ids if id_types == {str} else list(map(str, doc_ids))
    has_usual_types = id_types <= _USUAL_ID_TYPES and _USUAL_SCORE_TYPES.issuperset(map(type, scores))
    if not (has_usual_types and all(map(str.strip, id_texts))):
        _validate_each_hit(owner, doc_ids, scores)
    return doc_ids, id_texts, scores


def _unzip_ranking(owner: str, ranking: Ranking, by_chunk: bool) -> tuple[Sequence[Any], Sequence[Any]]:
    """Return the ids and the scores of a ranking in any of its forms, without checking them."""
    if not isinstance(ranking, list):
        _require_list_or_dict(owner, ranking)
        if isinstance(ranking, Mapping):
            return list(ranking.keys()), list(ranking.values())
        ranking = list(ranking)

    # The items of most lists all have one form, and can be taken apart together.
    item_types = set(map(type, ranking))
    if item_types <= _USUAL_ID_TYPES:
        return ranking, [None] * len(ranking)
    if item_types <= {tuple, list}:
        with suppress(TypeError, ValueError):  # An item is not a pair of an id and a score.
            score_by_id = dict(cast(list, ranking))
            if len(score_by_id) == len(ranking):
                return list(score_by_id), list(score_by_id.values())
    pairs = [_to_id_and_score(item, by_chunk) for item in ranking]
    return [doc_id for doc_id, _ in pairs], [score for _, score in pairs]


def _require_list_or_dict(owner: str, ranking: Any) -> None:
    # These can be iterated, but would be misread. Text is a single id, a set has no order, and a pandas Series may hold
    # its ids in either its values or its index.
    is_series_or_frame = hasattr(ranking, "shape") and not isinstance(ranking, np.ndarray)
    is_misleading = isinstance(ranking, str | bytes | set | frozenset) or is_series_or_frame
    if is_misleading or not isinstance(ranking, Iterable):
        raise DumpError(f"{owner}: a ranking is a list of ids, best first, not a {type(ranking).__name__}.")


def _validate_each_hit(owner: str, doc_ids: Sequence[Any], scores: Sequence[Any]) -> None:
    for doc_id, score in zip(doc_ids, scores, strict=True):
        if isinstance(doc_id, bool) or not isinstance(doc_id, str | Integral | UUID):
            raise DumpError(f"{owner}: {doc_id!r} is not a valid id. Ids are text or integers.")
        if not str(doc_id).strip():
            raise DumpError(f"{owner}: an id is empty.")
        if not isinstance(score, Real | None):
            raise DumpError(f"{owner}: the score of {doc_id!r}, {score!r}, is not a number.")


def _to_id_and_score(item: Any, by_chunk: bool) -> tuple[Any, Any]:
    """Unpack one item of a ranking: a `Hit`, a hit as the HTTP service returns it, a pair, or a bare id."""
    if isinstance(item, Hit):
        return (item.passage_id if by_chunk else item.doc_id), item.score
    if isinstance(item, (dict, Mapping)) and "doc_id" in item:
        chunk_id = item.get("chunk_id") if by_chunk else None
        return chunk_id or item["doc_id"], item.get("score")
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    return item, None


def _read_as_dump(live_list: LiveList) -> ListMerger:
    """Check a list as the rows of a dump are checked, and return it ready to be merged."""
    evidence = DumpEvidence(ReadOptions.parse({"scores": live_list.direction, **_READ_OPTIONS}, live_list.model))
    hit_count = len(live_list.doc_ids)
    rows = RawRows(
        layout=FileLayout("python", dict(_COLUMN_NAMES), by_position=live_list.is_ordered),
        query_ids=pa.array(np.zeros(hit_count, np.int8)),  # All hits belong to one query, whose id does not matter.
        doc_ids=pa.array(live_list.doc_ids, pa.string()),
        ranks=pa.array(np.arange(1, hit_count + 1)) if live_list.is_ordered else None,
        scores=pa.array([None if score is None else float(score) for score in live_list.scores], pa.float64()),
        locate_row=lambda row: f"hit {row + 1}",
    )
    return ListMerger(evidence, list(build_partial_lists([rows], "its ranking", file_number=0, evidence=evidence)))


def _unpack_list(
    model: str, lists: pa.RecordBatch, are_distances: bool, weighting: Weighting, fusion: Fusion
) -> ModelHits:
    """Turn packed lists of at most one query into the kernel's input, with `depth` and `merge_chunks` applied."""
    lists = kernel.prepare_lists_for_fusion(lists, weighting, fusion)
    doc_ids, ranks, scores = packed.unpack_hits(lists)
    chunk_ids = lists["chunk_ids"].flatten() if fusion.merge_chunks else None
    lengths = np.array([len(ranks)])
    return ModelHits(model, weighting, are_distances, lengths, doc_ids.to_pylist(), ranks, scores, chunk_ids)
