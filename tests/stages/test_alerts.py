import json
import time
from datetime import UTC, date, datetime, timedelta

import pytest

from nightfuse import NightfuseError
from nightfuse.internal.config.schema import Schedule
from nightfuse.internal.operations.status import due_night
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
