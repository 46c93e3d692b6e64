import asyncio
from threading import Barrier
from typing import Any

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

import nightfuse
from nightfuse import NightfuseError, UnknownQueryError
from nightfuse.internal.takedowns import enforcement
from nightfuse.langchain import NightfuseRetriever
from tests.support import formats, oracle
from tests.support.live_lists import LiveLists, in_table
from tests.support.project import write_files


class Fixed(BaseRetriever):
    hits: dict[str, float | None] | None
    meeting: Any = None

    def _get_relevant_documents(self, query, *, run_manager):
        if self.meeting:
            self.meeting.wait(60)
        return [
            Document(f"live {doc}", metadata={"key": doc} | ({"score": score} if score else {}))
            for doc, score in self.hits.items()
        ]


def publish(project, **fusion):
    texts = {"queries": "queries.tsv", "corpus": "corpus.parquet"}
    project.configure({"a": {}, "b": {"weight": 3}}, texts=texts, fusion=fusion, audit={"max_missing_text_rise": 1})
    corpus = formats.parquet([{"_id": f"d{n}", "title": "Title", "text": f"文 {n}"} for n in range(25)])
    write_files(project.root, {"queries.tsv": "q1\tWhat is it?\n", "corpus.parquet": corpus})
    runs = project.fill()
    project.run()
    return runs


def found(documents):
    return [(one.page_content, one.metadata["score"]) for one in documents]


def test_it_reads_the_table_with_any_k_and_never_ignores_an_option(project):
    best = [(f"Title 文 {doc[1:]}", score) for doc, score in oracle.rrf(publish(project), {"b": 3})["q1"]]
    reader = nightfuse.open(project.store)
    retriever = NightfuseRetriever(reader=reader, k=2)
    assert found(retriever.invoke(" what is  it")) == best[:2]
    assert (
        found(retriever.invoke("What is it?", k=3))
        == found(asyncio.run(retriever.ainvoke("what is it", k=3)))
        == best[:3]
    )
    assert found(NightfuseRetriever(reader=reader, by_id=True).invoke("q1")) == best[:10]
    with pytest.raises(UnknownQueryError):
        retriever.invoke("q1")
    with pytest.raises(NightfuseError, match="`search_type` cannot"):
        retriever.invoke("What is it?", search_type="mmr")
    with pytest.raises(NightfuseError, match="filter on 'tenant' needs metadata"):
        retriever.invoke("What is it?", filter={"tenant": 1})
    with pytest.raises(ValueError, match="filter"):
        NightfuseRetriever(reader=reader, filter={"tenant": 1})


def test_the_fallback_asks_all_at_once_and_fuses_as_the_release_does(project):
    publish(project, method="sum")
    enforcement.block(project.stored, ["secret"], False, None, None)

    def ask(meeting=None, **hits):
        fallback = {name: Fixed(hits=listed, meeting=meeting) for name, listed in hits.items()}
        return NightfuseRetriever(reader=nightfuse.open(project.store), id_key="key", fallback=fallback).invoke("New")

    similar, distant = {"x": 9, "y": 5, "secret": 1}, {"y": 0.1, "x": 0.9}
    assert found(ask(Barrier(2), a=similar, b=distant)) == [("live y", 0.5 + 3), ("live x", 1)]
    alone = ask(a=similar, b=None)
    assert found(alone) == [("live x", 1), ("live y", 0.5)] and alone[0].metadata["degraded"]
    (unscored,) = ask(b={"y": None})
    assert (unscored.metadata["score"], unscored.metadata["method"]) == (3 / 61, "rrf")
    with pytest.raises(NightfuseError, match="Every live retriever failed"):
        ask(a=None)


def test_a_filter_and_the_reranker_apply_on_both_paths_with_the_readers_retrievers(project):
    data = LiveLists(project).publish(rerank={"method": "keyword"})
    retriever, question = NightfuseRetriever(reader=data.open()), data.questions[0]
    table = retriever.bind(filter={"lang": "de"}).invoke(in_table(question))
    live = asyncio.run(retriever.ainvoke(question, filter={"lang": "de"}))
    assert found(table) == found(live) and {document.metadata["lang"] for document in table + live} == {"de"}
    assert (table[0].metadata["live"], live[0].metadata["live"]) == (False, True)


def test_a_fallback_gets_the_scope_only_if_it_names_it(project):
    class Scoped(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager, scope):
            return [Document(f"for {scope}", id="x")]

    class Swallowing(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager, **keywords):
            return [Document("for anyone", id="x")]

    publish(project)
    reader = nightfuse.open(project.store)
    [document] = NightfuseRetriever(reader=reader, fallback={"a": Scoped()}).invoke("What is it?", scope="acme")
    assert document.page_content == "for acme"
    with pytest.raises(NightfuseError, match="b cannot take a `scope`"):
        NightfuseRetriever(reader=reader, fallback={"a": Scoped(), "b": Swallowing()}).invoke("New", scope="acme")
    with pytest.raises(NightfuseError, match="has no id"):
        NightfuseRetriever(reader=reader, fallback={"a": Fixed(hits={"x": 1}), "b": Swallowing()}).invoke("New")
