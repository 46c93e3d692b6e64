from datetime import UTC, date, datetime, timedelta

import pytest

from nightfuse import NightfuseError
from nightfuse.internal.stages.resolve_night import RunRequest, plan
from nightfuse.internal.store.records import now
from tests.support.project import NIGHT


@pytest.mark.parametrize(
    ("schedule", "day"),
    [({}, 9), ({"timezone": "Asia/Shanghai"}, 10), ({"timezone": "Asia/Shanghai", "night_offset": -1}, 9)],
)
def test_the_night_is_the_day_in_the_configured_zone(schedule, day, project):
    project.configure(schedule=schedule)
    moment = datetime(2026, 1, 9, 18, tzinfo=UTC)
    assert plan(project.config, RunRequest(), moment).night == date(2026, 1, day)
    assert plan(project.config, RunRequest(night=date(2020, 2, 2)), moment).night == date(2020, 2, 2)


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"night": now().date() + timedelta(days=2)}, "future"),
        ({"weights": {"c": 1}}, "unknown model"),
        ({"weights": {"a": -1}}, "positive"),
        ({"weights": {"a": 0, "b": 0}}, "above 0"),
        ({"top_k": 0}, "top_k"),
    ],
)
def test_wrong_wishes_are_refused_before_any_work(request_, words, project):
    with pytest.raises(NightfuseError, match=words):
        project.run(**request_)
    assert not project.store.exists()


def test_only_a_recent_night_is_waited_for(project):
    assert plan(project.config, RunRequest(), may_wait=True).deadline > now() + timedelta(hours=3)
    assert plan(project.config, RunRequest(), may_wait=False).deadline <= now()
    assert plan(project.config, RunRequest(night=NIGHT), may_wait=True).deadline <= now()


def test_a_model_added_later_is_not_needed_before_its_first_night(project):
    project.configure({"a": {}, "b": {"first_night": NIGHT + timedelta(days=1)}})
    project.fill(models="a")
    project.run()
    assert (list(project.release().models), project.release().degraded) == (["a"], False)
