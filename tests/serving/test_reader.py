from datetime import timedelta

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever

import nightfuse
from nightfuse.engine import sizing
from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.langchain import NightfuseRetriever
from tests.support import formats, oracle
from tests.support.project import NIGHT, write_files


def test_lookups_across_buckets_and_row_groups_stay_on_one_release(project, monkeypatch):
    monkeypatch.setattr(sizing, "_BUCKET_MIB", 3)
    project.configure(audit={"min_lead": 0})
    runs = project.fill(queries=1000, hits=100, pool=150)
    project.run()
    expected, reader = oracle.rrf(runs, top_k=7), nightfuse.open(project.store)
    project.run(k=1)
    found = reader.top_k_many([*expected, "unknown", "zz", ""], k=7)
    assert {query: [(hit.doc_id, hit.score) for hit in hits] for query, hits in found.items()} == expected
    assert (reader.night, reader.degraded, reader.age < timedelta(hours=1)) == (NIGHT, False, True)
    assert (reader.refresh(), reader.refresh(), reader.release_id) == (True, False, project.release().release_id)


def test_an_unknown_query_is_not_an_empty_result(project):
    project.configure({"a": {"depth": 1}})
    lines = formats.jsonl([{"qid": 7, "ids": ["x"]}, {"qid": "empty", "ids": []}, {"qid": "padded", "ids": [-1]}])
    project.put("a", {"1.jsonl": lines, "2.csv": "qid,id,rank\ndeep,x,2\n", "3.jsonl": '{"qid": "alone", "hits": []}'})
    project.run()
    reader = nightfuse.open(project.store)
    assert [len(reader.top_k(query)) for query in (7, "empty", "padded", "deep", "alone")] == [1, 0, 0, 0, 0]
    with pytest.raises(UnknownQueryError):
        reader.top_k("other")
    with pytest.raises(NightfuseError, match="names no corpus"):
        reader.top_k(7, texts=True)


class Fixed(BaseRetriever):
    ids: list[str]

    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(f"live {doc}", metadata={"key": doc}) for doc in self.ids]


def test_the_langchain_retriever_reads_the_table_and_falls_back(project):
    project.configure({"a": {}, "b": {"weight": 3}}, texts={"queries": "queries.tsv", "corpus": "corpus.parquet"})
    corpus = formats.parquet([{"_id": f"d{n}", "title": "Title", "text": f"文 {n}"} for n in range(25)])
    write_files(project.root, {"queries.tsv": "q1\tWhat is it?\n", "corpus.parquet": corpus})
    best = oracle.rrf(project.fill(), {"b": 3}, top_k=2)["q1"]
    project.run()
    reader = nightfuse.open(project.store)
    retriever = NightfuseRetriever(
        reader=reader, k=2, id_key="key", fallback={"a": Fixed(ids=["x", "y"]), "b": Fixed(ids=["y"])}
    )
    for query in ("q1", " what is  it?"):
        found = [(doc.id, doc.page_content, doc.metadata["score"]) for doc in retriever.invoke(query)]
        assert found == [(doc, f"Title 文 {doc[1:]}", score) for doc, score in best]
    live = [(doc.page_content, doc.metadata["score"]) for doc in retriever.invoke("Something new")]
    assert live == [("live y", pytest.approx(1 / 62 + 3 / 61)), ("live x", 1 / 61)]
    with pytest.raises(UnknownQueryError):
        NightfuseRetriever(reader=reader).invoke("Something new")
