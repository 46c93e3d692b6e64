"""A sink that knows nothing about blocks, to show what any new sink gets."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from nightfuse.internal import sinks
from nightfuse.internal.config.schema import Sinks
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.sinks.protocol import Sink
from nightfuse.internal.takedowns import enforcement
from tests.support import formats
from tests.support.project import NIGHT, TEXTS, write_files

CORPUS = {"x#1": "secret one", "x#2": "secret two", "y#1": "public"}


class MemorySink(Sink):
    state = None
    hits = ()

    def replace(self, release, state):
        self.release, self.state, self.hits = release, state, list(release.read_hits())

    def read_state(self, store_id):
        return self.state

    def read_ids(self, store_id):
        return self.hits


@pytest.fixture
def sink(project, monkeypatch):
    sink = MemorySink()
    module = SimpleNamespace(opened=lambda settings, name: nullcontext(sink))
    monkeypatch.setitem(sys.modules, "nightfuse.internal.sinks.memory", module)
    project.configure({"a": {}}, texts=TEXTS, fusion={"document": "^[^#]+"})
    project.dump("a", {"q": {"x#1": 1, "y#1": 2, "x#2": 3}})
    corpus = [{"_id": doc_id, "text": text} for doc_id, text in CORPUS.items()]
    questions = [{"_id": "q", "text": "Why?"}]
    write_files(project.root, {TEXTS["corpus"]: formats.jsonl(corpus), TEXTS["queries"]: formats.jsonl(questions)})
    project.run()
    monkeypatch.setattr(Sinks, "configured", {"memory": None})
    return sink


def rows_of(batches):
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.mark.parametrize("is_table_rewritten", [True, False])
def test_a_sink_never_sees_a_blocked_id_or_its_text(project, sink, monkeypatch, is_table_rewritten):
    sinks.sync(project.stored, project.config)
    assert {row["id"]: row["text"] for row in rows_of(sink.release.read_texts())} == CORPUS

    if not is_table_rewritten:
        monkeypatch.setattr(enforcement, "enforce", lambda store, after_live: enforcement.BlockResult())
    enforcement.block(project.stored, ["x"], False, None, "^[^#]+")
    assert len(project.rows()) == (1 if is_table_rewritten else 3)
    assert list(sinks.verify_sinks(project.stored, project.config)) == [
        "The sink memory holds 'x#1', which is blocked."
    ]

    sinks.sync(project.stored, project.config)
    assert [(row["doc_id"], row["rank"]) for row in rows_of(sink.hits)] == [("y#1", 1)]
    assert rows_of(sink.release.read_texts()) == [{"id": "y#1", "text": "public"}]
    assert rows_of(sink.release.read_questions()) == [{"id": "q", "question": "Why?"}]
    # A new attribute could be a way around the filter, so it has to be added to this test.
    readers = {"read_hits", "read_texts", "read_questions", "read_scoped_questions"}
    assert vars(sink.release).keys() == {"night", "release_id", "degraded", *readers}
    assert list(sinks.verify_sinks(project.stored, project.config)) == []


def test_a_sink_is_emptied_when_nothing_is_live(project, sink):
    sinks.sync(project.stored, project.config)
    rollback(project.stored, NIGHT, withdraw=True)
    sinks.sync(project.stored, project.config)
    assert (sink.release.night, sink.hits, rows_of(sink.release.read_texts())) == (None, [], [])
