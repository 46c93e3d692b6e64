"""Guess the columns of a CSV or TSV file that has no header, from the values in its first rows.

`reader` calls this to give each column a role: `query_id`, `doc_id`, `rank` or `score`. The usual order is a query id,
a doc id, and then a rank, a score or both, perhaps after a column of row numbers:

    q1  d7  1  22.9
    q1  d2  2  21.4

A wrong guess would give wrong rankings without any error. So if the values contradict this order, the file is refused,
and the message shows how to declare the columns. Columns are indices from 0 in the code, and positions from 1 in the
`columns` setting and in messages.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from nightfuse.errors import DumpError, Remedy, join_remedies
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.csv_files.header import (
    MAX_COLUMNS,
    MAX_LEADING_LINES,
    Header,
    guess_delimiter,
    split_cells,
)
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import column_roles

# The headerless layouts that have a format name of their own, with the position of each role.
NAMED_LAYOUTS = {
    "msmarco": {"query_id": "1", "doc_id": "2", "rank": "3"},
    "colbert": {"query_id": "1", "doc_id": "2", "rank": "3", "score": "4"},
}

# A number, whose decimal mark may be a point or a comma.
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
# A refusal offers these positions if it cannot suggest any. The user has to replace each N.
_PLACEHOLDER_POSITIONS = dict.fromkeys(("query_id", "doc_id", "rank", "score"), "N")
# In fewer rows than this, real doc ids could be consecutive by chance.
_MIN_ROWS_TO_SUSPECT_COUNTER = 16
# A column counts as falling if it falls more than this many times as often as it rises.
_FALLS_PER_RISE = 9
# No row number is longer than this, and Python refuses to convert very long numbers.
_MAX_COUNTER_DIGITS = 18

_Rows = list[list[str]]


def infer_header(source: SourceFile, read_options: ReadOptions) -> Header:
    """Describe the columns of a file in which `find_header` has found no header.

    If the first row has no number in it, it is taken as a header with unfamiliar names. `schema.column_roles` can then
    list them in its message. Otherwise the columns are numbered, and their roles are guessed.

    Args:
        source: The file, which must have at least one line with data.
        read_options: The read options. Columns that they declare take precedence over guesses.

    Raises:
        DumpError: The values do not show which column holds what.
    """
    line_number, first_line = _find_first_row(source.head_lines)
    delimiter = guess_delimiter(first_line)
    cells = split_cells(first_line, delimiter)[:MAX_COLUMNS]
    if _looks_like_names(cells, read_options):
        return Header(cells, delimiter, line_number)

    lines_to_skip = line_number - 1
    # For columns without names, pandas writes the header 0,1,2.
    if len(cells) > 2 and cells == [str(column) for column in range(len(cells))]:
        lines_to_skip += 1

    roles = dict[str, str](read_options.columns.items())
    has_both_ids = "query_id" in roles and "doc_id" in roles
    may_have_undeclared_order = read_options.content_kind == "hits" and len(roles) == 2 and len(cells) > 2
    if not has_both_ids or may_have_undeclared_order:
        rows = [split_cells(line, delimiter) for number, line in source.head_lines if number > lines_to_skip]
        complete_rows = [row for row in rows if len(row) == len(cells)]
        guesses = _guess_positions(complete_rows or [cells], read_options, first_line)
        roles = {role: position for role, position in guesses.items() if position not in roles.values()} | roles

    names = [str(position) for position in range(1, len(cells) + 1)]
    return Header(names, delimiter, lines_to_skip, roles)


def _find_first_row(numbered_lines: list[tuple[int, str]]) -> tuple[int, str]:
    """Skip any title: return the first line with at least three cells, or else the very first line, with its number."""
    for line_number, line in numbered_lines[:MAX_LEADING_LINES]:
        if len(split_cells(line, guess_delimiter(line))) > 2:
            return line_number, line
    return numbered_lines[0]


def _looks_like_names(cells: list[str], read_options: ReadOptions) -> bool:
    if len(cells) < 2 or any(map(_NUMBER.fullmatch, cells)):
        return False
    # Judgements can be pairs without a grade, such as `q1,d7`. Only a digit tells those from names.
    could_be_pair = read_options.content_kind == "judgements" and len(cells) == 2
    return not (could_be_pair and any(re.search(r"\d", cell) for cell in cells))


def _guess_positions(rows: _Rows, read_options: ReadOptions, first_line: str) -> dict[str, str]:
    """Return the position of each role's column, in the form of the `columns` setting."""
    columns = [column for column in range(len(rows[0])) if any(row[column] for row in rows)]
    if _starts_with_row_numbers(rows, len(columns), read_options):
        columns = columns[1:]

    if read_options.content_kind == "judgements" and 2 <= len(columns) <= 4:
        if len(columns) == 4:
            del columns[1]  # This is TREC's layout, `query 0 doc grade`.
        return _assign_positions(["query_id", "doc_id", "score"], columns)
    if read_options.format in NAMED_LAYOUTS:
        return _assign_positions(list(NAMED_LAYOUTS[read_options.format]), columns)
    if read_options.content_kind != "hits" or len(columns) not in (3, 4):
        problem = (
            f"the first line, {first_line[:100]!r}, is neither a header nor a row in a known format. "
            "If this file is not part of the dump, leave it out by using a glob as the path."
        )
        raise _build_positions_error(problem, read_options, _PLACEHOLDER_POSITIONS)
    return _guess_positions_of_hits(rows, columns, read_options)


