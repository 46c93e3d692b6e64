import pytest
from fastapi.testclient import TestClient

import nightfuse as library
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.server import app
from nightfuse.internal.serving.tracker import ReleaseTracker
from nightfuse.internal.takedowns import enforcement
from tests.support import oracle
from tests.support.project import NIGHT, TEXTS
from tests.support.service import serving
from tests.support.waiting import until


def client_of(project, token=None):
    reader = library.open(project.store, cache=project.root / "cache")
    return TestClient(app.create_app(reader._tracker, token), "http://localhost")


def pairs(hits):
    return [(hit["doc_id"], hit["score"]) for hit in hits]


def test_lookups_batches_and_live_fusion(project):
    fusion = {"method": "sum", "top_k": 5}
    project.configure({"a": {}, "b": {"weight": 3}}, texts=TEXTS, fusion=fusion)
    project.write_texts()
    runs = project.fill()
    release_id = project.run().release_id
    enforcement.block(project.stored, ["d3"], False, None, None)
    client, expected = client_of(project), project.published()
    about = {"night": str(NIGHT), "release_id": release_id, "degraded": False}

    doc, score = expected["q1"][0]
    hit = {"doc_id": doc, "rank": 1, "score": score}
    assert client.get("/v1/top_k?query_id=q1&k=1").json() == about | {"hits": [hit]}
    assert client.get("/v1/top_k?question=WHAT+is+1&k=1&texts=true").json()["hits"] == [
        hit | {"text": f"text of {doc}"}
    ]
    batch = client.post("/v1/top_k", json={"query_ids": [*expected, 7]}).json()
    assert ({query: pairs(hits) for query, hits in batch["results"].items()}, batch["unknown"]) == (expected, ["7"])
    batch = client.post("/v1/top_k", json={"questions": ["what is 1", "q1"], "k": 1}).json()
    assert batch == about | {"results": {"what is 1": [hit]}, "unknown": ["q1"]}

    for query, hits in expected.items():
        live = {m: [{"doc_id": doc, "score": 1 / rank} for doc, rank in run[query].items()] for m, run in runs.items()}
        assert pairs(client.post("/v1/fuse", json={"rankings": live, "k": len(hits)}).json()["hits"]) == hits
    assert client.post("/v1/fuse", json={"rankings": {"a": live["a"]}}).json()["degraded"] is True

    for reply, status, words in [
        (client.get("/v1/top_k?query_id=other"), 404, "not in the night"),
        (client.get("/v1/top_k?question=q1"), 404, "not in the night"),
        (client.get("/v1/top_k"), 422, "either"),
        (client.get("/v1/top_k?query_id=q1&top_k=3"), 422, "unknown setting"),
        (client.get("/v1/top_k?query_id=q1&query_id=q2"), 422, "twice"),
        (client.get("/v1/top_k?query_id=%ff"), 422, "UTF-8"),
        (client.get("/v1/top_k?query_id=q1&k=1001"), 422, "1000"),
        (client.post("/v1/top_k", json={"query_ids": ["q"] * 1001}), 422, "1000"),
        (client.post("/v1/top_k", json={"query_ids": ["q"] * 51, "k": 1000}), 422, "50,000"),
        (client.post("/v1/top_k", json={"query_ids": [1.0]}), 422, "string"),
        (client.post("/v1/top_k", content="{"), 422, "not JSON"),
        (client.post("/v1/fuse", content=iter([b" " * 2**20, b"{}"])), 413, "1,048,576"),
        (client.post("/v1/fuse", json={"rankings": {"c": ["x"]}}), 422, "unknown model"),
        (client.post("/v1/fuse", json={"rankings": {"a": ["x"]}}), 422, "no scores"),
        (client.post("/v1/fuse", json={"rankings": {"a": [hit | {"rank": 2}, hit]}}), 422, "out of order"),
        (client.get("/health", headers={"Host": "rebound.example"}), 403, "token_variable"),
    ]:
        assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text
    metrics = client.get("/metrics").text
    assert (
        'nightfuse_request_seconds_count{route="GET /v1/top_k",status="404"} 2.0' in metrics and release_id in metrics
    )
    described = client.get("/openapi.json")
    assert set(described.json()["paths"]) == {"/v1/search", "/v1/top_k", "/v1/fuse", "/health", "/metrics"}
    assert "$defs/" not in described.text and client.get("/docs").status_code == 200


