"""Relevance judgements, in any form that a dump can have. A pair without a grade is relevant."""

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
MODEL_LABELLED_TAG = "model-labelled"
"""In each line that `nightfuse judge` writes, so that the mark survives copying and joining."""
_FORMS = "Judgements are TREC's `query 0 doc grade`, or a table with columns such as query_id, doc_id and relevance."


class _Judgements(ReadOptions):
    content_kind: ClassVar[Literal["judgements"]] = "judgements"


def read(location: str) -> Qrels:
    qrels: Qrels = {}
    found = list_dump(location).files
    if not found:
        raise NightfuseError(f"There is no file {location}.")
    for file in found:
        with errors_about(file.location, lambda *_: "another export"):
            for rows in file_reader.read_file_rows(file, _Judgements()):
                _add(qrels, rows)
    if not any(grade > 0 for grades in qrels.values() for grade in grades.values()):
        raise NightfuseError(f"{location} holds no judgements with a grade above 0. {_FORMS}")
    return qrels


def is_model_labelled(location: str) -> bool:
    for file in list_dump(location).files:
        with file_reader.open_source(file) as source:
            if not detect_binary_format(source) and any(
                MODEL_LABELLED_TAG.encode() in chunk.data for chunk in source.read_chunks()
            ):
                return True
    return False


def _add(qrels: Qrels, rows: RawRows) -> None:
    for broken in rows.malformed_rows:
        raise DumpError(f"{broken.place}: {broken.problem}. {_FORMS}")
    if not len(rows.doc_ids):
        return
    names = rows.layout.columns
    (queries, query_faults), (docs, faults) = (
        conversion.parse_ids(rows.query_ids, names["query_id"]),
        conversion.parse_ids(rows.doc_ids, names["doc_id"]),
    )
    grades = (
        np.ones(len(docs))
        if rows.scores is None
        else conversion.parse_numbers(rows.scores, names["score"]).astype(float)
    )
    faults |= query_faults | {
        "the grade is not a whole number": ~((np.abs(grades) < 1e9) & (grades == np.floor(grades)))
    }
    for problem, flags in faults.items():
        if flags.any():
            raise DumpError(f"{rows.locate_row(int(flags.argmax()))}: {problem}. {_FORMS}")
    for row, (query, doc, grade) in enumerate(zip(queries.to_pylist(), docs.to_pylist(), grades.tolist(), strict=True)):
        if qrels.setdefault(query, {}).setdefault(doc, int(grade)) != grade:
            raise DumpError(f"{rows.locate_row(row)}: {doc!r} has two grades for query {query!r}. Keep one.")
