import csv
import json
from datetime import timedelta

import pytest

import nightfuse as library
from nightfuse import NightfuseError, UnknownQueryError
from nightfuse.errors import DamagedError, HeldError
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.engine.jobs import store_texts
from nightfuse.internal.integrity.repair import repair
from nightfuse.internal.integrity.verify import verify
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.report.release import write_release_report
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts import stored_texts
from tests.support import formats
from tests.support.damage import flip
from tests.support.project import NIGHT, TEXTS, write_files

LATER = NIGHT + timedelta(days=1)


@pytest.fixture
def with_texts(project):
    project.configure(texts=TEXTS)
    project.write_texts("first")
    project.fill()
    project.run()
    return project


def words(project, name=None):
    found = library.open(project.store, name).top_k_many([f"q{n}" for n in range(20)], 100, texts=True)
    return {hit.text.removesuffix(f" of {hit.doc_id}") for hits in found.values() for hit in hits}


def test_a_release_keeps_its_texts_through_edits_backfills_and_rollbacks(with_texts):
    project, first = with_texts, with_texts.release().release_id
    project.write_texts("second")
    assert words(project) == {"first"}
    assert project.run().release_id != first and words(project) == {"second"}
    rollback(project.stored, NIGHT)
    assert words(project) == {"first"} and project.run().state == "rolled back"

    project.write_texts("third", {f"q{(n + 1) % 20}": f"What is {n}?" for n in range(20)})
    project.fill(LATER)
    project.run(LATER)
    assert project.run().state == "up to date" and project.run(k=1).state == "published"
    assert (words(project, NIGHT), words(project)) == ({"first"}, {"third"})
    assert [library.open(project.store, night).query_id_of("what is 3") for night in (NIGHT, LATER)] == ["q3", "q4"]
    for name in TEXTS.values():
        (project.root / name).unlink()
    assert project.run(LATER, k=2).state == "published" and words(project) == {"third"}


def test_edited_texts_do_not_bring_back_a_ranking_that_was_rolled_back(with_texts):
    with_texts.run(k=1)
    rollback(with_texts.stored, NIGHT)
    with_texts.write_texts("second")
    assert with_texts.run(k=1).state == "rolled back"


@pytest.mark.parametrize(
    ("texts", "error", "message"),
    [
        ({"questions": {"q1": "What is 2?", "q2": "What is 1?"}}, HeldError, "other questions' hits"),
        ({"docs": range(50, 60)}, HeldError, "uses the dumps' ids"),
    ],
)
def test_texts_that_do_not_fit_the_dumps_are_held(with_texts, texts, error, message):
    with_texts.write_texts(**texts)
    with pytest.raises(error, match=message):
        with_texts.run()


def test_faulty_texts_fail_the_night_by_name(on_each_engine):
    project = on_each_engine
    project.configure(texts=TEXTS)
    project.fill()
    with pytest.raises(NightfuseError, match="no complete texts"):
        project.run()
    project.write_texts()
    for corpus, message in {'{"_id": "d1", "text": "b"}': "two different texts", "oops": "line 2"}.items():
        write_files(project.root, {"corpus.jsonl": f'{{"_id": "d1", "text": "a"}}\n{corpus}\n'})
        with pytest.raises(NightfuseError, match=message):
            project.run()


def test_unchanged_texts_are_stored_once_and_go_with_their_last_release(with_texts, monkeypatch):
    project = with_texts

    def stored():
        return sorted(text for path in project.store.rglob("*.pack") for text in path.read_bytes().split(b"\xff"))

    before = stored()
    monkeypatch.setattr(store_texts, "_SHARD_BYTES", 300)
    corpus = project.root / "corpus.jsonl"
    corpus.write_text(corpus.read_text().replace("first of d7", "edited of d7") + '{"_id": "no hit", "text": "x"}\n')
    project.fill(LATER)
    project.run(LATER)
    assert len(project.release(LATER).corpus.shards) > 1 and words(project) == {"first", "edited"}
    assert stored() == sorted([*before, b"edited of d7"])

    project.write_texts("second")
    project.run(LATER)
    for _ in range(2):
        vacuum(project.stored, Retention(keep_days=0, keep_nights=1))
    assert b"edited of d7" not in stored() and words(project) == {"second"} and verify(project.stored) == []


def test_a_shard_never_gathers_many_packs(tmp_path):
    store, texts, packs = Store(str(tmp_path), is_scratch=True), {f"d{n}": b"%d" % n for n in range(1000)}, []
    for night in range(60):
        texts[f"d{night}"] = b"night %d" % night
        packs = (shard := stored_texts.write_shard(store, texts, packs)).packs
        assert len(packs) <= 17 and stored_texts.read_shard(store, shard) == texts
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.pack")) < 2 * sum(map(len, texts.values()))


@pytest.mark.parametrize("ending", ["pack", "index", "questions"])
def test_damaged_texts_are_refused_and_repaired(with_texts, ending):
    flip(next(with_texts.store.rglob(f"*.{ending}")), 3)
    if ending == "questions":
        with pytest.raises(DamagedError):
            library.open(with_texts.store).query_id_of("What is 1?")
    else:
        with pytest.raises(DamagedError):
            words(with_texts)
    assert repair(with_texts.stored, None, write_release_report)[1] == [] and words(with_texts) == {"first"}
    assert library.open(with_texts.store).query_id_of("What is 1?") == "q1"


def test_a_question_is_no_id_and_export_has_texts(with_texts, nightfuse):
    with pytest.raises(UnknownQueryError):
        library.open(with_texts.store).query_id_of("q1")
    write_files(
        with_texts.root, {"corpus.jsonl": formats.jsonl([{"_id": f"d{n}", "text": '=a,"b"\nc'} for n in range(25)])}
    )
    rows = list(map(json.loads, nightfuse("export", "--texts", "--top-k", 2, "--format", "jsonl").out.splitlines()))
    assert len(rows) == 40
    assert all(
        (row["question"], row["text"]) == (f"What is {row['query_id'][1:]}?", f"first of {row['doc_id']}")
        for row in rows
    )
    with_texts.run()
    assert nightfuse("export", "--texts", "-o", "out.csv").code == 0
    with open("out.csv", newline="") as file:
        assert {row["text"] for row in csv.DictReader(file)} == {'\'=a,"b"\nc'}
    assert "holds no texts" in nightfuse("export", "--texts").err


@pytest.mark.parametrize("is_remote", [False, True])
def test_parts_of_several_files_come_back_in_the_order_that_was_asked(tmp_path, monkeypatch, is_remote):
    write_files(tmp_path, {"a": "0123", "b": "wxyz"})
    monkeypatch.setattr("nightfuse.internal.files.is_remote", lambda location: is_remote and location == str(tmp_path))
    store = Store(str(tmp_path))
    assert store.read_parts([("b", 1, 2), ("a", 3, 1), ("b", 0, 0), ("a", 0, 2)]) == [b"xy", b"3", b"", b"01"]
    with pytest.raises(DamagedError, match="is missing"):
        store.read_parts([("c", 0, 1)])
