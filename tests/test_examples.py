"""Run the examples in the source's docstrings.

An example of the public API starts in a small project. It has the models `bm25` and `e5`, their dumps for the nights
2026-12-29 and 2026-12-30, texts, and judgements in `qrels.tsv`. The first night is published in `warehouse`.
"""

import doctest
from importlib import import_module
from pathlib import Path

import pytest

import nightfuse
from tests.support import formats
from tests.support.project import write_files

SOURCE = Path(nightfuse.__file__).parent
CONFIG = """\
store: warehouse
engine: local
models:
  bm25: {path: "dumps/bm25/{night}"}
  e5: {path: "dumps/e5/{night}"}
texts: {queries: queries.jsonl, corpus: corpus.jsonl}
"""
LISTS = {
    "bm25": {"q1": ["d1", "d2", "d3"], "q2": ["d4", "d3"]},
    "e5": {"q1": ["d2", "d3", "d1"], "q2": ["d4", "d2"]},
}
QUESTIONS = {"q1": "How do I reset my password?", "q2": "Where is my invoice?"}
CORPUS = {"d1": "Password rules", "d2": "Resetting a password", "d3": "Your account", "d4": "Invoices"}


def find_examples():
    for path in sorted(SOURCE.rglob("*.py")):
        if ">>>" in path.read_text():
            name = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
            for example in doctest.DocTestFinder().find(import_module(name), extraglobs={"nightfuse": nightfuse}):
                if example.examples:
                    yield example


def write_project(folder):
    files = {"nightfuse.yaml": CONFIG, "qrels.tsv": "q1 0 d2 1\nq2 0 d4 1\n"}
    for name, texts in {"queries.jsonl": QUESTIONS, "corpus.jsonl": CORPUS}.items():
        files[name] = formats.jsonl([{"_id": key, "text": text} for key, text in texts.items()])
    for model, lists in LISTS.items():
        for night in ("2026-12-29", "2026-12-30"):
            rows = [{"query_id": query_id, "doc_ids": doc_ids} for query_id, doc_ids in lists.items()]
            files[f"dumps/{model}/{night}/hits.jsonl"] = formats.jsonl(rows)
            files[f"dumps/{model}/{night}/_SUCCESS"] = ""
    write_files(folder, files)
    nightfuse.Project(folder / "nightfuse.yaml").run("2026-12-29")


@pytest.mark.parametrize("example", list(find_examples()), ids=lambda example: example.name)
def test_an_example_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not example.name.startswith("nightfuse.internal."):
        write_project(tmp_path)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example, out=report.append).failed == 0, "".join(report)
