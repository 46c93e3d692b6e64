"""Recognise a live list that would pass the checks for dumps, and prepare it for the kernel directly.

Checking a list as a dump has a fixed cost of about a millisecond, which is far more than fusing it takes. A *plain*
list does not need that check: it has no padding, no id to trim, and nothing to refuse. The only repair made here is to
drop the repeats of a document. Whenever this module is in doubt, it leaves the list to the rules in `dumps.validation`.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import hypot
from typing import Any, NamedTuple

import numpy as np

from nightfuse.internal.config.ranking import Fusion, ScoreDirection, Weighting
from nightfuse.internal.dumps import limits
from nightfuse.internal.dumps.schema.conversion import DATABASE_NULL
from nightfuse.internal.dumps.validation.row_checks import DEFAULT_PADDING_IDS, LARGEST_ORDINARY_SCORE
from nightfuse.internal.dumps.validation.score_direction import count_score_steps
from nightfuse.internal.fusion.method_types import ModelHits

_SPECIAL_IDS = (DATABASE_NULL, *DEFAULT_PADDING_IDS)
_MAX_BYTES_PER_CHARACTER = 4


class LiveList(NamedTuple):
    """One model's hits for one query, in the caller's order.

    Attributes:
        model: The model's name.
        doc_ids: The id of each hit.
        scores: The score of each hit, as a number or None.
        is_ordered: Whether the best hit comes first. Otherwise the scores give the order, as in a dict.
        direction: Whether the scores are similarities or distances, if that is known.
    """

    model: str
    doc_ids: Sequence[str]
    scores: Sequence[Any]
    is_ordered: bool
    direction: ScoreDirection | None


def read_if_plain(live_list: LiveList, weighting: Weighting, fusion: Fusion) -> ModelHits | None:
    """Return a list's hits, best first and cut at the model's `depth`, or None if the list is not plain.

    Example:
        >>> hits = read_if_plain(LiveList("e5", ["a", "b"], [0.7, 0.2], True, None), Weighting(), Fusion())
        >>> hits.ranks.tolist()
        [1, 2]
        >>> read_if_plain(LiveList("e5", ["a", " b"], [0.7, 0.2], True, None), Weighting(), Fusion()) is None
        True
    """
    direction = live_list.direction
    uses_scores = fusion.method_info.needs_scores or not live_list.is_ordered
    distinct_ids = set(live_list.doc_ids)
    if direction not in (None, "similarity", "distance") or not _are_plain_ids(live_list.doc_ids, distinct_ids):
        return None
    scores = _read_plain_scores(live_list.scores, are_required=uses_scores)
    if scores is None:
        return None
    doc_ids = live_list.doc_ids
    lengths, ranks = _number_hits(len(doc_ids))

    if len(distinct_ids) < len(doc_ids):
        # Repeats complicate the direction of the scores, and the merge of a dump turns a repeated -0.0 into 0.0.
        is_direction_open = uses_scores and direction is None
        if is_direction_open or not live_list.is_ordered or np.signbit(scores[scores == 0]).any():
            return None
        kept = _find_first_occurrences(doc_ids)
        doc_ids = [doc_ids[index] for index in kept]
        lengths, ranks, scores = np.array([len(kept)]), ranks.take(kept), scores.take(kept)

    if uses_scores and direction is None:
        steps, _ = count_score_steps(lengths, ranks, scores)
        if live_list.is_ordered:
            direction = steps.majority_direction
        elif steps.clear_direction == "distance":
            return None  # A dict whose scores rise may be refused as ambiguous.
    are_distances = direction == "distance"
    if not live_list.is_ordered:
        doc_ids, scores = _sort_by_score(doc_ids, scores, are_distances)

    if weighting.depth:
        count = int(ranks.searchsorted(weighting.depth, "right"))
        lengths, doc_ids, ranks, scores = np.array([count]), doc_ids[:count], ranks[:count], scores[:count]
    return ModelHits(live_list.model, weighting, are_distances, lengths, doc_ids, ranks, scores)


@lru_cache(maxsize=16)
def _number_hits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `lengths` and the `ranks` of one list. Lists of one length share them, so they are read-only."""
    lengths = np.array([count])
    ranks = np.arange(1, count + 1, dtype=np.int32)
    lengths.flags.writeable = ranks.flags.writeable = False
    return lengths, ranks


def _find_first_occurrences(doc_ids: Sequence[str]) -> list[int]:
    # The ids are entered from last to first, so each one ends up with its lowest index.
    index_by_id = dict(zip(reversed(doc_ids), reversed(range(len(doc_ids))), strict=True))
    return sorted(index_by_id.values())


def _sort_by_score(doc_ids: Sequence[str], scores: np.ndarray, are_distances: bool) -> tuple[Sequence[str], np.ndarray]:
    """Put the best hit first. Ties go to the smaller id, and Python orders text as its UTF-8 bytes are ordered."""
    distances = scores if are_distances else -scores
    if (distances[:-1] < distances[1:]).all():
        return doc_ids, scores
    order = [index for _, _, index in sorted(zip(distances.tolist(), doc_ids, range(len(doc_ids)), strict=True))]
    return [doc_ids[index] for index in order], scores[order]


def _are_plain_ids(doc_ids: Sequence[str], distinct_ids: set[str]) -> bool:
    if not distinct_ids.isdisjoint(_SPECIAL_IDS):
        return False
    # Every id stands between two bars here. Apart from the space, no character that is trimmed or refused is printable.
    text = f"|{'|'.join(doc_ids)}|"
    has_outer_space = " " in text and ("| " in text or " |" in text)
    may_be_list_as_text = text.startswith("|[")
    if has_outer_space or may_be_list_as_text or not text.isprintable():
        return False
    most_bytes = _MAX_BYTES_PER_CHARACTER * len(text)
    if most_bytes > limits.MAX_LIST_BYTES or len(doc_ids) > limits.MAX_HITS_PER_LIST:
        return False
    return most_bytes <= limits.MAX_ID_BYTES or _MAX_BYTES_PER_CHARACTER * max(map(len, doc_ids)) <= limits.MAX_ID_BYTES


def _read_plain_scores(scores: Sequence[Any], are_required: bool) -> np.ndarray | None:
    """Return the scores if all are ordinary numbers, or NaNs if all are missing and may be. Otherwise return None."""
    try:
        # The norm is at least as large as each score, and is not finite if any score is not.
        is_ordinary = hypot(*scores) <= LARGEST_ORDINARY_SCORE
    except TypeError:  # A score is None.
        has_no_scores = scores.count(None) == len(scores)
        return np.full(len(scores), np.nan) if has_no_scores and not are_required else None
    return np.fromiter(scores, np.float64, len(scores)) if is_ordinary else None
