import json
import shutil
from datetime import timedelta

import pytest

import nightfuse as library
from nightfuse import NightfuseError
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.engine import sizing
from nightfuse.internal.integrity.repair import repair
from nightfuse.internal.integrity.verify import FindingKind, verify
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.report.release import write_release_report
from nightfuse.internal.store import commits, table_name
from nightfuse.internal.takedowns import checks, enforcement
from tests.support import oracle
from tests.support.damage import flip
from tests.support.project import NIGHT, TEXTS, write_files

LATER = NIGHT + timedelta(days=1)


def block(project, *ids, prefix=False):
    table_name.claim_store(project.stored, None)
    done = enforcement.block(project.stored, list(ids), prefix, None, project.config.fusion.document)
    done.require_complete()
    return done


def test_a_block_empties_every_night_without_dumps_and_is_undone_by_unblock(project, nightfuse, monkeypatch):
    monkeypatch.setattr(sizing, "choose_bucket_count", lambda *_: 4)
    project.configure(fusion={"top_k": 5, "score_details": True})
    fused = {night: oracle.rrf(project.fill(night), top_k=5) for night in (NIGHT, LATER)}
    first = [project.run(night).release_id for night in fused]
    reader, doc = library.open(project.store), fused[LATER]["q1"][0][0]
    shutil.rmtree(project.root / "dumps")

    said = nightfuse("block", doc, "typo", "--reason", "court order")
    assert said.code == 0 and "no night has a hit for 'typo'" in said.err and len(project.release().files) == 4
    for night in fused:
        assert project.published(night) == project.served(night) == oracle.without(fused[night], doc)
    reader.refresh()
    assert reader.top_k("q1")[0].doc_id != doc
    assert [one["release_id"] for one in json.loads(nightfuse("releases", "--json").out)] == first[::-1]
    assert project.stored.exists(project.stored.report_file(LATER, project.release(LATER).report_name))
    assert "court order" in nightfuse("block", "--list").out
    assert "UTC: court order" in nightfuse("explain", "q1", doc).out
    assert "No night holds a blocked document" in nightfuse("verify").out

    vacuum(project.stored, Retention(keep_days=0))
    assert "blocked as an id" in nightfuse("unblock", doc, "--prefix").err
    assert nightfuse("unblock", doc).code == 0
    assert {night: project.published(night) for night in fused} == fused and verify(project.stored) == []


def test_a_new_night_is_filled_and_gets_the_document_back_with_its_text(on_each_engine):
    project = on_each_engine
    project.configure(fusion={"top_k": 5}, texts=TEXTS)
    project.write_texts()
    fused = oracle.rrf(project.fill())
    block(project, "d1", prefix=True)
    project.run()
    assert project.published() == oracle.without(fused, "d1", *(f"d1{n}" for n in range(10)), top_k=5)
    assert project.run().state == "up to date"
    enforcement.unblock(project.stored, ["d1"], True)
    assert project.published() == oracle.without(fused, top_k=5) and project.run().state == "up to date"
    hits = library.open(project.store).top_k_many(fused, texts=True)
    assert [len(hits[query]) for query in fused] == [5] * len(fused)
    assert all(hit.text == f"text of {hit.doc_id}" for listed in hits.values() for hit in listed)


def test_texts_that_unblock_could_not_find_come_with_a_republish(project, nightfuse):
    project.configure(texts=TEXTS, fusion={"document": "^[^#]+", "merge_chunks": True})
    project.write_texts()
    project.fill()
    block(project, "d1", "x#1")
    project.run()
    (project.root / "corpus.jsonl").unlink()
    assert "--republish" in nightfuse("unblock", "d1").err
    project.write_texts()
    assert project.run(republish=True).state == "published" and project.release().corpus.lacking == 0
    merged = library.fuse({"a": ["x#1", "y#1"]}, document="^[^#]+", merge_chunks=True)
    assert [hit.chunk_id for hit in library.open(project.store).fuse({"a": merged})] == ["y#1"]


def test_it_holds_against_rollbacks_earlier_releases_and_repairs(project, nightfuse):
    runs = project.fill()
    first = project.run().release_id
    project.run(k=1)
    block(project, "d3")
    expected = oracle.without(oracle.rrf(runs), "d3")
    assert project.served(first) == expected
    assert " d3 " not in nightfuse("export", "--night", first).out
    rollback(project.stored, NIGHT)
    assert (project.release().release_id, project.published()) == (first, expected)
    assert project.run(k=1).state == "rolled back"

    release = project.release()
    for file in (release.files[0], release.unfiltered[0]):
        flip(project.store / "fused" / file.path, 100)
        assert repair(project.stored, None, write_release_report)[1] == [] and project.published() == expected
    shutil.rmtree(project.store / "fused/_delta_log")
    assert repair(project.stored, None, write_release_report)[1] == [] and project.published() == expected
    for path in (project.store / "history").rglob(f"{project.snapshot().last_commit_id(NIGHT)}.json*"):
        flip(path, 10)
    assert repair(project.stored, None, write_release_report)[1] == [] and project.release().release_id == first


