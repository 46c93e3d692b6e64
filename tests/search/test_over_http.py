import json
from datetime import timedelta
from threading import Event, Thread

import pytest
from fastapi.testclient import TestClient

import nightfuse as library
from nightfuse.internal.rag.encoders import ReleaseEncoders
from nightfuse.internal.search.misses import MissRecorder
from nightfuse.internal.server import app, messages
from nightfuse.internal.store import miss_files
from nightfuse.internal.store.records import now
from tests.support.live_lists import NO_AUDIT, TEXTS, LiveLists, in_table
from tests.support.project import write_files
from tests.support.searching import files_holding
from tests.support.service import serving


def client_of(project, recorder=None):
    live = app.LiveSetup(ReleaseEncoders(project.config).list_retrievers, project.config.rerank, timeout=60)
    return TestClient(app.create_app(library.open(project.store)._tracker, None, live, recorder), "http://localhost")


def test_lists_in_the_request_give_the_tables_answer(project):
    data = LiveLists(project).publish(rerank={"method": "keyword"})
    client, question = client_of(project), data.questions[0]
    rankings = {model: data.retriever(model)(question, 100) for model in "abc"}

    def search(**body):
        return client.post("/v1/search", json={"question": question, "k": 3, "where": {"lang": "en"}} | body)

    table, live = search(question=in_table(question)).json(), search(rankings=rankings).json()
    assert (table["source"], live) == ("table", table | {"source": "live"})
    assert table["hits"] and all(hit["metadata"]["lang"] == "en" and hit["text"] for hit in table["hits"])
    partial = search(rankings={"a": rankings["a"], "b": []}).json()
    assert (partial["degraded"], partial["left_out"]) == (True, {"c": "has no retriever"})
    for reply, status, words in [
        (search(), 404, "not in the night"),
        (search(question=" "), 422, "empty"),
        (search(scope=""), 422, "scope"),
        (search(where={"url": "x"}), 422, "unknown field"),
        (search(rankings={"e5": ["x"]}), 422, "unknown model"),
        (search(rankings={"a": [""]}), 422, "empty"),
        (search(filter={}), 422, "unknown setting"),
        (client.post("/v1/search?scope=acme", json={"question": question}), 422, "in the body"),
        (client.post("/v1/top_k?scope=acme", json={"query_ids": ["q1"]}), 422, "in the body"),
    ]:
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    metrics = client.get("/metrics").text
    for line in ("table_hits_total 1.0", "table_misses_total 5.0", "degraded_searches_total 1.0"):
        assert f"nightfuse_{line}" in metrics


def test_the_encoders_search_the_corpus_but_never_for_a_scope(project):
    data = LiveLists(project).publish({"a": {"encoder": "bm25"}, "b": {}, "c": {}})
    with (project.root / "corpus.jsonl").open("a") as corpus:
        corpus.write('{"_id": "new", "text": "A geyser", "lang": "is", "year": 2026}\n')
    client = client_of(project)
    [hit] = client.post("/v1/search", json={"question": "geyser or lava", "where": {"lang": "is"}}).json()["hits"]
    assert (hit["doc_id"], hit["text"], hit["metadata"]) == ("new", "A geyser", {"lang": "is", "year": 2026})
    refusal = client.post("/v1/search", json={"question": "geyser", "scope": "acme"})
    assert refusal.status_code == 422 and "cannot take a `scope`" in refusal.text

    (project.root / "corpus.jsonl").rename(project.root / "away")
    failure = client_of(project).post("/v1/search", json={"question": "geyser"})
    assert failure.status_code == 503 and "could not search" in failure.text and str(project.root) not in failure.text

    (project.root / "away").rename(project.root / "corpus.jsonl")
    scoped = [{"_id": f"q{n}", "text": question, "scope": "acme"} for n, question in enumerate(data.questions)]
    write_files(project.root, {"queries.jsonl": "\n".join(map(json.dumps, scoped))})
    project.run(skip_audit=NO_AUDIT)
    refusal = client_of(project).post("/v1/search", json={"question": "geyser"})
    assert refusal.status_code == 422 and "another tenant" in refusal.text


