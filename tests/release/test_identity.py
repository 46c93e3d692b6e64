"""A release follows from the content of its lists, and a rollback holds by content."""

import json
import shutil

import pytest

from nightfuse import NightfuseError
from nightfuse.internal.engine import sizing
from nightfuse.internal.release.rollback import rollback
from tests.stages.test_rerank import prepare
from tests.support import formats, oracle
from tests.support.project import NIGHT


def copy_in_place(folder):
    shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copy)
    shutil.rmtree(folder)
    folder.with_name("copy").rename(folder)
    for marker in folder.rglob("_SUCCESS"):
        marker.touch()


def test_a_copied_or_reshaped_dump_is_the_same_release_and_is_stored_once(project, monkeypatch):
    runs = project.fill()
    first, stored = project.run(), project.data_files()
    copy_in_place(project.root / "dumps")
    project.put("b", {"run.gz": formats.ALL["run.gz"](dict(reversed(runs["b"].items())))})
    monkeypatch.setattr(sizing, "choose_bucket_count", lambda *_: 4)
    again = project.run()
    assert (again.state, again.release_id, project.data_files()) == ("up to date", first.release_id, stored)


@pytest.mark.parametrize(
    "row", ["p,ab,1,.5\np,c,2,.4", "q,a,1,.5\nq,bc,2,.4", "q,ab,1,.5\nq,c,3,.4", "q,ab,1,.5\nq,c,2,.3"]
)
def test_any_change_of_content_is_another_release(row, project):
    project.configure({"a": {}})
    ids = set()
    for rows in ("q,ab,1,.5\nq,c,2,.4", row):
        project.put("a", {"a.csv": f"qid,id,rank,score\n{rows}\n"})
        ids.add(project.run().release_id)
    assert len(ids) == 2


def test_a_withdrawn_night_stays_out_until_it_is_mended_or_republished(project):
    runs = project.fill()
    project.run()
    rollback(project.stored, NIGHT, withdraw=True)
    copy_in_place(project.root / "dumps")
    assert {project.run(**wish).state for wish in ({}, {"top_k": 3}, {"weights": {"a": 0}})} == {"rolled back"}
    mended = runs | project.fill(models="b", hits=11)
    project.run()
    assert project.published() == oracle.rrf(mended)
    project.fill()
    assert [project.run(republish=flag).state for flag in (False, True)] == ["rolled back", "published"]
    assert project.run(k=1).state == "published"


def test_a_rolled_back_dump_stays_out_under_any_settings_but_settings_only_as_they_were(project):
    project.fill()
    project.run()
    project.run(k=1)
    rollback(project.stored, NIGHT)
    assert [project.run(k=k).state for k in (1, 2)] == ["rolled back", "published"]
    project.fill(models="b", hits=11)
    project.run()
    rollback(project.stored, NIGHT)
    assert [project.run(k=3).state, project.run(weights={"b": 0}).state] == ["rolled back", "published"]


def test_a_rollback_holds_where_only_the_corpus_differed(project):
    project.fill()
    prepare(project, method="keyword")
    first, corpus = project.run(), project.root / "corpus.jsonl"
    corpus.write_text(corpus.read_text().replace("document", "question"))
    assert project.run().state == "published"
    rollback(project.stored, NIGHT)
    corpus.touch()
    assert (project.run().state, project.release().release_id) == ("rolled back", first.release_id)


def test_a_mistyped_path_is_a_missing_dump_but_a_moved_project_keeps_its_lists(project, tmp_path_factory):
    runs = project.fill()
    project.run()
    project.configure({"a": {"path": "a/{night}"}, "b": {}})
    with pytest.raises(NightfuseError, match="no dump at"):
        project.run(k=1)
    moved = type(project)(tmp_path_factory.mktemp("moved"), project.engines, "local")
    shutil.copytree(project.store, moved.store)
    moved.run(k=1)
    assert moved.published() == oracle.rrf(runs, k=1)


def test_a_model_of_weight_zero_that_is_added_later_is_evaluated(project, nightfuse):
    runs = project.fill(models="abc")
    project.run()
    (project.root / "qrels").write_text(
        "".join(f"{query} 0 {next(iter(docs))} 1\n" for query, docs in runs["c"].items())
    )
    project.configure({"a": {}, "b": {}, "c": {"weight": 0}}, evaluation={"qrels": "qrels"})
    assert "up to date" in nightfuse("backfill", "--from", NIGHT, "--to", NIGHT).out
    nightfuse("vacuum", "--keep-days", 0)
    assert json.loads(nightfuse("evaluate", "--json").out)["systems"]["c"]["nDCG@10"] == 1
    assert "c" in json.loads(nightfuse("tune", "--json").out)["chosen"]["weights"]
