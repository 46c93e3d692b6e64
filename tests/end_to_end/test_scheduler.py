"""`nightfuse airflow up`: a live scheduler, driven through Airflow's REST API. The tests share it and run in order."""

import shutil
import signal
from datetime import timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import psutil
import pytest

from nightfuse.internal.release import catalog
from nightfuse.internal.store.records import now
from tests.support import oracle
from tests.support.live_airflow import DAG, airflow_up
from tests.support.project import NIGHT, Project
from tests.support.waiting import until

ROLLBACK = "/api/v2/dags/nightfuse_rollback"
ZONE = ZoneInfo("Asia/Shanghai")
# Twelve hours ago, so that the schedule cannot fire again during the tests.
FIRED = (now() - timedelta(hours=12)).astimezone(ZONE).replace(minute=0, second=0, microsecond=0)
TONIGHT = FIRED.date()
OLD = [NIGHT + timedelta(days=day) for day in range(3)]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("live"), engine="local")
    project.configure(
        schedule={"cron": f"0 {FIRED.hour} * * *", "timezone": ZONE.key, "wait_minutes": 1440},
        alerts={"webhook_variable": "HOOK"},
    )
    dags = project.root / ".nightfuse/airflow/dags"
    dags.mkdir(parents=True)
    shutil.copy(Path(__file__).parents[2] / "dags/examples/nightfuse_consumer.py", dags)
    with airflow_up(project) as started:
        started.api.patch("/api/v2/dags/nightfuse_consumer", json={"is_paused": False}).raise_for_status()
        yield started


def test_a_scheduled_run_waits_for_a_late_dump_and_starts_the_consumer(live):
    (run,) = until(lambda: live.get(f"{DAG}/dagRuns", run_type="scheduled")["dag_runs"])
    run_id = run["dag_run_id"]
    until(lambda: all(live.tasks(run_id)[f"wait_{model}"]["state"] == "up_for_reschedule" for model in "ab"))
    live.runs[TONIGHT] = live.project.fill(TONIGHT)
    assert live.ended(run_id) == "success"
    assert live.project.published(TONIGHT) == oracle.rrf(live.runs[TONIGHT])
    (event,) = live.events()
    assert (event["night"], event["release_id"], event["live"]) == (
        str(TONIGHT),
        live.project.release(TONIGHT).release_id,
        True,
    )
    consumer = "/api/v2/dags/nightfuse_consumer"
    (consumed,) = until(lambda: live.get(f"{consumer}/dagRuns")["dag_runs"])
    assert live.ended(consumed["dag_run_id"], consumer) == "success"


def test_a_backfill_publishes_three_nights_and_does_not_wait_for_a_fourth(live):
    live.runs |= {night: live.project.fill(night) for night in OLD}
    runs = live.backfill(f"{OLD[0]}T00:00:00+08:00", f"{OLD[-1] + timedelta(days=1)}T23:59:00+08:00")
    assert [live.ended(run["dag_run_id"]) for run in runs] == ["success", "success", "success", "failed"]
    for night in OLD:
        assert live.project.published(night) == oracle.rrf(live.runs[night])
    assert [event["live"] for event in live.events()] == [True, False, False, False]
    assert live.tasks(runs[3]["dag_run_id"])["ingest_a"]["try_number"] == 1
    assert [alert.body["kind"] for alert in live.alerts] == ["late"]
    assert "dry_run" not in live.get(f"{DAG}/details")["params"]
    for stage in ("compact", "fuse"):
        spans = sorted(
            (task["start_date"], task["end_date"])
            for task in (live.tasks(run["dag_run_id"])[stage] for run in runs[:3])
        )
        assert spans[0][1] <= spans[1][0] and spans[1][1] <= spans[2][0]


def test_a_trigger_with_no_logical_date_changes_the_weights_of_a_night_long_past(live):
    state, tasks = live.trigger(night=str(NIGHT), weight_b=3, top_k=5, k=None)
    assert (state, tasks["compact"]["state"]) == ("success", "skipped")
    assert live.project.published() == oracle.rrf(live.runs[NIGHT], {"b": 3}, top_k=5)
    assert live.project.release().overrides == {"weights": {"b": 3}, "top_k": 5}
    assert "top_k = 5" in live.log(tasks["resolve_night"])
    before = live.events()
    state, tasks = live.clear(tasks["publish"])
    assert (state, tasks["publish"]["state"], live.events()) == ("success", "skipped", before)


