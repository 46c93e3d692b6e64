"""What the nightly DAG's alerts and the preview DAG tell the user."""

import json
import os
import subprocess
import sys

import pytest

import nightfuse
from nightfuse import NightfuseError
from nightfuse_airflow.local import LocalAirflow
from tests.support.project import NIGHT, Project
from tests.support.server import endpoint

ALERTS = {"webhook_variable": "HOOK"}
# Airflow reads its settings on import, so the DAGs are built in a process of its own.
SCRIPT = """
import json, logging, sys
from datetime import UTC, datetime
from types import SimpleNamespace
from nightfuse_airflow.compat import AirflowSkipException
from nightfuse import Project
from nightfuse_airflow import create_dags
from nightfuse_airflow.trigger_form import parse_conf

config, night = sys.argv[1:]
dags = create_dags(config)
nightly, preview = dags["nightly"], dags["preview"]
project = Project(config)
found = {"before_report": sorted(nightly.get_task("report").upstream_task_ids)}
params = {name: preview.params.get_param(name) for name in preview.params}
found["form"] = {name: f"{param.schema['title']}: {param.description}" for name, param in params.items()}
found["options"] = parse_conf(project.config, {"skip_audit": True, "republish": True, "dry_run": True}, False)

for run_type, asked in [("manual", "2999-01-01"), ("manual", None), ("manual", "soon"), ("backfill", "2999-01-01")]:
    dag_run = SimpleNamespace(conf={"night": asked}, run_type=run_type, logical_date=datetime(2026, 2, 3, tzinfo=UTC))
    task = SimpleNamespace(task_id="resolve_night", xcom_pull=lambda task_ids: None)
    first = nightly.get_task("resolve_night")
    (record_failure,) = first.on_failure_callback
    record_failure({"ti": task, "task": first, "dag_run": dag_run, "triggering_asset_events": {}})

for task_id in ("fuse", "report"):
    dag_run = SimpleNamespace(conf={"night": "2026-02-01"}, run_type="manual", logical_date=datetime.now(UTC))
    task = SimpleNamespace(task_id=task_id, xcom_pull=lambda task_ids: "/no/such/store/run.json")
    record_failure({"ti": task, "task": nightly.get_task(task_id), "dag_run": dag_run})


def run_audit(**options):
    run = project.start_run({"night": night, "dry_run": True, **options})
    run.ingest()
    run.size()
    with run.open_engines() as engines:
        for stage in ("compact", "fuse"):
            run.compute(stage, engines)
    audit = preview.get_task("audit").prepare_for_execution()
    audit.run_location = run.location
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logging.getLogger("nightfuse.airflow").addHandler(handler)
    logging.getLogger("nightfuse.airflow").setLevel(logging.INFO)
    try:
        audit.execute({"ti": SimpleNamespace(try_number=1)})
        state = "success"
    except AirflowSkipException:
        state = "skipped"
    return {"state": state, "log": " ".join(messages), "link": audit.operator_extra_links[0].get_link(audit, ti_key=0)}


found["up to date"] = run_audit()
project.rollback(night)
found["rolled back"] = run_audit()
found["rollback ignored"] = run_audit(republish=True)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """What `SCRIPT` found in a project with one published night, and the alerts that it caused."""
    project = Project(tmp_path_factory.mktemp("project"), engine="local")
    project.configure(alerts=ALERTS)
    project.fill()
    nightfuse.Project(project.file).run(NIGHT)
    report_name = project.release().report_name
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    with endpoint(lambda _: {}) as (url, alerts):
        environment |= {"AIRFLOW_HOME": str(project.root), "HOOK": url}
        command = [sys.executable, "-c", SCRIPT, str(project.file), str(NIGHT)]
        done = subprocess.run(command, cwd=project.root, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) | {"alerts": alerts, "report_name": report_name}


def test_a_run_that_cannot_start_alerts_about_the_night_that_was_asked_for(found):
    # Without a valid night in the conf, and in a backfill, the logical date decides.
    assert [alert.body["night"] for alert in found["alerts"][:4]] == ["2999-01-01", *["2026-02-03"] * 3]


def test_a_run_that_loses_its_store_still_sends_one_alert(found):
    assert [alert.body["night"] for alert in found["alerts"][4:]] == ["2026-02-01"]


def test_the_alert_waits_for_every_ingest_task(found):
    assert {"ingest_a", "ingest_b"} <= set(found["before_report"])


def test_a_preview_of_the_published_release_says_so_and_links_to_its_report(found):
    audit = found["up to date"]
    assert audit["link"] == f"/nightfuse/reports/{NIGHT}/{found['report_name']}"
    assert audit["state"] == "success" and "already published" in audit["log"]


def test_a_preview_of_a_rolled_back_release_offers_a_switch_that_works(found):
    title = found["form"]["republish"].partition(":")[0]
    assert f'To preview it anyway, trigger the preview with "{title}"' in found["rolled back"]["log"]
    assert found["rollback ignored"]["state"] == "success"


def test_the_preview_form_mentions_neither_publishing_nor_backfills(found):
    text = " ".join(found["form"].values()).lower()
    assert "publish" not in text and "backfill" not in text
    assert found["options"] == {"weights": {}, "skip_audit": True, "republish": True, "dry_run": True}


@pytest.mark.slow
def test_the_real_dag_sends_one_alert_about_two_missing_dumps(tmp_path, monkeypatch):
    project = Project(tmp_path, engine="local")
    project.configure(alerts=ALERTS)
    with endpoint(lambda _: {}) as (url, alerts):
        monkeypatch.setenv("HOOK", url)
        with pytest.raises(NightfuseError) as failure:
            LocalAirflow(project.file).run_once({"night": str(NIGHT)})
    (alert,) = alerts
    for text in (alert.body["text"], str(failure.value)):
        assert f"a, night {NIGHT}" in text and f"b, night {NIGHT}" in text


@pytest.mark.slow
def test_the_real_preview_of_an_up_to_date_night_succeeds_with_a_result(tmp_path):
    project = Project(tmp_path, engine="local")
    project.fill()
    airflow = LocalAirflow(project.file)
    airflow.run_once({"night": str(NIGHT)})
    conf = {"night": str(NIGHT), "skip_audit": True, "republish": True, "dry_run": True}
    airflow.run_command("dags", "test", "nightfuse_preview", "--conf", json.dumps(conf))
    result = f"release {project.release().release_id}, which is already published"
    assert result in (airflow.logs / "airflow.log").read_text()
