"""The DAGs that `create_dags` and `NightfuseTaskGroup` build. tests/end_to_end/test_platform.py runs them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import TEXTS, Project

PROJECT_DAG_FILE = Path(__file__).parents[2] / "dags/nightfuse_nightly.py"
# Airflow reads its settings on import, so the DAGs are built in a process of their own.
SCRIPT = """
import json, runpy, sys
from datetime import UTC, datetime
from types import SimpleNamespace
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG
from airflow.serialization import serialized_objects
from nightfuse import NightfuseError, Project
from nightfuse_airflow import NightfuseTaskGroup, create_dags
from nightfuse_airflow.backfill_guard import find_refusal
from nightfuse_airflow.run_request import RequestSource

def notify(context): ...

def serialize(dag):
    serializer = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    return json.dumps(serializer.to_dict(dag), sort_keys=True)

def refusal(call, *arguments, **keywords):
    try:
        with DAG("refused"):
            call(*arguments, **keywords)
    except NightfuseError as error:
        return str(error)

def describe(dag):
    tasks = {
        task.task_id: {
            "retries": task.retries, "queue": task.queue, "rule": task.trigger_rule, "past": task.depends_on_past,
            "pushes": getattr(task, "do_xcom_push", None),
            "upstream": sorted(task.upstream_task_ids),
            "on_failure": [callback is notify for callback in task.on_failure_callback],
            "on_success": [callback is notify for callback in task.on_success_callback],
        }
        for task in dag.topological_sort()
    }
    return {
        "id": dag.dag_id, "tasks": tasks, "tags": sorted(dag.tags), "params": list(dag.params),
        "scheduled": dag.timetable.can_be_scheduled, "notifies": dag.on_failure_callback is notify,
        "serialized": serialize(dag),
    }

found = {"default": describe(create_dags()["nightly"]), "copy": describe(create_dags("copy/nightfuse.yaml")["nightly"])}
found["heavy"] = sorted({"pyarrow", "deltalake", "pyspark", "numba", "kubernetes"} & sys.modules.keys())
runpy.run_path(sys.argv[1])
callbacks = {"on_failure_callback": notify, "on_success_callback": notify}
defaults = {"retries": 5, "depends_on_past": True, "do_xcom_push": False, **callbacks}
dags = create_dags(schedule="@hourly", default_args=defaults, tags="mine", on_failure_callback=notify)
found["custom"] = {kind: describe(dag) for kind, dag in dags.items()}

with DAG("search", params={"top_k": 3}, default_args={"retries": 7, "queue": "light", "do_xcom_push": False}) as search:
    group = NightfuseTaskGroup(trigger_rule="one_success", **callbacks)
    EmptyOperator(task_id="embed") >> group >> EmptyOperator(task_id="warm")
    NightfuseTaskGroup("assets.yaml")
found["search"] = describe(search)
found["assets"] = describe(create_dags("assets.yaml")["nightly"])
found["refusals"] = {
    "misspelt": refusal(NightfuseTaskGroup, retrys=1),
    "dag_id": refusal(create_dags, dag_id="mine"),
    "bundle": refusal(create_dags, "bundles/git/versions/abc/nightfuse.yaml"),
}

def read_options(conf, night=None, announced=(), run_type="manual", clear_number=0, has_own_night=False):
    events = {"producer": [SimpleNamespace(extra=extra) for extra in announced]}
    dag_run = SimpleNamespace(conf=conf, run_type=run_type, clear_number=clear_number)
    context = {"dag": search, "dag_run": dag_run, "triggering_asset_events": events}
    return RequestSource("nightfuse.", has_own_night=has_own_night).read_options(Project().config, context, night)

