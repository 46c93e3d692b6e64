"""Relevance judgements, in TREC, BEIR or CSV form."""

import csv
import re

from nightfuse import files
from nightfuse.dumps import columns
from nightfuse.dumps.values import SPACES
from nightfuse.errors import NightfuseError

Qrels = dict[str, dict[str, int]]
_GRADE = re.compile(r"rel|relevance|relevant|relevancescore|grade|gain|score|label|judge?ment|rating")
_FORMS = "Judgements are TREC's `query 0 doc grade`, or a table with a header such as query_id,doc_id,relevance."


def read(location: str) -> Qrels:
    lines = [
        (number, line)
        for number, line in enumerate(files.read_text(location).split("\n"), 1)
        if line.strip(SPACES + ",;") and not line.startswith("# ")
    ]
    first = lines[0][1].strip() if lines else ""
    spaced = len(first.split()) == 4 and re.fullmatch(r"[+-]?[\d.]+", first.split()[3])
    delimiter = None if spaced else next((mark for mark in "\t;,|" if mark in first), None)

    def cells_of(line: str) -> list[str]:
        if delimiter is None:
            return line.split()
        return [cell.strip(SPACES) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]

    names = cells_of(first)
    if lines and not re.fullmatch(r"[+-]?[\d.]+", [name for name in names if name][-1]):
        places = _places(location, names)
        lines = lines[1:]
    elif len(names) in (3, 4):
        places = [0, len(names) - 2, len(names) - 1]
    else:
        raise NightfuseError(f"{location} does not hold relevance judgements. {_FORMS}")

    qrels: Qrels = {}
    for number, line in lines:
        cells = cells_of(line)
        query, doc, grade = (cells[place] for place in places) if len(cells) == len(names) else ("", "", "")
        if not (query and doc and re.fullmatch(r"[+-]?\d{1,9}([.,]0+)?", grade)):
            raise NightfuseError(f"{location}, line {number}: {line[:100]!r} is not a query, a doc and a whole grade.")
        value = int(re.split("[.,]", grade)[0])
        if qrels.setdefault(query, {}).setdefault(doc, value) != value:
            raise NightfuseError(f"{location}, line {number}: {doc!r} has two grades for query {query!r}. Keep one.")
    if not qrels:
        raise NightfuseError(f"{location} holds no judgements. {_FORMS}")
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