def test_every_route_and_field_is_described_for_the_reference(project):
    openapi = app.create_app(ReleaseTracker(project.stored), None).openapi()
    routes = [route for methods in openapi["paths"].values() for route in methods.values()]
    bodies = [
        route["requestBody"]["content"]["application/json"]["schema"] for route in routes if "requestBody" in route
    ]
    # The schema of "any JSON value" is empty.
    models = [*filter(None, openapi["components"]["schemas"].values()), *bodies]
    models += [model for body in bodies for model in body.get("$defs", {}).values()]
    fields = [field for model in models for field in model["properties"].values()]
    parameters = [parameter for route in routes for parameter in route.get("parameters", [])]
    assert bodies and parameters
    assert [part for part in routes + models + fields + parameters if not part.get("description")] == []


def test_a_token_guards_all_data(project):
    project.fill()
    project.run()
    client = client_of(project, "dummy")
    for path in ("/v1/top_k?query_id=q1", "/metrics"):
        codes = [
            client.get(path, headers={"Authorization": given}).status_code for given in ("", "Bearer x", "Bearer dummy")
        ]
        assert codes == [401, 401, 200]
    assert client.get("/health").status_code == 200 and "security" in client.get("/openapi.json").json()


@pytest.mark.parametrize(("serve", "words"), [({}, "token_variable"), ({"token_variable": "UNSET_TOKEN"}, "is empty")])
def test_it_does_not_listen_for_others_without_a_token(project, nightfuse, serve, words):
    project.configure(serve=serve)
    said = nightfuse("serve", "--host", "0.0.0.0")
    assert said.code == 1 and words in said.err


def test_it_follows_the_store_and_serves_on_without_it(project):
    project.configure(texts=TEXTS)
    project.write_texts()
    fused, away = oracle.rrf(project.fill()), project.root / "away"

    def top(client):
        reply = client.get("/v1/top_k?question=what+is+1&k=100&texts=1")
        return pairs(reply.json()["hits"]) if reply.status_code == 200 else reply.status_code

    with serving(project) as client:
        assert top(client) == 503
        project.run()
        until(lambda: top(client) == fused["q1"])
        enforcement.block(project.stored, [doc := fused["q1"][0][0]], False, None, None)
        until(lambda: top(client) == oracle.without(fused, doc)["q1"])
        project.store.rename(away)
        until(lambda: not client.get("/health").json()["following"])
        assert top(client) == fused["q1"][1:]
    with serving(project) as client:
        assert top(client) == fused["q1"][1:] and client.get("/v1/top_k?query_id=x").status_code == 404
        away.rename(project.store)
        rollback(project.stored, NIGHT)
        until(lambda: top(client) == client.get("/health").status_code == 503)


def test_an_ambiguous_question_is_unknown_and_does_not_fail_a_batch(project):
    project.configure(texts=TEXTS)
    project.write_texts(questions={f"q{n}": f"What is {max(n, 1)}?" for n in range(20)})
    project.fill()
    project.run()
    client = client_of(project)
    reply = client.get("/v1/top_k?question=What+is+1?")
    assert reply.status_code == 404 and "ambiguous" in reply.json()["detail"]
    batch = client.post("/v1/top_k", json={"questions": ["What is 1?", "What is 2?"]}).json()
    assert (list(batch["results"]), batch["unknown"]) == (["What is 2?"], ["What is 1?"])
