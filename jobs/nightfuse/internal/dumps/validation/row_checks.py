"""Check a batch of rows, drop those that are not hits, and pack the rest into partial lists.

`compaction.partial_lists` calls this for each batch of a model's dump. A *partial list* is a run of neighbouring rows
with the same query. It is often the query's whole list, but the query may have more hits in another batch or file.
Packing (see `lists.packed`) stores the query id once for each run and not once for each hit.

Two kinds of rows are dropped. *Padding* is what an index such as FAISS returns when it finds fewer hits than it was
asked for, and it is always harmless. A *bad row* has a value that is missing or invalid. Bad rows are only counted
here, and `DumpEvidence` decides whether there are too many.

A live query's list skips these checks if `serving.plain_lists` finds it plain, so a new rule may need a line there too.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DumpError, Remedy, join_remedies
from nightfuse.internal.arrays import (
    compute_list_indices,
    factorize_strings,
    get_string_buffers,
    mark_run_starts,
    stable_argsort,
    to_numpy_mask,
)
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.schema import column_roles, conversion, value_heuristics
from nightfuse.internal.dumps.schema.raw_rows import BadRow, RawRows
from nightfuse.internal.dumps.validation import list_labels, stale_ranks
from nightfuse.internal.dumps.validation.evidence import STRAY_HEADER_PROBLEM, DumpEvidence, ValueRange
from nightfuse.internal.dumps.validation.score_direction import count_score_steps
from nightfuse.internal.lists.packed import pack_lists

# This maps the description of a problem to a mask of the rows that have it. A bad row is reported with its first one.
Problems = dict[str, np.ndarray]

# The `filler` setting names the doc id of padding. Its default, -1, also matches -1 cast to uint32 or uint64, and the
# maximum of int32 or int64.
_DEFAULT_FILLER = "-1"
DEFAULT_PADDING_IDS = [_DEFAULT_FILLER, *(str(2**bits - 1) for bits in (31, 32, 63, 64))]

# Padding often has the largest float32 or float64 as its score. Text may round that number, hence the tolerance.
_LARGEST_FLOATS = (3.4028235e38, 1.7976931348623157e308)
_LARGEST_FLOAT_TOLERANCE = 1e-3
LARGEST_ORDINARY_SCORE = 1e38

_MAX_BAD_ROW_CHARACTERS = 1000
# Regrouping the rows of interleaved queries takes a sort, so a task stops doing it once it has seen this many score
# changes.
_ENOUGH_SCORE_STEPS = 10_000


@dataclass(frozen=True)
class _PartialLists:
    """A batch's partial lists, as parsed arrays that are not yet packed.

    Attributes:
        query_ids: The query of each list.
        labels: The label of each list, as `list_labels` encodes it.
        first_rows: The index of each list's first row in the batch.
        lengths: The number of hits in each list.
        doc_ids: The doc ids of all lists, laid end to end.
        ranks: The hits' ranks, which are all 0 if the ranks are not used.
        scores: The hits' scores, with NaN for a score that is missing or not finite.
    """

    query_ids: pa.Array
    labels: pa.Array
    first_rows: np.ndarray
    lengths: np.ndarray
    doc_ids: pa.Array
    ranks: np.ndarray
    scores: np.ndarray

    @cached_property
    def score_range(self) -> ValueRange:
        """The range of the scores, ignoring NaN."""
        lowest = np.fmin.reduce(self.scores, initial=inf)
        highest = np.fmax.reduce(self.scores, initial=-inf)
        return ValueRange(float(lowest), float(highest))


def check_rows(
    rows: RawRows, file: str, evidence: DumpEvidence, file_starts: np.ndarray | None = None
) -> pa.RecordBatch:
    """Return a batch's valid hits as partial lists, and add what the batch shows to `evidence`.

    Args:
        rows: The batch, as a format's reader produced it.
        file: The location of the batch's file, for messages.
        evidence: The counts that are collected over the whole dump. It also supplies the dump's settings.
        file_starts: If the batch joins several files, the index of each file's first row. No list spans two files.

    Returns:
        Packed lists with a further column, `label`. The hits are still in the order of the file. A query without hits
        has an empty list. With `file_starts`, a last column `file` has the index of each list's file among them.

    Raises:
        DumpError: A whole column is unusable, for example because its ids are floats.

    Example:
        >>> from nightfuse.internal.dumps.schema.raw_rows import FileLayout
        >>> layout = FileLayout("csv", {"query_id": "qid", "doc_id": "pid", "rank": "rank"})
        >>> rows = RawRows(layout, pa.array(["q1"] * 3), pa.array([7, 2, -1]), pa.array([1, 2, 3]), None, str)
        >>> evidence = DumpEvidence(ReadOptions())
        >>> check_rows(rows, "a.csv", evidence)["doc_ids"].to_pylist(), evidence.filler_count
        ([['7', '2']], 1)
    """
    read_options = evidence.read_options
    uses_ranks = rows.ranks is not None and read_options.order != "score"
    lists, problems, query_problems = _parse_rows(rows, read_options, uses_ranks, file_starts)
    if uses_ranks:
        evidence.has_rank_zero |= bool((lists.ranks == 0).any())

    # Padding often has no valid score, but that does not make it a bad row.
    is_padding = _mark_padding(lists.doc_ids, read_options.filler)
    is_bad = _mark_any_problem(problems, len(rows.doc_ids)) & ~is_padding
    is_kept = ~(is_bad | is_padding)
    is_scoreless = is_kept & np.isnan(lists.scores)
    evidence.rows_read += len(rows.doc_ids) + len(rows.malformed_rows)
    evidence.unselected_count += rows.unselected_count
    evidence.filler_count += int(np.count_nonzero(is_padding))
    _record_bad_rows(rows, file, evidence, problems, is_bad)
    if not is_kept.all():
        lists = _drop_rows(lists, is_kept, is_bad, query_problems)

    if len(lists.doc_ids):
        evidence.add_layout(rows.layout, file)
        if uses_ranks:
            rank_range = ValueRange(float(lists.ranks.min()), float(lists.ranks.max()))
            evidence.rank_range = evidence.rank_range.union(rank_range)
            _record_scoreless_rows(rows, file, evidence, is_scoreless)
        if rows.scores is not None:
            evidence.score_range = evidence.score_range.union(lists.score_range)
            _record_score_steps(lists, evidence, is_one_file=file_starts is None)

    if rows.has_null_list:
        evidence.file_with_null_list = evidence.file_with_null_list or file
    lists = _append_empty_lists(lists, rows, read_options)
    packed_lists = pack_lists(lists.query_ids, lists.lengths, lists.doc_ids, lists.ranks, lists.scores)
    packed_lists = packed_lists.append_column("label", lists.labels)
    if file_starts is None:
        return packed_lists
    return packed_lists.append_column("file", pa.array(np.searchsorted(file_starts, lists.first_rows, "right") - 1))


# Parsing


def _parse_rows(
    rows: RawRows, read_options: ReadOptions, uses_ranks: bool, file_starts: np.ndarray | None
) -> tuple[_PartialLists, Problems, Problems]:
    """Return all rows as partial lists, the problems of each row, and the problems of each list's query id."""
    columns = rows.layout.columns
    starts = _find_list_starts(rows, file_starts)
    lengths = np.diff(starts, append=len(rows.doc_ids))
    labels = list_labels.encode_labels(rows.extra_columns, starts)

    float_ids = read_options.float_ids
    query_ids, query_problems = conversion.parse_ids(rows.query_ids.take(starts), columns["query_id"], float_ids)
    doc_ids, problems = conversion.parse_ids(rows.doc_ids, columns["doc_id"], float_ids)
    if "doc_id" not in read_options.columns:
        conversion.refuse_lists_as_text(doc_ids, columns["doc_id"])
    _refuse_row_counter(rows, doc_ids, query_ids, lengths)
    problems |= {problem: np.repeat(mask, lengths) for problem, mask in query_problems.items()}

    scores = _parse_scores(rows)
    if uses_ranks:
        ranks, rank_problems = _parse_ranks(rows, read_options)
        problems |= rank_problems
    elif rows.scores is None:
        raise DumpError("there are no scores, so the setting `order` cannot be `score`.")
    else:
        ranks = np.zeros(len(doc_ids), np.int32)

    lists = _PartialLists(query_ids, labels, starts, lengths, doc_ids, ranks, scores)
    if rows.scores is not None and (read_options.require_scores or not uses_ranks):
        problems[_describe_missing_score(rows)] = np.isnan(scores)
    if max(-lists.score_range.lowest, lists.score_range.highest) > LARGEST_ORDINARY_SCORE:
        problems[f"{columns['score']} is at the limit of a float, so the hit is padding"] = _mark_largest_floats(scores)
    return lists, problems, query_problems


