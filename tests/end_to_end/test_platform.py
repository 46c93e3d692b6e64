"""Several tables in one Airflow, with nightfuse from its wheel, a remote worker and stores on S3.

The table `search` is published by a user's own DAG from a git bundle. The tests share the Airflow and run in order.
"""

import json
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import polars
import pytest
from psycopg.rows import dict_row

from tests.support import clouds, guarded_s3, oracle
from tests.support.browser import chromium, new_page, sign_in
from tests.support.platform import PASSWORD, platform
from tests.support.project import NIGHT, TEXTS, Project, write_files
from tests.support.wheel import install_wheel

pytestmark = pytest.mark.slow
HELD = NIGHT + timedelta(days=1)
INSTALLED = ("shop", "docs", "broken")
CONSUMER = Path(__file__).parents[2] / "dags/examples/nightfuse_consumer.py"
USERS_DAG = """
from pathlib import Path

from airflow.sdk import DAG, Asset, task

from nightfuse_airflow import NightfuseTaskGroup, create_dags

HERE = Path(__file__).parent
create_dags(HERE / "assets.yaml")


def notify(context):
    Path({notifications!r}, context["ti"].task_id).touch()


with DAG("producer"):

    @task(outlets=[Asset("questions")])
    def collect(params=None, outlet_events=None):
        outlet_events[Asset("questions")].extra = dict(params)

    collect()

with DAG("search", schedule=[Asset("questions")]):

    @task
    def embed(params=None):
        import nightfuse

        assert "/wheel/" in nightfuse.__file__

    @task
    def warm_cache(night, release_id):
        return f"{{night}} {{release_id}}"

    fusion = NightfuseTaskGroup(config=HERE / "nightfuse.yaml", on_failure_callback=notify, retries=0)
    embed() >> fusion >> warm_cache(fusion.night, fusion.release_id)
"""


def commit_users_repository(folder, s3):
    """Create a git repository with a user's DAG, its configs and its texts, and upload the dumps that they name."""
    (folder / "repository").mkdir()
    (folder / "notifications").mkdir()
    project = Project(folder / "repository")
    project.fused = oracle.rrf(project.fill())
    project.dump("a", {"other": {"x": 1}}, HELD)
    project.dump("b", oracle.random_run("b"), HELD)
    project.write_texts()
    project.connection = json.loads(s3.create("search"))
    for path in sorted(project.root.glob("dumps/*/*/*"), reverse=True):
        s3.client("search").upload_file(path, "search", str(path.relative_to(project.root)))
    shutil.rmtree(project.root / "dumps")

    models = {model: {"path": f"s3://search/dumps/{model}/{{night}}"} for model in "ab"}
    shared = {"connections": {"s3://search": "search_s3"}, "engine": "local"}
    project.configure(models, name="assets", store="s3://search/other", schedule={"assets": ["questions"]}, **shared)
    project.file.rename(project.root / "assets.yaml")
    sinks = {"postgres": {"connection": "search_db"}}
    shared["engine"] = "spark"
    project.configure(models, name="search", store="s3://search/store", texts=TEXTS, sinks=sinks, **shared)
    write_files(project.root, {"search.py": USERS_DAG.format(notifications=str(folder / "notifications"))})
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "--initial-branch", "main"], ["add", "."], ["commit", "--message", "Add the DAG"]):
        subprocess.run([*git, *arguments], cwd=project.root, check=True)
    return project


def describe_bundles(repository):
    git_arguments = {"repo_url": str(repository), "tracking_ref": "main"}
    local = {"name": "dags-folder", "classpath": "airflow.dag_processing.bundles.local.LocalDagBundle", "kwargs": {}}
    git = {"name": "git", "classpath": "airflow.providers.git.bundles.git.GitDagBundle", "kwargs": git_arguments}
    return json.dumps([local, git])


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("platform")
    transport = json.dumps({"type": "file", "log_file_path": str(folder / "lineage.jsonl"), "append": True})
    variables = {
        "AIRFLOW__OPENLINEAGE__TRANSPORT": transport,
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": describe_bundles(folder / "repository"),
        "PYTHONPATH": str(install_wheel(folder / "wheel")),
    }
    with (
        clouds.s3() as (access, _),
        guarded_s3.running() as private_s3,
        platform(folder, access | variables) as airflow,
    ):
        airflow.search = commit_users_repository(folder, private_s3)
        airflow.access, airflow.folder, airflow.fused = access, folder, {}
        for number, name in enumerate(INSTALLED):
            (folder / name).mkdir()
            project = Project(folder / name, engine="local")
            airflow.fused[name] = oracle.rrf(project.fill(queries=8 + number))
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
        expected_dags = {"search", "nightfuse_shop_nightly", "nightfuse_docs_nightly"}
        expected_dags |= {f"nightfuse_{name}_consumer" for name in INSTALLED}
        airflow.until(
            lambda: expected_dags <= {dag["dag_id"] for dag in airflow.api.get("/api/v2/dags").json()["dags"]}
        )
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
        assert sum(len(runs_of(live, f"nightfuse_{each}_consumer")) for each in INSTALLED) == woken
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


