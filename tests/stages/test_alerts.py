import json
import re
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from nightfuse import NightfuseError, Project
from nightfuse.errors import DumpError
from nightfuse.internal.config.schema import Schedule
from nightfuse.internal.operations.status import due_night
from nightfuse.internal.stages import ingest
from nightfuse.internal.store.records import now
from tests.support.damage import contents
from tests.support.project import NIGHT
from tests.support.server import endpoint

ALERTS = {"webhook_variable": "HOOK"}


def test_each_trouble_is_posted_once_and_a_good_night_not_at_all(project, monkeypatch):
    project.configure({"a": {}, "b": {"required": False}}, alerts=ALERTS)
    steps = [
        lambda: None,
        lambda: project.put("a", {"a.csv": "qid,id,rank\n<!channel>,,1\n"}),
        lambda: project.put("a", {}),
    ]
    with endpoint(lambda _: {}) as (url, requests):
        monkeypatch.setenv("HOOK", url)
        for step in steps:
            step()
            with pytest.raises(NightfuseError):
                project.run()
        for models in ("a", "a", "ab"):
            project.fill(models=models)
            project.run()
    assert [request.body["kind"] for request in requests] == ["late", "failed", "held", "degraded"]
    assert all(str(NIGHT) in request.body["text"] for request in requests)
    assert "&lt;!channel&gt;" in requests[1].body["text"]


def test_a_failing_webhook_fails_no_night_and_its_address_stays_secret(project, monkeypatch, nightfuse):
    project.configure({"a": {}, "b": {"required": False}}, alerts=ALERTS)
    project.fill(models="a")
    with endpoint(lambda _: (404, {})) as (url, _):
        monkeypatch.setenv("HOOK", f"{url}/s3cret")
        done = project.command("run", "--night", NIGHT)
    assert (done.returncode, "status 404" in done.stderr) == (0, True)
    assert "s3cret" not in done.stderr + done.stdout + str(contents(project.store))


def test_status_tells_stale_and_degraded_from_sound(project, nightfuse):
    project.configure({"a": {}, "b": {"required": False}})
    today = now().date()

    def status():
        said = nightfuse("status", "--json")
        found = json.loads(said.out)
        return said.code, found["stale"], found["degraded"], [trouble["kind"] for trouble in found["troubles"]]

    assert status() == (1, True, False, [])
    project.fill(today - timedelta(days=3))
    project.run(today - timedelta(days=3))
    with pytest.raises(NightfuseError):
        project.run(today)
    assert status() == (1, True, False, ["late"])
    assert "There is no dump" in nightfuse("status").out
    project.fill(today, "a")
    project.run(today)
    assert status() == (1, False, True, ["degraded"])
    project.fill(today)
    project.run(today)
    assert status() == (0, False, False, [])


@pytest.mark.parametrize(
    ("schedule", "hour", "due"), [({}, 7, 13), ({}, 9, 14), ({"cron": "0 2 * * 1"}, 9, 12), ({"cron": None}, 9, 13)]
)
def test_a_night_is_due_once_its_run_has_had_its_time(schedule, hour, due):
    assert due_night(Schedule(**schedule), datetime(2026, 1, 14, hour, tzinfo=UTC)) == date(2026, 1, due)


def test_run_waits_for_unmarked_files_to_be_quiet(project, monkeypatch, nightfuse):
    project.configure({"a": {"marker": None}})
    project.fill(models="a")
    slept, clock = [], time.time
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "time", lambda: clock() + sum(slept))
    assert nightfuse("run", "--night", NIGHT, "--dry-run", "--no-wait").code == 0 == len(slept)
    said = nightfuse("run", "--night", NIGHT)
    assert (said.code, round(sum(slept), -1)) == (0, 60)


@pytest.fixture
def alerts(project, monkeypatch):
    """The requests to the webhook of a project with the required models a, b and c."""
    project.configure({"a": {}, "b": {}, "c": {}}, alerts=ALERTS)
    with endpoint(lambda _: {}) as (url, requests):
        monkeypatch.setenv("HOOK", url)
        yield requests


def named_models(text):
    return "".join(re.findall(rf"(\w+), night {NIGHT}: ", text))


def named_in_status(project):
    return [named_models(incident.cause) for incident in Project(project.file).status().troubles]


def fail_to_ingest(run, model):
    with pytest.raises(DumpError) as failure:
        run.ingest([model])
    return failure.value


@pytest.mark.parametrize(("is_b_invalid", "kind"), [(False, "late"), (True, "failed")])
def test_a_run_names_every_unusable_dump(project, alerts, nightfuse, is_b_invalid, kind):
    project.fill(models="c")
    if is_b_invalid:
        project.put("b", {"b.csv": "qid,id,rank\nq,,1\n"})
    said = nightfuse("run", "--night", NIGHT)
    assert (said.code, named_models(said.err)) == (1, "ab")
    assert [(alert.body["kind"], named_models(alert.body["text"])) for alert in alerts] == [(kind, "ab")]
    assert named_models(nightfuse("status").out) == "ab"


def test_compact_names_every_invalid_dump(project, alerts):
    project.fill(models="abc")
    run = Project(project.file).start_run({"night": NIGHT})
    run.ingest()
    run.size()
    for model in "ab":
        project.put(model, {"hits.csv": "qid,id,rank\nq,,1\n"})
    with pytest.raises(DumpError) as failure:
        run.compute("compact", project.engines)
    run.record_failure(failure.value)
    assert named_models(str(failure.value)) == "ab"
    assert named_in_status(project) == ["ab"]


def test_separate_tasks_share_one_alert_and_a_fixed_dump_is_no_longer_named(project, alerts):
    project.fill(models="c")
    run = Project(project.file).start_run({"night": NIGHT})
    errors = [fail_to_ingest(run, model) for model in "ab"]
    for error in reversed(errors):
        run.record_failure(error)
    run.finish()
    assert named_in_status(project) == ["ab"]

    for model, still_named in (("b", ["a"]), ("a", [])):
        project.fill(models=model)
        run.ingest([model])
        assert named_in_status(project) == still_named
        run.finish()
    assert [named_models(alert.body["text"]) for alert in alerts] == ["ab"]


def test_another_failure_does_not_hide_a_missing_dump(project, alerts):
    run = Project(project.file).start_run({"night": NIGHT})
    run.record_failure(fail_to_ingest(run, "a"))
    run.record_failure("The task ingest_b failed; see its log.")
    run.finish()
    (alert,) = alerts
    assert named_models(alert.body["text"]) == "a" and "ingest_b failed" in alert.body["text"]


def test_a_dry_run_with_missing_dumps_leaves_no_incident(project, alerts):
    with pytest.raises(DumpError):
        project.run(dry_run=True)
    assert alerts == named_in_status(project) == []


def test_a_long_cause_does_not_push_a_model_out_of_the_alert(project, alerts):
    run = Project(project.file).start_run({"night": NIGHT})
    for model in "abc":
        with pytest.raises(DumpError):
            ingest.save_dump_state(run.record, model, ingest.Absent(reason="A bad row.\n" * 400))
    run.finish()
    (alert,) = alerts
    assert named_models(alert.body["text"]) == "abc" and len(alert.body["text"]) < 3100
