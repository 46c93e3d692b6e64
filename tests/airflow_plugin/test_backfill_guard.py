"""Which of Airflow's own backfills are refused. tests/end_to_end/test_backfill_forms.py tries the real form."""

import json

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.testclient import TestClient

from nightfuse_airflow.backfill_guard import FORM_MARKER, BackfillGuard

OURS = {"schema": {FORM_MARKER: "nightfuse_shop_backfill"}}
THEIRS = {"schema": {}}
PARAMS_BY_DAG = {
    "search": {"top_k": THEIRS, "night": THEIRS, "fuse.weight_a": OURS, "fuse.skip_audit": OURS},
    "unrelated": {"top_k": THEIRS},
    "without_params": None,
}


def describe_dag(request):
    dag_id = request.path_params["dag_id"]
    if dag_id not in PARAMS_BY_DAG or request.headers.get("authorization") != "Bearer dummy":
        return Response(status_code=403)
    return JSONResponse({"params": PARAMS_BY_DAG[dag_id]})


async def echo(request):
    return Response(await request.body())


@pytest.fixture
def client():
    routes = [Route("/api/v2/dags/{dag_id}/details", describe_dag), Route("/api/v2/backfills", echo, methods=["POST"])]
    headers = {"Authorization": "Bearer dummy"}
    return TestClient(BackfillGuard(Starlette(routes=routes)), base_url="http://127.0.0.1", headers=headers)


@pytest.mark.parametrize(
    ("conf", "reprocess"),
    [
        (None, "none"),
        (None, "completed"),
        ({"fuse.weight_a": 0}, "completed"),
        ({"fuse.skip_audit": True}, "failed"),
        ({"fuse.dry_run": True}, "completed"),
    ],
)
def test_a_backfill_that_could_lose_its_settings_is_refused(client, conf, reprocess):
    request = {"dag_id": "search", "dag_run_conf": conf, "reprocess_behavior": reprocess}
    response = client.post("/api/v2/backfills", json=request)
    assert response.status_code == 400 and "nightfuse_shop_backfill" in response.json()["detail"]


@pytest.mark.parametrize(
    "body",
    [
        {"dag_id": "search", "reprocess_behavior": "completed"},
        {"dag_id": "search", "dag_run_conf": {"fuse.weight_a": 2}},
        {
            "dag_id": "search",
            "dag_run_conf": {"top_k": 5, "fuse.weight_a": None, "fuse.skip_audit": False},
            "reprocess_behavior": "completed",
        },
        {"dag_id": "unrelated", "dag_run_conf": None},
        {"dag_id": "without_params", "dag_run_conf": None},
        {"dag_id": "missing", "dag_run_conf": None},
        {"dag_id": "search", "dag_run_conf": "not an object"},
        ["not an object"],
    ],
)
def test_any_other_request_reaches_airflow_unchanged(client, body):
    content = json.dumps(body).encode()
    response = client.post("/api/v2/backfills", content=content)
    assert (response.status_code, response.content) == (200, content)
