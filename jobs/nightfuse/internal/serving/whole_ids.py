"""Read a live hit's id "70.0" as "70" if the model's dump was read in that way, with `float_ids: whole`.

Otherwise the hit would match neither the other models' hits, nor its stored text, nor a block.
"""

import re
from collections.abc import Mapping
from typing import Any

from nightfuse.internal.dumps.schema.conversion import WHOLE_FLOAT_ID
from nightfuse.internal.serving import live

_WHOLE_FLOAT = re.compile(WHOLE_FLOAT_ID)


def make_id_whole(doc_id: Any) -> str:
    """Return an id without a decimal point and the zeros after it.

    Example:
        >>> make_id_whole("70.0"), make_id_whole("v1.0")
        ('70', 'v1.0')
    """
    match = _WHOLE_FLOAT.fullmatch(str(doc_id).strip())
    return match[1] if match else str(doc_id)


def make_ranking_whole(model: str, ranking: live.Ranking, by_chunk: bool) -> live.Ranking:
    """Return a ranking with `make_id_whole` applied to each id."""
    pairs = [(make_id_whole(doc_id), score) for doc_id, score in live.to_id_score_pairs(model, ranking, by_chunk)]
    return dict(pairs) if isinstance(ranking, Mapping) else pairs