def _find_list_starts(rows: RawRows, file_starts: np.ndarray | None) -> np.ndarray:
    """Return the index of each row at which the query, the file or the label changes."""
    row_count = len(rows.doc_ids)
    is_start = _mark_query_changes(rows.query_ids)
    if file_starts is not None:
        is_start[file_starts[file_starts < row_count]] = True
    if rows.extra_columns and row_count:
        is_start[list_labels.find_label_changes(rows.extra_columns)] = True
    return np.flatnonzero(is_start)


def _mark_query_changes(query_ids: pa.Array) -> np.ndarray:
    """Mark the rows whose unparsed query id may differ from the previous row's.

    For an unusual type, every row is marked. That is slower but still correct, because the merge joins partial lists.
    """
    keys = query_ids.indices if pa.types.is_dictionary(query_ids.type) else query_ids
    if pa.types.is_integer(keys.type) and not keys.null_count:
        return mark_run_starts(keys.to_numpy())
    is_change = np.ones(len(keys), bool)
    if len(keys) > 1 and (pa.types.is_integer(keys.type) or keys.type in (pa.string(), pa.large_string())):
        is_change[1:] = ~to_numpy_mask(pc.equal(keys[1:], keys[:-1]))
    return is_change


def _refuse_row_counter(rows: RawRows, doc_ids: pa.Array, query_ids: pa.Array, lengths: np.ndarray) -> None:
    """Refuse a doc id column that was chosen only because it is called `id`, if it turns out to count the rows."""
    alternatives = rows.layout.doc_id_alternatives
    if alternatives is None:
        return
    query_codes = np.repeat(factorize_strings(query_ids), lengths)[: value_heuristics.SAMPLE_ROWS]
    if not value_heuristics.is_row_counter(doc_ids[: len(query_codes)], query_codes):
        return
    column = rows.layout.columns["doc_id"]
    choices = [*(alternatives or ["NAME"]), column]
    raise DumpError(
        f"the column {column!r} counts the rows, so it is probably not the doc id. Name the doc id column with ",
        *join_remedies(Remedy("columns.doc_id", name) for name in choices),
        ".",
    )


