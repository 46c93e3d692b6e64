import os

import pytest

from nightfuse.errors import DumpError
from nightfuse.stages.resolve_night import Request, plan
from nightfuse.stages.wait import look, wait
from nightfuse.store.records import now
from tests.support import oracle

HITS = {"a.csv": "qid,id,rank\nq,x,1\n"}


def tonight(project, may_wait=True):
    return plan(project.config, Request(), may_wait=may_wait)


def test_a_folder_is_awaited_until_it_has_its_marker(project):
    run = tonight(project)
    assert not wait(run, "a")
    project.put("a", HITS, run.night, marker=False)
    assert not wait(run, "a")
    assert wait(run.model_copy(update={"deadline": now()}), "a")
    project.put("a", HITS | {"b.csv.tmp": ""}, run.night)
    assert not wait(run, "a")
    project.put("a", HITS, run.night)
    assert wait(run, "a")


@pytest.mark.parametrize("model", [{"marker": None}, {"path": "dumps/a/{night}/a.csv"}, {}])
def test_without_a_fresh_marker_files_must_have_stopped_changing(model, project):
    project.configure({"a": model})
    run = tonight(project, may_wait=False)
    project.put("a", HITS, run.night)
    os.utime(project.folder("a", run.night) / "_SUCCESS", (1, 1))
    assert "still changing" in look(run, "a").lacks
    assert not wait(run, "a")
    assert look(run.model_copy(update={"quiet_seconds": 0}), "a").lacks is None


def test_a_backfill_and_a_model_of_weight_zero_do_not_wait(project):
    project.configure({"a": {}, "b": {"weight": 0}})
    assert wait(tonight(project, may_wait=False), "a")
    assert wait(tonight(project), "b")


def test_a_run_refuses_a_missing_or_unmarked_dump(project):
    project.fill(models="a")
    with pytest.raises(DumpError, match="no dump at"):
        project.run()
    project.dump("b", oracle.random_run(1), marker=False)
    with pytest.raises(DumpError, match="_SUCCESS"):
        project.run()
