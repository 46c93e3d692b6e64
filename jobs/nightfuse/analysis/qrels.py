"""Relevance judgements, in TREC, BEIR or CSV form."""

import re
from math import nan

from nightfuse import files
from nightfuse.dumps import columns
from nightfuse.dumps.formats.delimited import split
from nightfuse.dumps.values import SPACES
from nightfuse.errors import NightfuseError

Qrels = dict[str, dict[str, int]]
_GRADE = re.compile(r"rel|relevance|relevant|relevancescore|grade|gain|score|label|judge?ment|rating")
_FORMS = "Judgements are TREC's `query 0 doc grade`, or a table with a header such as query_id,doc_id,relevance."


def read(location: str) -> Qrels:
    if location.lower().endswith((".parquet", ".json", ".jsonl")):
        raise NightfuseError(f"{location} is not in a form that judgements can have. {_FORMS}")
    numbered = enumerate(files.read_text(location).split("\n"), 1)
    lines = [(number, line) for number, line in numbered if line.strip(SPACES + ',;|"') and not line.startswith("# ")]
    first = lines[0][1].strip() if lines else ""
    is_trec = re.fullmatch(r"\S+\s+(Q0|[\d.]+)\s+\S+\s+[+-]?[\d.]+", first)
    delimiter = None if is_trec else next((mark for mark in "\t;,|" if mark in first), None)

    def cells_of(line: str) -> list[str]:
        return split(line, delimiter) if delimiter else line.split()

    names = cells_of(lines[0][1]) if lines else []
    filled = len(names) - (names[-1:] == [""])
    if names and not re.fullmatch(r"[+-]?[\d.]+", names[filled - 1]):
        places = _places(location, names)
        lines = lines[1:]
    elif filled in (3, 4):
        # TREC's second column is the same throughout. Where it is not, and the first counts the rows, that is an index.
        rows = [cells_of(line) for _, line in lines[:1000]]
        indexed = (
            filled == 4
            and all(row[:1] == [str(n)] for n, row in enumerate(rows))
            and len({str(row[1:2]) for row in rows}) > 1
        )
        places = [int(indexed), filled - 2, filled - 1]
    else:
        raise NightfuseError(f"{location} does not hold relevance judgements. {_FORMS}")

    qrels: Qrels = {}
    for number, line in lines:
        cells = cells_of(line)
        query, doc, grade = (cells[place] for place in places) if len(cells) == len(names) else ("", "", "")
        number_like = re.fullmatch(r"[+-]?\d{1,9}([.,]\d+)?([eE][+-]?0?\d)?", grade)
        value = float(grade.replace(",", ".")) if number_like else nan
        if not (query and doc and value.is_integer()):
            raise NightfuseError(f"{location}, line {number}: {line[:100]!r} is not a query, a doc and a whole grade.")
        if qrels.setdefault(query, {}).setdefault(doc, int(value)) != value:
            raise NightfuseError(f"{location}, line {number}: {doc!r} has two grades for query {query!r}. Keep one.")
    if not any(grade > 0 for grades in qrels.values() for grade in grades.values()):
        raise NightfuseError(f"{location} holds no judgements with a grade above 0. {_FORMS}")
    return qrels


def _places(location: str, names: list[str]) -> list[int]:
    grades = [name for name in names if _GRADE.fullmatch(re.sub(r"[\W_]", "", name.lower()))]
    others = [name for name in names if name not in grades]
    roles = {
        "query id": columns.candidates("query_id", others, {}),
        "doc id": columns.candidates("doc_id", others, {}),
        "grade": grades,
    }
    for role, found in roles.items():
        if len(found) != 1:
            raise NightfuseError(f"{location}: {len(found)} of the columns {names[:10]} could be the {role}. {_FORMS}")
    return [names.index(found[0]) for found in roles.values()]