def _parse_scores(rows: RawRows) -> np.ndarray:
    """Return the scores as doubles, with NaN for each that is missing or not finite."""
    if rows.scores is None:
        return np.full(len(rows.doc_ids), np.nan)
    scores = conversion.parse_numbers(rows.scores, rows.layout.columns["score"]).astype(np.float64, copy=False)
    is_finite = np.isfinite(scores)
    return scores if is_finite.all() else np.where(is_finite, scores, np.nan)


def _parse_ranks(rows: RawRows, read_options: ReadOptions) -> tuple[np.ndarray, Problems]:
    """Return the ranks as int32, with -1 for each that is not valid, and the problems that were found."""
    column = rows.layout.columns.get("rank", "the position")
    numbers = conversion.parse_numbers(rows.ranks, column)
    is_valid = (numbers >= 0) & (numbers <= MAX_RANK)
    if numbers.dtype.kind == "f":
        is_valid &= numbers == np.floor(numbers)

    problems = {}
    if is_valid.all():
        ranks = numbers.astype(np.int32, copy=False)
    else:
        ranks = np.where(is_valid, numbers.astype(np.float64), -1).astype(np.int32)
        problem = f"{column} is missing or not a whole number from 0 to {MAX_RANK:,}"
        if rows.scores is not None:
            problem += "; `order: score` ignores ranks"
        problems[problem] = ~is_valid
    if read_options.first_rank == 1 and not rows.layout.by_position:
        problems["the rank is 0, although `first_rank` is 1"] = ranks == 0
    return ranks, problems


def _describe_missing_score(rows: RawRows) -> str:
    return f"{rows.layout.columns.get('score', 'the score')} is missing, infinite or not a number"


