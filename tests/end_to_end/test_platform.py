"""Two tables in one Airflow, with remote workers and their stores on S3. The tests share it and run in order."""

import json
import shutil
from pathlib import Path

import polars
import pytest

from tests.support import clouds, oracle
from tests.support.browser import chromium, new_page, sign_in
from tests.support.platform import PASSWORD, platform
from tests.support.project import NIGHT, Project

pytestmark = pytest.mark.slow
ENGINES = {"shop": "spark", "docs": "local", "broken": "local"}
CONSUMER = Path(__file__).parents[2] / "dags/examples/nightfuse_consumer.py"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("platform")
    transport = json.dumps({"type": "file", "log_file_path": str(folder / "lineage.jsonl"), "append": True})
    with (
        clouds.s3() as (access, _),
        platform(folder, access | {"AIRFLOW__OPENLINEAGE__TRANSPORT": transport}) as airflow,
    ):
        airflow.access, airflow.folder, airflow.fused = access, folder, {}
        for name, engine in ENGINES.items():
            (folder / name).mkdir()
            project = Project(folder / name, engine=engine)
            airflow.fused[name] = oracle.rrf(project.fill(queries=len(name) + len(engine)))
            clouds.upload(project, f"s3://team/{name}", access)
            project.configure(
                {model: {"path": f"s3://team/{name}/dumps/{model}/{{night}}"} for model in "ab"},
                name=name,
                store=f"s3://team/{name}/store",
                schedule={"cron": None, "quiet_seconds": 0},
                airflow={"owner": f"{name} team", "pool": "fusing", "queue": "heavy", "tags": ["search"]},
            )
            for role, home in airflow.homes.items():
                config = shutil.copy(project.file, home / f"{name}.yaml")
                airflow.call("nightfuse", "airflow", "install", "-c", config, role=role)
                consumer = CONSUMER.read_text().replace("nightfuse_", f"nightfuse_{name}_")
                (home / f"dags/{name}_consumer.py").write_text(consumer)
            shutil.rmtree(project.root)
        (airflow.homes["control"] / "broken.yaml").write_text("models: [")
        airflow.call("airflow", "db", "migrate")
        airflow.add_user("admin", "Admin")
        airflow.start("api-server", port=airflow.port)
        airflow.start("dag-processor")
        airflow.start("scheduler", "--skip-serve-logs")
        airflow.start("celery", "worker", "--skip-serve-logs", "--queues", "heavy,default", "-c", "2", role="worker")
        airflow.api = airflow.client("admin")
        airflow.api.post("/api/v2/pools", json={"name": "fusing", "slots": 4}).raise_for_status()
        airflow.until(lambda: len(airflow.api.get("/api/v2/dags").json()["dags"]) == 2 * 5 + 3)
        yield airflow


def runs_of(live, dag):
    return live.api.get(f"/api/v2/dags/{dag}/dagRuns").json()["dag_runs"]


def ended(live, dag):
    return live.until(lambda: {run["state"] for run in runs_of(live, dag)} & {"success", "failed"})


def test_each_table_is_published_by_the_worker_and_wakes_only_its_own_consumer(live):
    for woken, name in enumerate(["docs", "shop"], 1):
        dag, conf = f"nightfuse_{name}_nightly", {"logical_date": None, "conf": {"night": str(NIGHT)}}
        run = live.api.post(f"/api/v2/dags/{dag}/dagRuns", json=conf).raise_for_status().json()
        assert ended(live, dag) == ended(live, f"nightfuse_{name}_consumer") == {"success"}
        assert sum(len(runs_of(live, f"nightfuse_{each}_consumer")) for each in ENGINES) == woken
        options = live.access | {"AWS_ALLOW_HTTP": "true"}
        rows = polars.read_delta(f"s3://team/{name}/store/fused", storage_options=options).to_dicts()
        assert oracle.ranking_of(rows) == live.fused[name]

        tasks = f"/api/v2/dags/{dag}/dagRuns/{run['dag_run_id']}/taskInstances"
        assert {(task["pool"], task["queue"]) for task in live.api.get(tasks).json()["task_instances"]} == {
            ("fusing", "heavy")
        }
        link = live.api.get(f"{tasks}/publish/links").json()["extra_links"]["Report"]
        assert f"Night {NIGHT}" in live.api.get(f"http://127.0.0.1:{live.port}{link}").text
        about = live.api.get(f"/api/v2/dags/{dag}").json()
        assert (about["owners"], {tag["name"] for tag in about["tags"]}) == (
            [f"{name} team"],
            {"nightfuse", "search", name},
        )
    assert not list((live.homes["control"] / "logs").glob("dag_id=*"))


def test_a_broken_config_takes_down_only_its_own_dags(live):
    errors = live.api.get("/api/v2/importErrors").json()["import_errors"]
    assert {error["filename"] for error in errors} == {"nightfuse_broken_nightly.py"}


def test_a_run_reports_its_dumps_and_its_table(live):
    events = map(json.loads, (live.folder / "lineage.jsonl").read_text().splitlines())
    (event,) = (
        e for e in events if (e["job"]["name"], e["eventType"]) == ("nightfuse_shop_nightly.publish", "COMPLETE")
    )
    inputs, outputs = ({(one["namespace"], one["name"]) for one in event[side]} for side in ("inputs", "outputs"))
    assert inputs == {("s3://team", f"shop/dumps/{model}/{NIGHT}") for model in "ab"}
    assert outputs == {("s3://team", "shop/store/fused")}


def test_a_tables_pages_are_open_only_to_those_who_may_read_its_dag(live):
    live.call("airflow", "roles", "create", "shop")
    live.call("airflow", "roles", "add-perms", "shop", "-a", "can_read", "-r", "DAG:nightfuse_shop_nightly", "Website")
    live.add_user("reader", "shop")
    reader = live.client("reader")
    for page in ("/", "/explain?query_id=q1"):
        assert [reader.get(f"/nightfuse/tables/{name}{page}").status_code for name in ("shop", "docs")] == [200, 403]
    front = reader.get("/nightfuse/", follow_redirects=True)
    assert str(front.url) == f"{live.url}/nightfuse/tables/shop/" and "docs" not in front.text

    with chromium() as browser:
        page = new_page(browser)
        page.goto(f"{live.url}/nightfuse/tables/shop/explain?query_id=q1")
        sign_in(page, "reader", PASSWORD)
        page.locator(".hit").first.wait_for()
        for link in (page.locator("nav a").last, page.locator("nav a").first, page.locator("circle").first):
            with page.expect_navigation() as arrival:
                link.click()
            assert arrival.value.ok and page.url.startswith(f"{live.url}/nightfuse/tables/shop/")
        assert page.goto(f"{live.url}/nightfuse/tables/docs/").status == 403 and "may not read" in page.content()
