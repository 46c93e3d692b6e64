"""Backfills in Chromium under `nightfuse airflow up`. The tests share the browser and the Airflow, and run in order."""

import time
from datetime import timedelta
from functools import partial

import pytest

import nightfuse
from tests.support import oracle
from tests.support.browser import chromium, new_page, sign_in
from tests.support.live_airflow import DAG, airflow_up
from tests.support.project import NIGHT, Project
from tests.support.waiting import until

pytestmark = pytest.mark.slow

BACKFILL = "/api/v2/dags/nightfuse_backfill"
NIGHTS = [NIGHT + timedelta(days=day) for day in range(4)]
FIRST_TWO = NIGHTS[:2]
OVERRIDE = "Override parameters on existing runs"
# The first start unpauses the nightly DAG, whose run for tonight then waits for its dumps without an alert.
SETTINGS = {"schedule": {"cron": "0 2 * * *", "wait_minutes": 1440}, "alerts": {"webhook_variable": "HOOK"}}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("backfills"), engine="local")
    project.configure(**SETTINGS)
    with chromium() as browser, airflow_up(project) as started:
        started.runs = {night: project.fill(night) for night in NIGHTS}
        started.page = new_page(browser)
        started.page.goto(started.url)
        sign_in(started.page, "admin", started.password)
        started.page.get_by_role("link", name="Dags").first.wait_for()
        yield started


def open_trigger_form(live, dag_id):
    live.page.goto(f"{live.url}/dags/{dag_id}")
    live.page.get_by_test_id("trigger-dag-button").click()
    return live.page.get_by_role("dialog")


def submit_airflows_form(live, reprocess, is_ticked, weight_b=None):
    """Backfill the first two nights with Airflow's own form, and return the status of its request."""
    form = open_trigger_form(live, "nightfuse_nightly")
    form.get_by_text("Backfill", exact=True).click()
    for index, night in enumerate(FIRST_TWO):
        form.get_by_test_id("datetime-input").nth(index).click()
        live.page.locator("input[placeholder='YYYY/MM/DD']:focus").fill(f"{night:%Y/%m/%d}")
        form.get_by_text("Date Range").click()
    form.get_by_text(reprocess, exact=True).click()
    if is_ticked:
        form.get_by_text(OVERRIDE, exact=True).click()
    if weight_b is not None:
        form.locator("[name=element_weight_b]").fill(str(weight_b))
    with live.page.expect_response(is_final_answer, timeout=120_000) as response:
        form.get_by_role("button", name="Run Backfill").click()
    return response.value.status


def is_final_answer(response):
    """Airflow answers 503 if the scheduler writes to SQLite at the same moment, and the form then asks again."""
    return response.url.endswith("/api/v2/backfills") and response.status != 503


def wait_for_airflows_backfill(live):
    """Return the runs of Airflow's backfills, once another backfill may start."""
    live.page.goto("about:blank")  # The UI refreshes itself, which would slow the tasks down.
    path = "/api/v2/backfills"
    until(lambda: all(each["completed_at"] for each in live.get(path, dag_id="nightfuse_nightly")["backfills"]), 900)
    return live.get(f"{DAG}/dagRuns", run_type="backfill", order_by="logical_date")["dag_runs"]


def assert_published(live, nights, weights):
    for night in nights:
        assert live.project.published(night) == oracle.rrf(live.runs[night], weights)


def test_airflows_form_is_refused_if_it_would_drop_a_weight(live):
    assert submit_airflows_form(live, "Missing Runs", is_ticked=False, weight_b=3) == 400
    live.page.get_by_text("Trigger the DAG nightfuse_backfill instead").wait_for()
    assert wait_for_airflows_backfill(live) == []


def test_airflows_form_publishes_the_weight_that_it_sends(live):
    assert submit_airflows_form(live, "Missing Runs", is_ticked=True, weight_b=3) == 200
    assert [run["state"] for run in wait_for_airflows_backfill(live)] == ["success", "success"]
    assert_published(live, FIRST_TWO, {"b": 3})


@pytest.mark.parametrize("is_ticked", [False, True])
def test_airflows_form_is_refused_if_existing_runs_could_keep_another_weight(live, is_ticked):
    assert submit_airflows_form(live, "All Runs", is_ticked, weight_b=5) == 400
    live.page.get_by_text("Trigger the DAG nightfuse_backfill instead").wait_for()


