from datetime import timedelta

import pytest

from nightfuse import NightfuseError
from nightfuse.internal.release import catalog
from tests.support import oracle
from tests.support.project import NIGHT

NEXT = NIGHT + timedelta(days=1)
FULL = oracle.random_run(1)
FAULTS = {
    "empty": ({"a": FULL, "b": {}}, "is empty", {"allow_empty": True}),
    "coverage": ({"a": FULL, "b": oracle.random_run(2, queries=9)}, "9 of the night's 20", {"max_coverage_drop": 0.6}),
    "overlap": ({"a": FULL, "b": {query: {"other": 1} for query in FULL}}, "shares no doc id", {"min_shared_hits": 0}),
    "volume": (dict.fromkeys("ab", oracle.random_run(3, queries=4)), "4 queries", {"min_query_ratio": 0.2}),
}


@pytest.mark.parametrize("check", FAULTS)
def test_a_suspect_night_is_held_until_its_limit_is_changed(check, project):
    runs, words, limit = FAULTS[check]
    project.fill()
    project.run()
    for model, run in runs.items():
        project.dump(model, run, NEXT)
    with pytest.raises(NightfuseError, match=words):
        project.run(NEXT)
    assert [listed.state for listed in catalog.list_releases(project.snapshot())] == ["held", "live"]
    project.configure(audit=limit)
    project.run(NEXT)
    assert project.published(NEXT) == oracle.rrf(runs)


def test_an_optional_model_is_left_out_then_joins_and_is_not_lost_again(project):
    project.configure({"a": {}, "b": {"required": False}})
    runs = project.fill(models="a")
    project.run()
    first = project.release()
    assert (first.missing_models, project.published()) == (["b"], oracle.rrf(runs))

    late = project.fill(models="b")
    project.run()
    assert (project.release().degraded, project.published()) == (False, oracle.rrf(runs | late))
    assert project.release().models["a"].lists == first.models["a"].lists

    project.put("b", {"part-0.parquet": b"broken"})
    with pytest.raises(NightfuseError, match="would replace the fuller release"):
        project.run()
    project.run(skip_audit=True)
    assert project.release().notes == ["degraded, without b", "failed downgrade", "forced: no reason was given"]


@pytest.mark.parametrize("files", [None, {"a.csv": "qid,id,rank\nother,other,1\n"}, {"a.csv": "qid,id,rank\nq,,1\n"}])
def test_a_model_of_weight_zero_never_holds_up_a_night(files, project):
    project.configure({"a": {}, "b": {"weight": 0}})
    runs = project.fill(models="a")
    if files:
        project.put("b", files)
    project.run()
    assert (project.release().degraded, project.published()) == (False, oracle.rrf(runs))


def test_a_night_without_a_single_hit_is_never_published(project):
    project.put("a", {})
    project.put("b", {})
    with pytest.raises(NightfuseError, match="No model has a hit"):
        project.run(skip_audit=True)
