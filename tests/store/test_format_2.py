"""The store that version 0.2.0 wrote, with its rollbacks, blocks, texts and the record of a held night."""

import json
import shutil
from pathlib import Path

import pytest

import nightfuse as library
from tests import stores
from tests.stores import HELD, RERANKED, ROLLED_BACK, WITHDRAWN, runs_of
from tests.support import oracle


@pytest.fixture
def old(project):
    shutil.copytree(Path(stores.__file__).with_name("format-2"), project.store)
    stores.write_project(project.root)
    project.file.write_text(project.file.read_text() + "engine: local\n")
    return project


def test_it_opens_whole(old, nightfuse):
    releases = json.loads(nightfuse("releases", "--json").out)
    assert [(release["night"], release["state"]) for release in releases] == [
        (str(HELD), "held"),
        (str(RERANKED), "live"),
        (str(WITHDRAWN), "rolled back"),
        (str(ROLLED_BACK), "rolled back"),
        (str(ROLLED_BACK), "current"),
        (str(ROLLED_BACK), "superseded"),
    ]
    assert old.served(ROLLED_BACK) == oracle.without(oracle.rrf(runs_of(ROLLED_BACK), top_k=5), "d1")
    reader = library.open(old.store)
    hit = reader.top_k(reader.query_id_of("Question 1?"), texts=True)[0]
    assert hit.text == f"document {hit.doc_id[1:]}"
    assert "Ticket 4711" in nightfuse("block", "--list").out
    assert nightfuse("verify").code == 0


def test_its_record_of_the_held_night_is_reported(old, nightfuse):
    incidents = json.loads(nightfuse("status", "--json").out)["troubles"]
    assert [(incident["night"], incident["kind"]) for incident in incidents] == [(str(HELD), "held")]


def test_its_rollbacks_hold_and_its_lists_take_new_weights(old, nightfuse):
    assert old.run(ROLLED_BACK, skip_rerank=True).state == "up to date"
    assert old.run(ROLLED_BACK, skip_rerank=True, k=5).state == "rolled back"
    assert old.run(WITHDRAWN, skip_rerank=True, top_k=3).state == "rolled back"
    assert nightfuse("unblock", "d1").code == 0
    old.run(ROLLED_BACK, skip_rerank=True, weights={"a": 3})
    assert old.published(ROLLED_BACK) == oracle.rrf(runs_of(ROLLED_BACK), {"a": 3}, top_k=5)


def test_its_reranked_night_keeps_its_scores_until_it_is_run_again(old, nightfuse):
    before = library.open(old.store).top_k("q1")
    assert {hit.fused_score for hit in before} == {None} and "fused_score" not in old.rows(RERANKED)[0]
    assert {(hit.doc_id, hit.score) for hit in before} <= set(oracle.rrf(runs_of(RERANKED))["q1"])

    assert old.run(RERANKED).published
    assert all(row["fused_score"] > 0 for row in old.rows(RERANKED))
    assert {row["fused_score"] for row in old.rows(ROLLED_BACK)} == {None}
    assert nightfuse("verify").code == 0

    assert nightfuse("rollback", "--night", RERANKED).code == 0
    assert library.open(old.store).top_k("q1") == before
    assert f"score {before[0].score:.6f}" in nightfuse("explain", "q1").out


def test_a_repair_adds_the_fused_score_again_if_the_log_has_lost_that_commit_too(old, nightfuse):
    old_log = set((old.store / "fused/_delta_log").iterdir())
    old.run(RERANKED)
    rows = old.rows(RERANKED)
    for file in set((old.store / "fused/_delta_log").iterdir()) - old_log:
        file.unlink()
    assert nightfuse("verify", "--repair").code == 0 and old.rows(RERANKED) == rows


def test_new_records_have_the_file_names_and_keys_that_it_has(old, nightfuse):
    def shape(folder):
        """Return the path of each key in the night's records. Only a run's records have fixed file names."""
        paths = set()

        def walk(value, path):
            paths.add(path)
            for key, inner in value.items() if isinstance(value, dict) else []:
                walk(inner, (*path, key))
            for inner in value if isinstance(value, list) else []:
                walk(inner, path)

        for area in ("releases", "history", "runs"):
            for file in (old.store / area / folder).rglob("*.json"):
                walk(json.loads(file.read_text()), (area, file.name if area == "runs" else ""))
        return paths

    before = shape(str(RERANKED))
    stores.write_dumps(old.root)
    old.run(HELD)
    assert nightfuse("block", "d2", "d3").code == 0
    assert {path for path in before - shape(str(HELD)) if "checksums" not in path} == set()
