"""A project whose store has a secret document and two secret questions in as many kinds of file as possible."""

from datetime import timedelta

import pytest

import nightfuse
from nightfuse import NightfuseError
from nightfuse.internal.integrity.repair_records import set_aside
from tests.support import formats, oracle
from tests.support.project import NIGHT, write_files

DOCUMENT_MARKER, QUESTION_MARKER = "zebrapassport", "aardvarkillness"
# The first is its own id, and sorts first, so that it is in the files' statistics. The other has the id q2.
OWN_ID = f"{QUESTION_MARKER}, is it <b>'bad'</b>?"
QUESTION = f"Do I have {QUESTION_MARKER}?"
SECOND, HELD, LATER = (NIGHT + timedelta(days=days) for days in (1, 2, 3))
TEXTS = {"queries": "queries.jsonl", "corpus": "corpus/{night}.jsonl"}


def runs_of(night):
    runs = {model: oracle.random_run(f"{model}{night}", queries=4, hits=5, pool=6) for model in "ab"}
    return {model: run | {OWN_ID: {"d2": 1, "d1": 2}} for model, run in runs.items()}


def deliver(project, night):
    """Write a night's dumps, each with a bad row, its corpus, in which d2 is edited each night, and the questions."""
    for model, run in runs_of(night).items():
        rows = [{"query_id": query, "doc_id": doc, "rank": rank} for query in run for doc, rank in run[query].items()]
        rows.append({"query_id": OWN_ID, "doc_id": "d2", "rank": DOCUMENT_MARKER})
        project.put(model, {"hits.jsonl": formats.jsonl(rows)}, night)
    corpus = {f"d{number}": f"Text of d{number}" for number in range(6)} | {"d2": f"{DOCUMENT_MARKER} on {night}"}
    questions = {f"q{number}": f"What is {number}?" for number in range(4)} | {"q2": QUESTION, OWN_ID: OWN_ID}
    for name, texts in ((f"corpus/{night}.jsonl", corpus), ("queries.jsonl", questions)):
        write_files(project.root, {name: formats.jsonl([{"_id": key, "text": text} for key, text in texts.items()])})


def configure(project, **sections):
    models = {name: {"max_bad_rows": 1} for name in "ab"}
    write_files(project.root, {"qrels.jsonl": formats.jsonl([{"query_id": OWN_ID, "doc_id": "d1", "relevance": 1}])})
    project.configure(models, texts=TEXTS, evaluation={"qrels": "qrels.jsonl"}, **sections)


def build_busy_project(project):
    """Publish a night twice and another once, block a document, hold a third night, and set a file aside."""
    configure(project)
    for night in (NIGHT, SECOND, HELD):
        deliver(project, night)
    project.run(NIGHT)
    project.run(NIGHT, k=1)
    project.run(SECOND)
    nightfuse.Project(project.file).block(["d5"])
    project.dump("b", {OWN_ID: {"d2": 1}}, HELD)
    with pytest.raises(NightfuseError, match="held"):
        project.run(HELD)
    for file in project.release().text_files:
        set_aside(project.stored, file.name, keep_original=True)
    write_files(project.store, {"texts/.half.pack.0123abcd": f"{DOCUMENT_MARKER} {QUESTION}"})
    return project


def erase(project, *ids, **options):
    return nightfuse.Project(project.file).erase(ids, **{"yes": True} | options)