def announce(live, night):
    """Have the producer update its Asset, and return the tasks of the run of the user's DAG that this starts."""
    count = len(runs_of(live, "search"))
    conf = {"logical_date": None, "conf": {"night": str(night)}}
    live.api.post("/api/v2/dags/producer/dagRuns", json=conf).raise_for_status()
    live.until(lambda: sum(run["state"] in ("success", "failed") for run in runs_of(live, "search")) > count)
    run = max(runs_of(live, "search"), key=lambda run: run["run_after"])
    assert run["run_type"] == "asset_triggered"
    tasks = live.api.get(f"/api/v2/dags/search/dagRuns/{run['dag_run_id']}/taskInstances").json()["task_instances"]
    return run, {task["task_id"]: task["state"] for task in tasks}


def test_a_users_dag_from_git_publishes_the_announced_night_with_secrets_from_connections(live, database):
    s3, about = live.search.connection, database.info
    sink = {"conn_type": "postgres", "host": about.host, "port": about.port, "schema": about.dbname}
    sink |= {"connection_id": "search_db", "login": about.user, "password": about.password}
    for connection in (s3 | {"connection_id": "search_s3", "extra": json.dumps(s3["extra"])}, sink):
        live.api.post("/api/v2/connections", json=connection).raise_for_status()

    run, states = announce(live, NIGHT)
    assert set(states.values()) == {"success"}, states
    rows = database.cursor(row_factory=dict_row).execute("SELECT * FROM nightfuse_search_fused").fetchall()
    assert oracle.ranking_of(rows) == live.search.fused
    result = f"/api/v2/dags/search/dagRuns/{run['dag_run_id']}/taskInstances/warm_cache/xcomEntries/return_value"
    assert live.api.get(result).json()["value"] == f"{NIGHT} {rows[0]['release_id']}"
    assert "text of d" in live.api.get("/nightfuse/tables/search/explain?query_id=q1").text
    # This DAG is scheduled by `schedule.assets`. Only the announced night has dumps, so it would wait for any other.
    assert ended(live, "nightfuse_assets_nightly") == {"success"}

    written = [path for home in live.homes.values() for path in home.rglob("*") if path.is_file()]
    assert any("nightfuse_search.fuse" in str(path) for path in written)
    assert [path for path in written if s3["password"].encode() in path.read_bytes()] == []


def test_a_held_night_stops_the_users_later_tasks_and_calls_their_callback(live):
    live.api.patch("/api/v2/dags/nightfuse_assets_nightly", json={"is_paused": True}).raise_for_status()
    run, states = announce(live, HELD)
    assert (run["state"], states["nightfuse_search.audit"]) == ("failed", "failed")
    assert states["warm_cache"] == "upstream_failed"
    assert [path.name for path in (live.folder / "notifications").iterdir()] == ["nightfuse_search.audit"]


def test_airflow_lists_nightfuse_as_a_provider(live):
    providers = live.api.get("/api/v2/providers").json()["providers"]
    assert "nightfuse" in {provider["package_name"] for provider in providers}
    assert "nightfuse" in {plugin["name"] for plugin in live.api.get("/api/v2/plugins").json()["plugins"]}
    # Airflow finds the plugin twice here: in the wheel, and in the checkout that the tests' environment has installed.
    errors = {error["error"] for error in live.api.get("/api/v2/plugins/importErrors").json()["import_errors"]}
    assert errors <= {"Plugin 'nightfuse' already registered, skipping"}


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