def _guess_positions_of_hits(rows: _Rows, columns: list[int], read_options: ReadOptions) -> dict[str, str]:
    """Assign three or four columns to the query id, the doc id, and a rank, a score or both."""
    declared = [read_options.columns.get("query_id", ""), read_options.columns.get("doc_id", "")]
    id_columns = [int(position) - 1 for position in declared if position.isdecimal()]
    are_ids_declared = len(id_columns) == 2 and set(id_columns) <= set(columns)
    if are_ids_declared:
        columns = id_columns + [column for column in columns if column not in id_columns]
    query_column, doc_column, *order_columns = columns

    if not are_ids_declared:
        objection = _find_objection_to_doc_column(rows, query_column, doc_column, order_columns[0])
        if objection:
            problem = f"the file has no header, and its second column {objection}."
            raise _build_positions_error(problem, read_options, _PLACEHOLDER_POSITIONS)

    if read_options.columns.keys() & {"rank", "score"}:
        return _assign_positions(["query_id", "doc_id"], columns)
    order_roles = _guess_order_roles(rows, query_column, order_columns, read_options)
    return _assign_positions(["query_id", "doc_id", *order_roles], columns)


def _guess_order_roles(rows: _Rows, query_column: int, columns: list[int], read_options: ReadOptions) -> list[str]:
    """Return "rank" or "score" for each of the columns that follow the ids."""
    kinds = [_classify_numbers(rows, query_column, column) for column in columns]
    if kinds == ["falling integers"]:
        position = str(columns[0] + 1)
        problem = "the file has no header, and its last column falls down every list, as scores do and ranks do not."
        raise _build_positions_error(problem, read_options, {"score": position}, Remedy("columns.rank", position))
    if kinds == ["rank"]:
        return ["rank"]
    if kinds == ["score"]:
        return ["score"]
    # Beside a rank, any other column of numbers is the score.
    if len(kinds) == 2 and "rank" in kinds and "text" not in kinds:
        return ["rank", "score"] if kinds[0] == "rank" else ["score", "rank"]
    problem = "the file has no header, and its columns are not clearly a query, a document and a rank or score."
    raise _build_positions_error(problem, read_options, _PLACEHOLDER_POSITIONS)


def _assign_positions(roles: Sequence[str], columns: Sequence[int]) -> dict[str, str]:
    """Map `roles[i]` to the 1-based position of `columns[i]`, ignoring the surplus of the longer sequence."""
    return {role: str(column + 1) for role, column in zip(roles, columns, strict=False)}