@pytest.mark.parametrize("route", ["/v1/fuse", "/v1/search"])
def test_a_large_request_does_not_hold_up_the_others(project, monkeypatch, route):
    data = LiveLists(project).publish()
    is_parsing, may_go_on, was_released = Event(), Event(), []
    from_json = messages.from_json

    def parse_slowly(body):
        if len(body) > 100_000:
            is_parsing.set()
            was_released.append(may_go_on.wait(20))
        return from_json(body)

    monkeypatch.setattr(messages, "from_json", parse_slowly)
    question = {"question": "New?"} if route == "/v1/search" else {}
    with client_of(project) as client:  # All requests now share one event loop.
        body = question | {"rankings": {"a": list(range(30_000))}}
        large = Thread(target=client.post, args=[route], kwargs={"json": body})
        large.start()
        assert is_parsing.wait(60)
        replies = [
            client.get("/v1/top_k?query_id=q1"),
            client.post("/v1/search", json={"question": in_table(data.questions[0])}),
            client.post(route, json=question | {"rankings": {"a": ["d1"]}}),
        ]
        may_go_on.set()
        large.join()
    assert ([reply.status_code for reply in replies], was_released) == ([200] * 3, [True])


def test_missed_questions_are_listed_for_the_producers_until_they_are_erased(project, nightfuse):
    data = LiveLists(project).publish(serve={"record_misses": True})
    with serving(project) as client:
        for question in ["Where is my zebra?", "Where is my zebra?", "where is my  zebra", "Rare", "Why?", "Why?"]:
            client.post("/v1/search", json={"question": question})
        for _ in range(2):
            client.get("/v1/top_k", params={"question": "Why?", "scope": "acme"})
            client.post("/v1/top_k", json={"questions": ["Why?", in_table(data.questions[0])]})
            client.get("/v1/top_k?query_id=only-an-id")

    def listed(*arguments):
        rows = map(json.loads, nightfuse("misses", *arguments).out.splitlines())
        return [(row["text"], row.get("scope"), row["count"]) for row in rows]

    assert listed() == [("Why?", None, 4), ("Where is my zebra?", None, 3), ("Why?", "acme", 2)]
    assert listed("--min-count", 1, "--limit", 9)[3:] == [("Rare", None, 1)]
    assert nightfuse("misses", "-o", "queries.jsonl").code == nightfuse("misses", "-o", "x.csv").code == 1

    receipt = library.Project(project.file).erase(["WHERE IS MY ZEBRA"], query=True, yes=True)
    assert "missed questions" in receipt.files and not receipt.warnings
    with MissRecorder(project.stored, timedelta(days=1)) as recorder:
        recorder.record("Where is my zebra", None)
    assert files_holding(project.store, "zebra") == [] and len(listed()) == 2

    # The file is a questions file, and a question that the table has gained is not listed again.
    assert nightfuse("misses", "-o", "missed.jsonl").code == 0
    for model in "abc":
        missed = map(json.loads, (project.root / "missed.jsonl").read_text().splitlines())
        project.dump(model, {row["_id"]: {"d1#0": 1} for row in missed})
    project.configure({model: {} for model in "abc"}, texts=TEXTS | {"queries": "missed.jsonl"})
    project.run(skip_audit=NO_AUDIT)
    assert library.open(project.store).search("why", scope="acme").source == "table" and listed() == []


def test_misses_have_the_columns_that_the_questions_declare(project, nightfuse):
    project.fill()
    project.run()
    project.configure(texts={"queries": {"path": "queries.jsonl", "columns": {"id": "key", "scope": "tenant"}}})
    with MissRecorder(project.stored, timedelta(days=1)) as recorder:
        recorder.record("Why?", "acme")
    row = json.loads(nightfuse("misses", "--min-count", 1).out)
    assert (list(row), row["tenant"]) == (["key", "text", "tenant", "count"], "acme")


def test_misses_are_not_kept_by_default_and_expire(project, nightfuse, monkeypatch):
    LiveLists(project).publish()
    assert client_of(project).post("/v1/search", json={"question": "My zebra?"}).status_code == 404
    said = nightfuse("misses", "--min-count", 1)
    assert (said.out, files_holding(project.store, "zebra")) == ("", []) and "record_misses" in said.err

    with MissRecorder(project.stored, timedelta(days=1)) as recorder:
        recorder.record("My zebra?", None)
        recorder.record("zebra " * 200, None)
    library.Project(project.file).vacuum()
    assert nightfuse("misses", "--min-count", 1).out.count("zebra") == 1 and nightfuse("verify").code == 0
    monkeypatch.setattr(miss_files, "now", lambda: now() + timedelta(days=1, seconds=1))
    assert nightfuse("misses", "--min-count", 1).out == ""
    library.Project(project.file).vacuum()
    assert files_holding(project.store, "zebra") == []


def test_misses_wait_for_a_store_that_is_not_mounted(project):
    LiveLists(project).publish()
    recorder = MissRecorder(project.stored, timedelta(days=1))
    recorder.record("My zebra?", None)
    away = project.store.rename(project.root / "away")
    with pytest.raises(library.NightfuseError):
        recorder.save()
    assert not project.store.exists()
    away.rename(project.store)
    recorder.save()
    assert len(files_holding(project.store, "zebra")) == 1
