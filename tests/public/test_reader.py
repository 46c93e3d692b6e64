from datetime import timedelta

import pytest

import nightfuse
from nightfuse.errors import NightfuseError, UnknownQueryError
from nightfuse.internal.engine import sizing
from tests.support import formats, oracle
from tests.support.damage import flip
from tests.support.project import NIGHT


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


def test_a_copy_tells_a_query_without_hits_from_an_unknown_one_even_without_the_store(project, monkeypatch, tmp_path):
    monkeypatch.setattr(sizing, "choose_bucket_count", lambda *_: 4)
    project.configure({"a": {}})
    lists = {"answered": ["x"], "empty": [], "padded": [-1]}
    project.put("a", {"1.jsonl": formats.jsonl([{"qid": query, "ids": ids} for query, ids in lists.items()])})
    project.run()
    fetched = nightfuse.open(project.store, cache=tmp_path / "cache")
    project.store.rename(tmp_path / "away")
    restarted = nightfuse.open(project.store, cache=tmp_path / "cache")
    for reader in (fetched, restarted):
        assert reader.top_k("empty") == []
        found = reader.top_k_many([*lists, "other"])
        assert {query: len(hits) for query, hits in found.items()} == {"answered": 1, "empty": 0, "padded": 0}
        with pytest.raises(UnknownQueryError):
            reader.top_k("other")


def test_warm_lookups_a_copy_and_a_release_id_give_the_same_hits(project, monkeypatch, tmp_path):
    monkeypatch.setattr(sizing, "choose_bucket_count", lambda *_: 4)
    project.configure(fusion={"score_details": True})
    runs = project.fill()
    first = project.run().release_id
    cold = nightfuse.open(project.store).top_k_many(runs["a"], 100)
    project.run(k=1)
    for reader in (
        nightfuse.open(project.store, first[:8]),
        nightfuse.open(project.store, first, cache=tmp_path / "c"),
    ):
        assert [{query: reader.top_k(query, 100) for query in cold} for _ in range(4)] == 4 * [cold]


def test_a_damaged_copy_is_fetched_again_and_never_served(project, tmp_path):
    runs, cache = project.fill(), tmp_path / "cache"
    project.run()
    project.snapshot().delta.delete("doc_id = 'd1'")

    def served():
        found = nightfuse.open(project.store, cache=cache).top_k_many(runs["a"], 100)
        return {query: [(hit.doc_id, hit.score) for hit in hits] for query, hits in found.items()}

    for _ in range(2):
        assert served() == oracle.without(oracle.rrf(runs), "d1")
        flip(max((path for path in cache.glob("*/*") if not path.suffix), key=lambda path: path.stat().st_size), 2000)
    project.store.rename(tmp_path / "away")
    with pytest.raises(NightfuseError, match="Nothing is published"):
        served()