def _classify_numbers(
    rows: _Rows, query_column: int, column: int
) -> Literal["rank", "score", "falling integers", "text"]:
    """Say what a column's values look like. Integers that fall down each list could be either scores or ranks."""
    hits = [(row[query_column], float(row[column].replace(",", "."))) for row in rows if _NUMBER.fullmatch(row[column])]
    if len(hits) < len(rows) / 2:
        return "text"
    if not all(number.is_integer() and number >= 0 for _, number in hits):
        return "score"
    steps = [after - before for (query, before), (next_query, after) in pairwise(hits) if query == next_query]
    falls = sum(step < 0 for step in steps)
    rises = sum(step > 0 for step in steps)
    return "falling integers" if falls > _FALLS_PER_RISE * rises else "rank"


def _find_objection_to_doc_column(rows: _Rows, query_column: int, doc_column: int, next_column: int) -> str | None:
    """Return why a column does not look like doc ids, as the end of a sentence, or None if it does look like them."""
    half = len(rows) / 2
    if _count_repeats(rows, doc_column) > max(half, 2):
        # A real doc id can repeat if many queries have one hit each, but then the rank beside it repeats too.
        is_grouped_by_query = _count_repeats(rows, query_column) > half
        if is_grouped_by_query or _count_repeats(rows, next_column) < half:
            return "repeats from row to row, which doc ids do not"
    if len(rows) >= _MIN_ROWS_TO_SUSPECT_COUNTER and _counts_rows(rows, doc_column):
        return "counts the rows"
    if _counts_each_list(rows, query_column, doc_column) and not _counts_each_list(rows, query_column, next_column):
        return "counts each query's hits, as ranks do"
    return None


def _starts_with_row_numbers(rows: _Rows, filled_columns: int, read_options: ReadOptions) -> bool:
    """Return whether the first column is an index, such as pandas writes.

    Query ids count up too if each query has only one row. In that case, though, another column is constant: the 0 of
    TREC's judgements, which comes second, or the rank of hits, which comes third.
    """
    if read_options.content_kind == "judgements":
        return filled_columns == 4 and rows[0][0] == "0" and _counts_rows(rows, column=0) and _varies(rows, column=1)
    if len(rows) < 3 or len(rows[0]) < 4:
        return False
    could_have_queries_second = _count_repeats(rows, column=1) > 0
    return _counts_rows(rows, column=0) and could_have_queries_second and _varies(rows, column=2)


def _varies(rows: _Rows, column: int) -> bool:
    return len({row[column] for row in rows}) > 1


def _count_repeats(rows: _Rows, column: int) -> int:
    """Count the rows that have the same value in a column as the row above."""
    return sum(row[column] == next_row[column] for row, next_row in pairwise(rows))


def _counts_rows(rows: _Rows, column: int) -> bool:
    """Return whether a column goes up by one in every row."""
    return all(_are_consecutive(row[column], next_row[column]) for row, next_row in pairwise(rows))


def _counts_each_list(rows: _Rows, query_column: int, column: int) -> bool:
    """Return whether a column goes 1, 2, 3 or 0, 1, 2 for each of several queries."""
    first_values = set()
    steps = []
    for row, next_row in pairwise(rows):
        if row[query_column] == next_row[query_column]:
            steps.append((row[column], next_row[column]))
        else:
            first_values.add(next_row[column])
    return first_values in ({"0"}, {"1"}) and len(steps) > 2 and all(_are_consecutive(*step) for step in steps)


def _are_consecutive(cell: str, next_cell: str) -> bool:
    return cell.isdecimal() and len(cell) <= _MAX_COUNTER_DIGITS and str(int(cell) + 1) == next_cell


def _build_positions_error(
    problem: str, read_options: ReadOptions, positions: dict[str, str], alternative: Remedy | None = None
) -> DumpError:
    """Return a refusal that offers to declare the columns at `positions`, or else to use the `alternative`."""
    if read_options.content_kind != "hits":
        # Judgements have no `columns` setting, so they need other advice.
        return column_roles.build_column_error(problem, read_options)
    remedies = [Remedy(f"columns.{role}", position) for role, position in positions.items()]
    advice = join_remedies(remedies, ", ")
    if alternative:
        advice += [", or else ", alternative]
    return DumpError(f"{problem} Add a header, or declare its columns by their position, from 1: ", *advice, ".")