def _mark_largest_floats(scores: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(scores)
    return np.any([np.abs(magnitudes / limit - 1) < _LARGEST_FLOAT_TOLERANCE for limit in _LARGEST_FLOATS], axis=0)


# Dropping rows


def _mark_padding(doc_ids: pa.Array, filler: str | None) -> np.ndarray:
    """Mark the hits whose doc id is the one that the `filler` setting names."""
    id_bytes, offsets = get_string_buffers(doc_ids)
    if not filler or not len(id_bytes):
        return np.zeros(len(doc_ids), bool)
    if filler != _DEFAULT_FILLER:
        return to_numpy_mask(pc.equal(doc_ids, filler))
    # The default padding ids start with a minus or a digit. If every id starts with a letter, no lookup is needed.
    if id_bytes.take(offsets[:-1], mode="clip").min() > ord("9"):
        return np.zeros(len(doc_ids), bool)
    return to_numpy_mask(pc.is_in(doc_ids, pa.array(DEFAULT_PADDING_IDS)))


def _mark_any_problem(problems: Problems, length: int) -> np.ndarray:
    has_problem = np.zeros(length, bool)
    for mask in problems.values():
        has_problem |= mask
    return has_problem


def _drop_rows(
    lists: _PartialLists, is_kept: np.ndarray, is_bad: np.ndarray, query_problems: Problems
) -> _PartialLists:
    """Remove padding and bad rows, and the lists that have only bad rows or an invalid query id.

    A list that has only padding stays as an empty list, because its query was searched and has no hits.
    """
    list_count = len(lists.lengths)
    list_of_row = compute_list_indices(lists.lengths)
    is_list_kept = np.bincount(list_of_row[~is_bad], minlength=list_count) > 0
    is_list_kept &= ~_mark_any_problem(query_problems, list_count)
    return _PartialLists(
        query_ids=lists.query_ids.filter(is_list_kept),
        labels=lists.labels.filter(is_list_kept),
        first_rows=lists.first_rows[is_list_kept],
        lengths=np.bincount(list_of_row[is_kept], minlength=list_count)[is_list_kept],
        doc_ids=lists.doc_ids.filter(is_kept),
        ranks=lists.ranks[is_kept],
        scores=lists.scores[is_kept],
    )


def _append_empty_lists(lists: _PartialLists, rows: RawRows, read_options: ReadOptions) -> _PartialLists:
    """Add an empty list for each valid query id that the file has without any hits."""
    if rows.queries_without_hits is None or not len(rows.queries_without_hits):
        return lists
    column = rows.layout.columns["query_id"]
    query_ids, problems = conversion.parse_ids(rows.queries_without_hits, column, read_options.float_ids)
    query_ids = query_ids.filter(~_mark_any_problem(problems, len(query_ids)))
    return replace(
        lists,
        query_ids=pa.concat_arrays([lists.query_ids, query_ids]),
        labels=pa.concat_arrays([lists.labels, pa.nulls(len(query_ids), pa.string())]),
        first_rows=np.append(lists.first_rows, np.full(len(query_ids), len(rows.doc_ids))),
        lengths=np.append(lists.lengths, np.zeros(len(query_ids), int)),
    )


# Recording evidence


def _record_bad_rows(rows: RawRows, file: str, evidence: DumpEvidence, problems: Problems, is_bad: np.ndarray) -> None:
    """Count the malformed and the bad rows, and record as many of each as the evidence has room for."""
    bad_indices = np.flatnonzero(is_bad)
    evidence.bad_row_count += len(bad_indices) + len(rows.malformed_rows)
    room = evidence.room_for_bad_rows
    for malformed in rows.malformed_rows[:room]:
        evidence.bad_rows.append(replace(malformed, file=file, text=malformed.text[:_MAX_BAD_ROW_CHARACTERS]))
    for row in bad_indices[:room].tolist():
        if column_roles.is_header_row(_format_cells(rows, row), evidence.read_options):
            problem = STRAY_HEADER_PROBLEM
        else:
            problem = next(description for description, mask in problems.items() if mask[row])
        evidence.bad_rows.append(_build_bad_row(rows, row, problem, file))


def _record_scoreless_rows(rows: RawRows, file: str, evidence: DumpEvidence, is_scoreless: np.ndarray) -> None:
    evidence.scoreless_count += int(np.count_nonzero(is_scoreless))
    room = evidence.room_for_scoreless_rows
    if room:
        for row in np.flatnonzero(is_scoreless)[:room].tolist():
            evidence.scoreless_rows.append(_build_bad_row(rows, row, _describe_missing_score(rows), file))


def _build_bad_row(rows: RawRows, row: int, problem: str, file: str) -> BadRow:
    text = ", ".join(_format_cells(rows, row))
    return BadRow(rows.locate_row(row), problem, text[:_MAX_BAD_ROW_CHARACTERS], file)


def _format_cells(rows: RawRows, row: int) -> list[str]:
    cells = [values[row].as_py() for values in rows.hit_arrays.values()]
    return ["" if cell is None else str(cell) for cell in cells]


def _record_score_steps(lists: _PartialLists, evidence: DumpEvidence, is_one_file: bool) -> None:
    """Count how often the score falls and rises between neighbouring hits of one query."""
    lengths = lists.lengths
    ranks = lists.ranks
    scores = lists.scores
    needs_more_steps = evidence.steps_in_file.total < _ENOUGH_SCORE_STEPS
    if is_one_file and needs_more_steps and (len(lengths) > 1 or np.isnan(scores).any()):
        # A file may interleave its queries, or have gaps in its scores. Regrouping makes each query's scores adjacent.
        query_of_hit = np.repeat(factorize_strings(lists.query_ids), lengths)
        order = stable_argsort(query_of_hit)
        order = order[~np.isnan(scores[order])]
        lengths = np.bincount(query_of_hit[order])
        ranks = ranks[order]
        scores = scores[order]

    steps_in_file, steps_by_rank = count_score_steps(lengths, ranks, scores)
    evidence.steps_in_file += steps_in_file
    evidence.steps_by_rank += steps_by_rank
    # Judging each list takes a sort, which a batch whose scores all run one way does not need.
    if steps_by_rank.falls and steps_by_rank.rises and evidence.read_options.order is None:
        evidence.list_trends += stale_ranks.count_list_trends(lengths, ranks, scores)
    else:
        evidence.list_trends += steps_by_rank
    evidence.has_three_hits |= bool(lengths.max(initial=0) >= 3)