@pytest.mark.parametrize("step", ["change_night", "commit"])
def test_it_holds_against_a_run_that_is_under_way(project, monkeypatch, step):
    """The block comes before the run decides on its commit, or just after that."""
    runs, original = project.fill(), getattr(commits, step)
    block(project, "other")

    def overtaken(*arguments, **keywords):
        monkeypatch.undo()
        block(project, "d3")
        return original(*arguments, **keywords)

    monkeypatch.setattr(commits, step, overtaken)
    assert project.run().state == "published"
    assert project.published() == oracle.without(oracle.rrf(runs), "d3")


def test_a_document_is_found_in_nights_that_were_fused_before_the_pattern_was_set(project):
    project.configure({"a": {}})
    project.dump("a", {"q": {"x#1": 1, "xy#1": 2, "x#2": 3}, "only": {"x#1": 1}})
    project.run()
    project.configure({"a": {}}, fusion={"document": "^[^#]+"})
    assert block(project, "x").unmatched == []
    reader = library.open(project.store)
    assert project.published() == {"q": [("xy#1", 1 / 62)]} and reader.top_k("only") == []
    assert [hit.doc_id for hit in reader.fuse({"a": ["x#7", "z"]})] == ["z"]


def test_another_writers_changes_stay_and_a_restore_is_found_out(project):
    fused = oracle.rrf(project.fill())
    project.run()
    before = project.snapshot().delta.version()
    project.snapshot().delta.delete("doc_id = 'd1'")
    block(project, "d2")
    assert project.published() == oracle.without(fused, "d1", "d2")
    assert ["(DELETE)" in finding.problem for finding in verify(project.stored)] == [True]
    project.snapshot().delta.restore(before)
    assert FindingKind.BLOCKED in {finding.kind for finding in verify(project.stored)}
    assert project.served() == oracle.without(fused, "d2") and checks.find_nights_with_restored_blocks(
        project.snapshot()
    ) == [NIGHT]
    repair(project.stored, None, write_release_report)
    assert project.published() == oracle.without(fused, "d2")


def test_a_reranked_night_needs_a_run_only_for_what_it_never_scored(project):
    project.configure(texts=TEXTS, rerank={"method": "keyword"})
    project.write_texts()
    project.fill()
    block(project, "d1")
    project.run()
    reranked = project.published()
    block(project, "d2")
    assert project.published() == oracle.without(reranked, "d2")
    assert enforcement.unblock(project.stored, ["d2"], False).to_run == [] and project.published() == reranked
    assert enforcement.unblock(project.stored, ["d1"], False).to_run == [NIGHT]
    assert project.run().state == "published" and "d1" in {row["doc_id"] for row in project.rows()}


def test_a_damaged_night_stops_no_other_and_lost_blocks_stop_all_reading(project, nightfuse):
    for night in (NIGHT, LATER):
        project.fill(night)
        project.run(night)
    flip(project.store / "fused" / project.release(LATER).files[0].path, 100)
    said = nightfuse("block", "d3")
    assert said.code == 1 and f"{LATER}: " in said.err and verify(project.stored, NIGHT) == []
    assert nightfuse("verify", "--repair").code == 0 and "d3" not in {row["doc_id"] for row in project.rows(LATER)}
    flip(next((project.store / "blocks").glob("*.json")), 20)
    assert "repaired" in nightfuse("verify", "--repair").out
    shutil.rmtree(project.store / "blocks")
    with pytest.raises(NightfuseError, match="blocks"):
        library.open(project.store)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("ids.txt", "\ufeffa b\r\n\r\n c,d \r\n", ["a b", "c,d"]),
        ("ids.csv", "doc_id\n007\n", ["007"]),
        ("ids.csv", "doc_id,reason\na,b\n", "line 1"),
        ("ids.txt", 'a\n"b"\n', "line 2"),
        ("ids.txt", "", "from 1 to"),
    ],
)
def test_ids_from_a_file(project, nightfuse, name, content, expected):
    write_files(project.root, {name: content})
    assert "Is it mounted?" in nightfuse("block", "d1").err and not project.store.exists()
    nightfuse("adopt")
    said = nightfuse("block", "--file", name)
    listed = [one["doc_id"] for one in json.loads(nightfuse("block", "--list", "--json").out)]
    assert listed == expected if isinstance(expected, list) else (expected in said.err and listed == [])