def test_consumers_hear_of_a_rollback_but_not_of_a_dry_run_or_of_no_change(live):
    before = len(live.events())
    state, tasks = live.trigger(ROLLBACK, night=str(NIGHT))
    assert (state, "and restored" in live.log(tasks["rollback"], ROLLBACK)) == ("success", True)
    assert live.trigger(ROLLBACK, night="2020-01-01", action="announce")[0] == "failed"
    assert live.project.published() == oracle.rrf(live.runs[NIGHT])
    state, tasks = live.trigger(night=str(NIGHT), weight_b=3, top_k=5)
    assert (state, tasks["fuse"]["state"]) == ("success", "skipped")
    assert "is rolled back" in live.log(tasks["publish"])
    state, tasks = live.trigger("/api/v2/dags/nightfuse_preview", night=str(NIGHT), k=1)
    assert (state, catalog.list_releases(live.project.snapshot(), NIGHT)[0].state) == ("success", "dry run")
    (event,) = live.events()[before:]
    assert (event["action"], event["release_id"]) == ("rollback", live.project.release().release_id)


def test_a_held_release_fails_the_run_and_has_a_report_behind_the_login(live):
    live.project.dump("b", {"q1": {"<b>文档</b>": 1}}, OLD[1])
    state, tasks = live.trigger(night=str(OLD[1]))
    assert (state, tasks["audit"]["try_number"], tasks["report"]["state"]) == ("failed", 1, "success")
    held = catalog.list_releases(live.project.snapshot(), OLD[1])[0].manifest
    pages = {
        "/nightfuse/": ">held<",
        f"/nightfuse/reports/{OLD[1]}/{held.name}": "Held: this release",
        f"/nightfuse/explain?query_id=q1&release={held.release_id}": "&lt;b&gt;文档",
    }
    for path, words in pages.items():
        assert words in live.api.get(path).text
        assert httpx.get(live.url + path, trust_env=False).status_code == 401
    assert live.api.get("/nightfuse/openapi.json").status_code == 404
    (scheduled,) = live.get(f"{DAG}/dagRuns", run_type="scheduled")["dag_runs"]
    link = live.get(f"{DAG}/dagRuns/{scheduled['dag_run_id']}/taskInstances/publish/links")["extra_links"]["Report"]
    assert f"Night {TONIGHT}" in live.api.get(link).text
    links = live.get(f"{DAG}/dagRuns/{tasks['audit']['dag_run_id']}/taskInstances/audit/links")["extra_links"]
    assert links["Report"].endswith(held.name)
    assert '"Skip the audit" switched on' in live.log(tasks["audit"])
    assert [alert.body["kind"] for alert in live.alerts] == ["late", "held"]

    mended = live.runs[OLD[1]] | {"b": oracle.random_run("mended")}
    live.project.dump("b", mended["b"], OLD[1])
    assert live.clear(tasks["audit"])[0] == "success"
    assert (live.project.published(OLD[1]), len(live.alerts)) == (oracle.rrf(mended), 2)


def test_a_trigger_with_neither_night_nor_logical_date_takes_today_in_the_zone(live):
    today = now().astimezone(ZONE).date()
    runs = live.project.fill(today)
    live.project.fill(today + timedelta(days=1))  # should midnight pass right now, the run must not wait a day
    assert live.trigger(k=5)[0] == "success"
    assert live.project.published(today) == oracle.rrf(runs, k=5)


def test_the_block_dag_takes_a_document_out_and_tells_the_consumers(live):
    before = live.project.published(OLD[2])
    assert live.trigger("/api/v2/dags/nightfuse_block", doc_ids=["d1", ""], reason="asked")[0] == "success"
    assert live.project.published(OLD[2]) == oracle.without(before, "d1") and live.events()[-1]["action"] == "block"


def test_wrong_fields_are_refused(live):
    assert live.api.post(f"{DAG}/dagRuns", json={"logical_date": None, "conf": {"weight_a": -1}}).status_code == 400
    state, tasks = live.trigger(wieght_a=2)
    assert (state, tasks["resolve_night"]["state"], tasks["resolve_night"]["try_number"]) == ("failed", "failed", 1)


def test_a_backfill_refuses_a_dry_run_conf(live):
    run_id = live.backfill("2026-01-05T00:00:00+08:00", "2026-01-05T23:59:00+08:00", {"dry_run": True})[0]["dag_run_id"]
    assert live.ended(run_id) == "failed"
    assert "would publish nothing" in live.log(live.tasks(run_id)["resolve_night"])


def test_it_listens_on_loopback_only_and_stops_cleanly(live):
    family = psutil.Process(live.process.pid).children(recursive=True)
    pids = {member.pid for member in family}
    assert {c.laddr.ip for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"} == {"127.0.0.1"}
    assert httpx.get(live.url + DAG, trust_env=False).status_code == 401
    live.process.send_signal(signal.SIGINT)
    assert live.process.wait(120) == 0
    assert [member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE] == []
