"""Read relevance judgements, also called qrels.

Judgements go through the same readers as dumps (the models' files of hits), so they can have any format that a dump can
have. The grade takes the place of a hit's score. If a file has no column of grades, every pair in it gets the grade 1.
"""

from typing import ClassVar, Literal

import numpy as np

from nightfuse.errors import DumpError, NightfuseError, errors_about
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.formats import file_reader
from nightfuse.internal.dumps.formats.detect import detect_binary_format
from nightfuse.internal.dumps.schema import conversion
from nightfuse.internal.dumps.schema.raw_rows import RawRows

Qrels = dict[str, dict[str, int]]
"""Grades by query id and then by document id."""

MODEL_LABELLED_TAG = "model-labelled"
"""`nightfuse judge` writes this on every line, so that the mark survives when files are copied or joined."""

_FORMAT_HINT = (
    "Judgements are TREC's `query 0 doc grade`, or a table with columns such as query_id, doc_id and relevance."
)
# The limit rules out infinity, and keeps every grade within a 32-bit integer.
_GRADE_LIMIT = 1e9


class _JudgementReadOptions(ReadOptions):
    """Read options that make the readers look for a grade, and not for a rank and a score."""

    content_kind: ClassVar[Literal["judgements"]] = "judgements"


def read_qrels(location: str) -> Qrels:
    """Read the judgements in a file, a folder or a glob.

    Raises:
        NightfuseError: There is no such file, a row is invalid, a pair has two grades, or no grade is above 0.

    Example:
        >>> from pathlib import Path
        >>> path = Path("qrels.txt").absolute()
        >>> _ = path.write_text("q1 0 d7 2")
        >>> read_qrels(str(path))
        {'q1': {'d7': 2}}
    """
    files = list_dump(location).files
    if not files:
        raise NightfuseError(f"There is no file {location}.")
    qrels: Qrels = {}
    for file in files:
        # The readers suggest read options as a fix. Judgements have none, so the file itself has to change.
        with errors_about(file.location, lambda _location, _remedy: "another export"):
            for rows in file_reader.read_file_rows(file, _JudgementReadOptions()):
                _add_rows(qrels, rows)
    if not any(grade > 0 for grades in qrels.values() for grade in grades.values()):
        raise NightfuseError(f"{location} holds no judgements with a grade above 0. {_FORMAT_HINT}")
    return qrels


def is_model_labelled(location: str) -> bool:
    """Return whether any text file at this location has lines that `nightfuse judge` wrote."""
    tag = MODEL_LABELLED_TAG.encode()
    for file in list_dump(location).files:
        with file_reader.open_source(file) as source:
            if detect_binary_format(source):
                continue
            if any(tag in chunk.data for chunk in source.read_chunks()):
                return True
    return False


def _add_rows(qrels: Qrels, rows: RawRows) -> None:
    """Validate some rows of a file, and add them to `qrels`. A pair may be repeated only with the same grade."""
    if rows.malformed_rows:
        bad_row = rows.malformed_rows[0]
        raise DumpError(f"{bad_row.place}: {bad_row.problem}. {_FORMAT_HINT}")
    if not len(rows.doc_ids):
        return

    column_names = rows.layout.columns
    query_ids, query_problems = conversion.parse_ids(rows.query_ids, column_names["query_id"])
    doc_ids, doc_problems = conversion.parse_ids(rows.doc_ids, column_names["doc_id"])
    if rows.scores is None:
        grades = np.ones(len(doc_ids))
    else:
        grades = conversion.parse_numbers(rows.scores, column_names["score"]).astype(float)

    is_whole = (np.abs(grades) < _GRADE_LIMIT) & (grades == np.floor(grades))
    mask_by_problem = doc_problems | query_problems | {"the grade is not a whole number": ~is_whole}
    for problem, mask in mask_by_problem.items():
        if mask.any():
            raise DumpError(f"{rows.locate_row(int(mask.argmax()))}: {problem}. {_FORMAT_HINT}")

    judgements = zip(query_ids.to_pylist(), doc_ids.to_pylist(), grades.tolist(), strict=True)
    for row, (query_id, doc_id, grade) in enumerate(judgements):
        first_grade = qrels.setdefault(query_id, {}).setdefault(doc_id, int(grade))
        if first_grade != grade:
            raise DumpError(f"{rows.locate_row(row)}: {doc_id!r} has two grades for query {query_id!r}. Keep one.")