announced = [{"night": "2026-01-03"}, {}, {"night": "2026-01-02"}]
found["options"] = read_options({"top_k": 3, "nightfuse.k": 20, "nightfuse_shop.k": 5})
found["refusals"]["conf"] = refusal(read_options, {"nightfuse.wieght_a": 2})
found["refusals"]["no prefix"] = refusal(read_options, {"dry_run": True})
found["refusals"]["other prefix"] = refusal(read_options, {"nightfuse_typo.dry_run": True})
found["refusals"]["no night"] = refusal(read_options, {}, has_own_night=True)
reprocessed = {"run_type": "backfill", "clear_number": 1}
found["refusals"]["old conf"] = refusal(read_options, {"nightfuse.weight_a": 0}, **reprocessed)
found["reprocessed"] = read_options({"top_k": 3, "nightfuse.k": None, "nightfuse.republish": False}, **reprocessed)
params = {name: {"schema": search.params.get_param(name).schema} for name in search.params}
found["refusals"]["unticked"] = find_refusal({"dag_run_conf": None}, params)
found["nights"] = [
    read_options({"night": "2026-01-05"}, "2026-01-04", announced)["night"],
    read_options({"night": None}, "2026-01-04", announced)["night"],
    read_options({}, None, announced)["night"],
]
print(json.dumps(found, default=str))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """What `SCRIPT` found out about the DAGs."""
    project = Project(tmp_path_factory.mktemp("library"), engine="local")
    in_bundle = project.root / "bundles/git/versions/abc"
    in_bundle.mkdir(parents=True)
    shutil.copy(project.file, in_bundle)
    project.configure(name="shop", schedule={"assets": ["e5_dump", "s3://dumps/bm25"]})
    project.file.rename(project.root / "assets.yaml")
    project.configure(
        {model: {"path": f"/dumps/{model}/{{night}}"} for model in "ab"},
        store="/store",
        texts=TEXTS,
        rerank={"method": "keyword"},
        sinks={"custom": {"mine": {"use": "mine:Sink", "options": {"password": "hush-1"}}}},
        spark={"conf": {"spark.password": "hush-2"}},
        airflow={"queue": "heavy"},
    )
    (project.root / "copy").mkdir()
    shutil.copy(project.file, project.root / "copy")

    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    environment["AIRFLOW_HOME"] = str(project.root)
    environment["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH"] = str(project.root / "bundles")
    (project.root / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", str(PROJECT_DAG_FILE)]
    done = subprocess.run(command, cwd=project.root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_the_projects_dag_file_lists_the_real_tasks_in_their_order(found):
    listed = re.findall(r"^    (\S+)  ", PROJECT_DAG_FILE.read_text(), re.MULTILINE)
    real = [re.sub(r"_[ab]$", "_<model>", task) for task in found["default"]["tasks"]]
    assert listed == list(dict.fromkeys(real))


def test_building_the_dags_imports_no_heavy_library(found):
    assert found["heavy"] == []


def test_the_stored_dag_is_the_same_in_any_folder_and_holds_no_secret(found):
    assert found["default"]["serialized"] == found["copy"]["serialized"]
    assert "hush" not in found["default"]["serialized"]


def test_only_the_nightly_dag_gets_the_schedule_but_all_get_the_callbacks(found):
    for kind, dag in found["custom"].items():
        assert dag["id"] == f"nightfuse_{kind}" and dag["tags"] == ["mine", "nightfuse"] and dag["notifies"]
        assert dag["scheduled"] == (kind == "nightly")
        assert {task["past"] for task in dag["tasks"].values()} == {kind == "nightly"}


def test_a_users_callbacks_are_called_as_well_as_ours(found):
    for publish in (found["custom"]["nightly"]["tasks"]["publish"], found["search"]["tasks"]["nightfuse.publish"]):
        assert publish["on_failure"] == publish["on_success"] == [True, False]


def test_default_args_cannot_keep_the_tasks_from_finding_their_run(found):
    assert found["custom"]["nightly"]["tasks"]["resolve_night"]["pushes"]
    assert found["search"]["tasks"]["nightfuse.resolve_night"]["pushes"]


def test_a_rollback_is_never_retried(found):
    assert found["custom"]["nightly"]["tasks"]["fuse"]["retries"] == 5
    assert found["custom"]["rollback"]["tasks"]["rollback"]["retries"] == 0


def test_the_group_has_one_way_in_and_one_way_out(found):
    tasks = found["search"]["tasks"]
    assert [name for name, task in tasks.items() if "embed" in task["upstream"]] == ["nightfuse.resolve_night"]
    assert [name for name, task in tasks.items() if task["rule"] == "one_success"] == ["nightfuse.resolve_night"]
    assert tasks["warm"]["upstream"] == ["nightfuse.result"]


def test_the_group_takes_its_retries_from_the_dag_and_its_queue_from_the_config(found):
    fuse = found["search"]["tasks"]["nightfuse.fuse"]
    assert (fuse["retries"], fuse["queue"]) == (7, "heavy")


def test_the_groups_fields_are_kept_apart_from_the_users_params(found):
    assert {"top_k", "night", "nightfuse.top_k", "nightfuse_shop.top_k"} <= set(found["search"]["params"])
    assert found["options"] == {"weights": {}, "k": 20, "night": None}


def test_airflows_own_backfill_of_a_users_dag_is_refused_only_for_our_fields(found):
    assert "nightfuse_backfill" in found["refusals"]["unticked"]
    assert "sets weight_a" in found["refusals"]["old conf"]
    assert found["reprocessed"]["republish"] is False


def test_the_form_outranks_the_argument_which_outranks_the_latest_announced_night(found):
    assert found["nights"] == ["2026-01-05", "2026-01-04", "2026-01-03"]


def test_the_schedule_refers_to_assets_by_name_or_uri(found):
    timetable = json.dumps(json.loads(found["assets"]["serialized"])["dag"]["timetable"])
    assert all(part in timetable for part in ("asset_all", '"name": "e5_dump"', '"uri": "s3://dumps/bm25"'))


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("misspelt", "'retries'"),
        ("dag_id", "`name`"),
        ("bundle", "would be lost"),
        ("conf", "'weight_a'"),
        ("no prefix", "`nightfuse.dry_run`"),
        ("other prefix", "`nightfuse.dry_run`"),
        ("no night", "`night` is empty"),
    ],
)
def test_a_mistake_is_refused(found, mistake, words):
    assert words in found["refusals"][mistake]
