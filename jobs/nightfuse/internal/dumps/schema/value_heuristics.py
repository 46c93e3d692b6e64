"""What the values of a few rows say against a guess at the columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import compute_list_indices, compute_positions, factorize_strings, mark_run_starts

SAMPLE_ROWS = 1000
_MOST_LABELS = 16


def cast_to_strings(values: pa.Array) -> pa.Array:
    try:
        return values.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        return pa.repeat("", len(values))


def is_serial(ids: pa.Array, queries: np.ndarray) -> bool:
    """Whether ids number the rows, or each query's hits. `queries` has a code for each row."""
    texts = cast_to_strings(ids)
    if len(texts) < 4 or pc.match_substring_regex(texts, r"^(0|[1-9]\d{0,17})$").false_count:
        return False
    numbers, starts = texts.cast(pa.int64()).to_numpy(), np.flatnonzero(mark_run_starts(queries))
    if len(numbers) >= 8 and (np.diff(numbers) > 0).all():
        return True
    if len(starts) < 2 or len(starts) == len(numbers):
        return False
    in_list = numbers - compute_positions(np.diff(starts, append=len(numbers)))
    is_dense = len(np.unique(numbers)) == len(numbers) == np.ptp(numbers) + 1
    return bool(is_dense or (np.ptp(in_list) == 0 and in_list[0] in (-1, 0)))


def is_likelier_document(rival: pa.Array, ids: pa.Array, queries: np.ndarray) -> bool:
    """Documents come up for several queries but once for each. A database's key never comes up again."""
    theirs, ours = factorize_strings(cast_to_strings(rival)), factorize_strings(cast_to_strings(ids))
    is_once_a_query = len(np.unique(queries.astype(np.int64) << 32 | theirs)) == len(theirs)
    recurs = len(np.unique(theirs)) < len(theirs) == len(np.unique(ours))
    return is_once_a_query and recurs and not is_serial(rival, queries) and len(np.unique(queries)) < len(queries)


def comes_in_blocks(values: pa.Array, queries: np.ndarray) -> bool:
    """Whether a column could say which list a row belongs to, rather than something of the document."""
    labels = factorize_strings(cast_to_strings(values))
    blocks = np.diff(np.flatnonzero(mark_run_starts(queries, labels)), append=len(labels))
    return (
        len(labels) > 0
        and labels.max() < _MOST_LABELS
        and bool(np.mean(blocks[compute_list_indices(blocks)] >= 2) > 0.95)
    )