def test_a_reprocessed_run_refuses_the_weight_in_its_old_conf(live):
    # Like `airflow backfill create`, this request has no conf at all.
    request = {"from_date": f"{NIGHT}T00:00Z", "to_date": f"{NIGHT}T23:59Z", "reprocess_behavior": "completed"}
    post = partial(live.api.post, "/api/v2/backfills", json={"dag_id": "nightfuse_nightly", **request})
    while (response := post()).status_code == 503:
        time.sleep(1)
    response.raise_for_status()
    run = wait_for_airflows_backfill(live)[0]
    log = live.log(live.tasks(run["dag_run_id"])["resolve_night"])
    assert run["state"] == "failed" and "sets weight_b" in log and "nightfuse_backfill" in log


def test_the_scheduler_survives_all_runs_which_publishes_the_configs_weights(live):
    assert submit_airflows_form(live, "All Runs", is_ticked=True) == 200
    assert [run["state"] for run in wait_for_airflows_backfill(live)] == ["success", "success"]
    assert_published(live, FIRST_TWO, {})
    scheduler_log = (live.project.root / ".nightfuse/logs/scheduler.log").read_text()
    assert scheduler_log.count("Starting the scheduler") == 1


def test_plan_only_shows_the_plan_of_the_command_and_changes_nothing(live):
    files = set(live.project.root.glob("store/**/*"))
    state, tasks = live.trigger(BACKFILL, first_night=str(NIGHT), last_night=str(NIGHTS[-1]), plan_only=True, k=20)
    assert state == "success" and files and set(live.project.root.glob("store/**/*")) == files
    log = live.log(tasks["plan"], BACKFILL)
    for result in nightfuse.Project(live.project.file).backfill(NIGHT, NIGHTS[-1], plan=True, k=20):
        assert str(result) in log


def test_a_huge_range_is_refused_without_a_retry(live):
    state, tasks = live.trigger(BACKFILL, first_night="2020-01-01", last_night=str(NIGHT))
    assert (state, tasks["plan"]["try_number"]) == ("failed", 1)
    assert "at most 1,000 nights" in live.log(tasks["plan"], BACKFILL)


def test_the_backfill_dag_keeps_its_settings_and_goes_on_after_a_held_night(live):
    held = NIGHTS[2]
    good = [night for night in NIGHTS if night != held]
    live.project.dump("b", {"q1": {"unrelated": 1}}, held)
    events, alerts = len(live.events()), len(live.alerts)
    form = open_trigger_form(live, "nightfuse_backfill")
    for name, value in {"first_night": NIGHT, "last_night": NIGHTS[-1], "weight_b": 4}.items():
        form.locator(f"[name=element_{name}]").fill(str(value))
    with live.page.expect_response("**/nightfuse_backfill/dagRuns") as response:
        form.get_by_role("button", name="Trigger", exact=True).click()
    live.run_id = response.value.json()["dag_run_id"]
    live.page.goto("about:blank")
    until(lambda: live.tasks(live.run_id, BACKFILL)["plan"]["state"] == "success", 300)
    live.project.configure({"a": {"weight": 9}, "b": {}}, fusion={"k": 1}, **SETTINGS)

    assert live.ended(live.run_id, BACKFILL) == "failed"
    assert_published(live, good, {"b": 4})
    tasks = list_night_tasks(live)
    assert [task["rendered_map_index"] for task in tasks] == [str(night) for night in NIGHTS]
    assert [task["state"] for task in tasks] == ["success", "success", "failed", "success"]
    assert [event["night"] for event in live.events()[events:]] == [str(night) for night in good]
    assert [(alert.body["night"], alert.body["kind"]) for alert in live.alerts[alerts:]] == [(str(held), "held")]
    summary = live.log(live.tasks(live.run_id, BACKFILL)["summary"], BACKFILL)
    assert f"{held}: failed" in summary and all(f"{night}: published" in summary for night in good)


def test_clearing_after_a_fix_publishes_and_announces_only_the_held_night(live):
    held, events = NIGHTS[2], len(live.events())
    live.project.dump("b", live.runs[held]["b"], held)
    request = {"dag_run_id": live.run_id, "task_ids": [["night", 1], ["night", 2], "summary"], "only_failed": False}
    live.api.post(f"{BACKFILL}/clearTaskInstances", json=request | {"dry_run": False}).raise_for_status()
    assert live.ended(live.run_id, BACKFILL) == "success"
    assert_published(live, NIGHTS, {"b": 4})
    assert [event["night"] for event in live.events()[events:]] == [str(held)]


def list_night_tasks(live):
    path = f"{BACKFILL}/dagRuns/{live.run_id}/taskInstances"
    return live.get(path, task_id="night", order_by="start_date")["task_instances"]
