"""The columns of a file without a header, from what its first rows hold."""

import re
from itertools import pairwise

from nightfuse.errors import DumpError, Remedy, join_remedies
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.formats.csv_header import MOST_COLUMNS, Header, delimiter_of, lines_of, split
from nightfuse.internal.dumps.formats.source import SourceFile
from nightfuse.internal.dumps.schema import column_roles

SHAPES = {"msmarco": ("query_id", "doc_id", "rank"), "colbert": ("query_id", "doc_id", "rank", "score")}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_UNKNOWN = dict.fromkeys(SHAPES["colbert"], "N")
Cells = list[list[str]]


def without_names(source: SourceFile, read_options: ReadOptions) -> Header:
    """A header whose names are not known, or none at all."""
    lines = lines_of(source.head)
    number, first = next((line for line in lines[:10] if len(split(line[1], delimiter_of(line[1]))) > 2), lines[0])
    delimiter = delimiter_of(first)
    cells = split(first, delimiter)[:MOST_COLUMNS]
    is_pair = (
        read_options.content_kind == "judgements" and len(cells) == 2 and any(re.search(r"\d", cell) for cell in cells)
    )
    if not (is_pair or any(map(_NUMBER.fullmatch, cells))) and len(cells) > 1:
        return Header(cells, delimiter, number)
    # This is the header that pandas writes for columns without names.
    if cells == [str(column) for column in range(len(cells))] and len(cells) > 2:
        number += 1
    rows = [row for at, line in lines if at >= number and len(row := split(line, delimiter)) == len(cells)]
    roles: dict = dict(read_options.columns)
    if not roles.keys() >= {"query_id", "doc_id"} or (
        read_options.content_kind == "hits" and len(roles) == 2 and len(cells) > 2
    ):
        guessed = _guess(rows or [cells], read_options, first)
        roles = {role: str(place) for role, place in guessed.items() if str(place) not in roles.values()} | roles
    return Header([str(place) for place in range(1, len(cells) + 1)], delimiter, number - 1, roles)


def _guess(rows: Cells, read_options: ReadOptions, first: str) -> dict[str, int]:
    """Each role's position, from 1."""
    filled = [column for column in range(len(rows[0])) if any(row[column] for row in rows)]
    places = filled[_has_index(rows, len(filled), read_options) :]
    if read_options.content_kind == "judgements" and 2 <= len(places) <= 4:
        return _numbered(("query_id", "doc_id", "score"), [places[0], *places[2:]] if len(places) == 4 else places)
    if read_options.format in SHAPES:
        return _numbered(SHAPES[read_options.format], places)
    if read_options.content_kind != "hits" or len(places) not in (3, 4):
        fault = f"its first line, {first[:100]!r}, is neither a header nor a row in a known format."
        raise _by_position(f"{fault} If it is no dump, leave it out with a glob as the path.", read_options, _UNKNOWN)
    declared = [read_options.columns.get("query_id", ""), read_options.columns.get("doc_id", "")]
    given = [int(column) - 1 for column in declared if column.isdecimal()]
    if is_given := len(given) == 2 and set(given) <= set(places):
        places = given + [place for place in places if place not in given]
    query, doc, *rest = places
    if not is_given and (doubt := _against_doc(rows, query, doc, rest[0])):
        raise _by_position(f"it has no header, and its second column {doubt}.", read_options, _UNKNOWN)
    if read_options.columns.keys() & {"rank", "score"}:
        return _numbered(("query_id", "doc_id"), places)
    kinds = [_kind(rows, query, column) for column in rest]
    if kinds == ["falling"]:
        fault = "it has no header, and its last column falls down every list, as scores do and ranks do not."
        raise _by_position(fault, read_options, {"score": str(rest[0] + 1)}, Remedy("columns.rank", str(rest[0] + 1)))
    if len(kinds) == 2 and "rank" in kinds and all(kinds):
        kinds = ["rank", "score"] if kinds[0] == "rank" else ["score", "rank"]
    if kinds not in (["rank"], ["score"], ["rank", "score"], ["score", "rank"]):
        fault = "it has no header, and its columns are not plainly a query, a document and a rank or score."
        raise _by_position(fault, read_options, _UNKNOWN)
    return _numbered(("query_id", "doc_id", *kinds), places)


def _numbered(roles: tuple[str, ...], places: list[int]) -> dict[str, int]:
    return {role: place + 1 for role, place in zip(roles, places, strict=False)}


def _has_index(rows: Cells, width: int, read_options: ReadOptions) -> bool:
    """Whether they start with row numbers. Queries count up too, where each has one hit, at one rank."""
    if read_options.content_kind == "judgements":
        return width == 4 and rows[0][0] == "0" and _counts_up(rows, 0) and len({row[1] for row in rows}) > 1
    is_long = len(rows) >= 3 and len(rows[0]) >= 4
    return is_long and _counts_up(rows, 0) and _repeats(rows, 1) > 0 and len({row[2] for row in rows}) > 1


def _follows(before: str, after: str) -> bool:
    return before.isdecimal() and len(before) < 19 and str(int(before) + 1) == after


def _counts_up(rows: Cells, column: int) -> bool:
    return all(_follows(before[column], after[column]) for before, after in pairwise(rows))


def _repeats(rows: Cells, column: int) -> int:
    return sum(before[column] == after[column] for before, after in pairwise(rows))


def _counts_each_list(rows: Cells, query: int, column: int) -> bool:
    """Whether the column goes 1, 2, 3 or 0, 1, 2 for each of several queries."""
    starts = {after[column] for before, after in pairwise(rows) if before[query] != after[query]}
    steps = [(before[column], after[column]) for before, after in pairwise(rows) if before[query] == after[query]]
    return starts in ({"0"}, {"1"}) and len(steps) > 2 and all(_follows(*step) for step in steps)


def _against_doc(rows: Cells, query: int, doc: int, third: int) -> str | None:
    is_grouped = _repeats(rows, query) > len(rows) / 2
    if _repeats(rows, doc) > max(len(rows) / 2, 2) and (is_grouped or _repeats(rows, third) < len(rows) / 2):
        return "repeats from row to row, as doc ids do not"
    if len(rows) >= 16 and _counts_up(rows, doc):
        return "counts the rows"
    if _counts_each_list(rows, query, doc) and not _counts_each_list(rows, query, third):
        return "counts each query's hits, as ranks do"
    return None


def _kind(rows: Cells, query: int, column: int) -> str:
    """What a column could be: "rank", "score", "falling" whole numbers, or nothing."""
    numbered = [(row[query], float(row[column].replace(",", "."))) for row in rows if _NUMBER.fullmatch(row[column])]
    if len(numbered) < len(rows) / 2:
        return ""
    if not all(number.is_integer() and number >= 0 for _, number in numbered):
        return "score"
    steps = [after - before for (one, before), (other, after) in pairwise(numbered) if one == other]
    return "falling" if sum(step < 0 for step in steps) > 9 * sum(step > 0 for step in steps) else "rank"


def _by_position(fault: str, read_options: ReadOptions, places: dict[str, str], *otherwise: Remedy) -> DumpError:
    if read_options.content_kind != "hits":
        return column_roles.build_column_error(fault, read_options)
    remedies = join_remedies((Remedy(f"columns.{role}", place) for role, place in places.items()), ", ")
    others = [part for one in otherwise for part in (", or else ", one)]
    return DumpError(f"{fault} Add a header, or name the columns that it has, from 1: ", *remedies, *others, ".")
