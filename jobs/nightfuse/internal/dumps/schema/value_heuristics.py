"""Test a guess about a column against the values in a file's first rows.

`row_extraction` and `validation.row_checks` use these tests because a column's name alone can mislead. A column called
`id` may hold doc ids, or merely number the rows, and a column with an unknown name may separate the hits of two models.
The tests here take parallel arrays with one value for each hit. Their `query_codes` argument holds an integer for each
hit, which is equal for the hits of one query.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import compute_list_indices, compute_positions, factorize_strings, mark_run_starts

# The tests look at no more than this many hits.
SAMPLE_ROWS = 1000

# A counter has no leading zeros. Up to 18 digits always fit in an int64.
_COUNTER_PATTERN = r"^(0|[1-9]\d{0,17})$"
# Real doc ids could look like a counter by chance in fewer than 4 rows, or keep rising by chance in fewer than 8.
_MIN_ROWS_FOR_COUNTER = 4
_MIN_ROWS_FOR_RISING_COUNTER = 8

# A column that labels lists has few distinct values, and nearly every hit shares its value with a neighbour.
_MAX_DISTINCT_LABELS = 16
_MIN_SHARE_IN_RUNS = 0.95


def cast_to_strings(values: pa.Array) -> pa.Array:
    """Return any array as strings. Nulls become empty strings, and so do all values if Arrow cannot cast the array."""
    try:
        return values.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        return pa.repeat("", len(values))


def is_row_counter(ids: pa.Array, query_codes: np.ndarray) -> bool:
    """Tell whether a column numbers the rows, or each query's hits, and so does not identify documents.

    Example:
        >>> query_codes = np.array([0, 0, 1, 1])
        >>> is_row_counter(pa.array([0, 1, 0, 1]), query_codes), is_row_counter(pa.array([70, 12, 12, 5]), query_codes)
        (True, False)
    """
    texts = cast_to_strings(ids)
    if len(texts) < _MIN_ROWS_FOR_COUNTER or pc.match_substring_regex(texts, _COUNTER_PATTERN).false_count:
        return False
    numbers = texts.cast(pa.int64()).to_numpy()
    if len(numbers) >= _MIN_ROWS_FOR_RISING_COUNTER and (np.diff(numbers) > 0).all():
        return True

    # The remaining patterns mean something only if there are several lists, and some list has several hits.
    list_starts = np.flatnonzero(mark_run_starts(query_codes))
    if len(list_starts) < 2 or len(list_starts) == len(numbers):
        return False
    fills_a_range = len(np.unique(numbers)) == len(numbers) == np.ptp(numbers) + 1
    # Positions start at 1, so a counter that restarts at 0 or 1 in each list differs from them by -1 or 0.
    differences = numbers - compute_positions(np.diff(list_starts, append=len(numbers)))
    restarts_in_each_list = np.ptp(differences) == 0 and differences[0] in (-1, 0)
    return bool(fills_a_range or restarts_in_each_list)


def is_likelier_doc_id(alternative: pa.Array, ids: pa.Array, query_codes: np.ndarray) -> bool:
    """Tell whether another column behaves more like doc ids than the column `ids` does.

    A document is returned for several queries, but only once for each. A database's row key never repeats at all.
    """
    alternative_codes = factorize_strings(cast_to_strings(alternative))
    id_codes = factorize_strings(cast_to_strings(ids))
    hit_count = len(alternative_codes)
    query_and_alternative = (query_codes.astype(np.int64) << 32) | alternative_codes

    is_unique_within_queries = len(np.unique(query_and_alternative)) == hit_count
    alternative_repeats = len(np.unique(alternative_codes)) < hit_count
    ids_never_repeat = len(np.unique(id_codes)) == hit_count
    some_query_has_several_hits = len(np.unique(query_codes)) < hit_count
    return (
        is_unique_within_queries
        and alternative_repeats
        and ids_never_repeat
        and some_query_has_several_hits
        and not is_row_counter(alternative, query_codes)
    )


def could_label_lists(values: pa.Array, query_codes: np.ndarray) -> bool:
    """Tell whether a column could say which list a hit belongs to, as `dense, dense, sparse, sparse` does.

    Such a column stays the same over runs of hits, whereas a property of the documents changes from hit to hit.
    """
    value_codes = factorize_strings(cast_to_strings(values))
    if not len(value_codes) or value_codes.max() >= _MAX_DISTINCT_LABELS:
        return False
    run_starts = np.flatnonzero(mark_run_starts(query_codes, value_codes))
    run_lengths = np.diff(run_starts, append=len(value_codes))
    run_length_by_hit = run_lengths[compute_list_indices(run_lengths)]
    return bool(np.mean(run_length_by_hit >= 2) > _MIN_SHARE_IN_RUNS)
