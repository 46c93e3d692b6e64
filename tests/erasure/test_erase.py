"""Erasing documents and questions, checked by searching every decoded byte of the store."""

import itertools
import json
import math
import shutil
from pathlib import Path

import pytest

import nightfuse as library
from nightfuse import NightfuseError
from nightfuse.errors import IncompleteError
from nightfuse.internal import files
from nightfuse.internal.config.schema import Retention
from nightfuse.internal.integrity.verify import FindingKind, verify
from nightfuse.internal.operations import runs
from nightfuse.internal.operations.serve import create_tracker
from nightfuse.internal.release.vacuum import vacuum
from nightfuse.internal.serving.tracker import ReleaseTracker
from nightfuse.internal.store import model_caches
from nightfuse.internal.takedowns import watcher
from tests import stores
from tests.support import erasing, formats, oracle, server
from tests.support.damage import flip
from tests.support.erasing import DOCUMENT_MARKER, LATER, OWN_ID, QUESTION, QUESTION_MARKER, SECOND, erase, runs_of
from tests.support.project import NIGHT, TEXTS, write_files
from tests.support.searching import files_holding

REQUESTS = {
    "document": (["d2"], {}, DOCUMENT_MARKER),
    "queries": ([OWN_ID, QUESTION.upper()], {"query": True}, QUESTION_MARKER),
}
on_each_request = pytest.mark.parametrize(("ids", "options", "marker"), REQUESTS.values(), ids=REQUESTS)


def expected(night, options, k=60):
    """Return what a night of the busy project must hold after one of `REQUESTS`, without the scores."""
    gone_documents, gone_queries = ({"d5"}, {OWN_ID, "q2"}) if options else ({"d5", "d2"}, set())
    fused = oracle.rrf(runs_of(night), k=k)
    return {
        query: [doc for doc, _ in fused[query] if doc not in gone_documents] for query in fused.keys() - gone_queries
    }


def published(project, night):
    return {query: [doc for doc, _ in hits] for query, hits in project.published(night).items()}


def read_store(project):
    return {path: path.read_bytes() for path in project.store.rglob("*") if path.is_file()}


@on_each_request
def test_no_file_holds_the_text_and_nothing_brings_it_back(busy, ids, options, marker):
    holding = files_holding(busy.store, marker)
    assert {"damaged", "lists", "texts"} <= {name.split("/")[0] for name in holding}
    before = read_store(busy)
    preview = erase(busy, *ids, yes=False, **options)
    assert read_store(busy) == before and not preview.erased
    assert set(holding) <= {name for names in preview.files.values() for name in names}

    receipt = erase(busy, *ids, reason="Ticket 1", **options)
    assert receipt.erased and receipt.warnings == [] and marker not in str(receipt).lower()
    assert files_holding(busy.store, marker) == [] and verify(busy.stored) == []
    assert published(busy, NIGHT) == expected(NIGHT, options, k=1)
    assert erase(busy, *ids, **options).files == {}

    project = library.Project(busy.file)
    assert busy.run(SECOND).state == "up to date"
    project.rollback(NIGHT)
    assert busy.run(NIGHT, k=1).state == "rolled back"
    erasing.deliver(busy, LATER)
    assert busy.run(LATER).state == "published"
    for night in (NIGHT, SECOND, LATER):
        assert published(busy, night) == expected(night, options)
    assert files_holding(busy.store, marker) == []

    # A repair and an unblock both go back to the producers' files.
    release = busy.release(SECOND)
    for file in (*release.text_files, *release.input_lists["a"].bucket_files):
        (busy.store / file.name).unlink()
    assert project.verify(repair=True).findings == []
    project.unblock(["d5"])
    assert files_holding(busy.store, marker) == [] and verify(busy.stored) == []
    hits = project.reader().top_k("q0", texts=True)
    assert all(hit.text == f"Text of {hit.doc_id}" for hit in hits if hit.doc_id != "d2")


class Killed(BaseException):
    pass


@on_each_request
def test_an_erasure_that_is_killed_again_and_again_ends_complete(busy, monkeypatch, ids, options, marker):
    def die_at(step, calls, change):
        def wrapper(location, *arguments, **keywords):
            if "/rewriting/" not in location and next(calls) >= step:  # A real kill leaves a lock that expires.
                raise Killed
            return change(location, *arguments, **keywords)

        return wrapper

    kills = 0
    for step in itertools.count(3, 5):
        with monkeypatch.context() as patch:
            calls = itertools.count()
            patch.setattr(files, "write", die_at(step, calls, files.write))
            patch.setattr(files, "delete", die_at(step, calls, files.delete))
            try:
                erase(busy, *ids, **options)
                break
            except Killed:
                kills += 1
        assert library.open(busy.store).top_k("q0", texts=True)[0].text
    assert kills >= 3 and files_holding(busy.store, marker) == [] and verify(busy.stored) == []
    library.Project(busy.file).rollback(NIGHT)
    assert published(busy, NIGHT) == expected(NIGHT, options)


@on_each_request
def test_an_erasure_during_a_run_reaches_that_run(busy, engines, ids, options, marker):
    erasing.deliver(busy, LATER)
    run = library.Project(busy.file).start_run({"night": LATER, "no_wait": True, "skip_audit": True})
    runs.read_and_fuse(run, engines.spark, lambda stage: run.compute(stage, engines))
    draft_file = busy.store / run.record.folder / "draft.json"
    draft = draft_file.read_bytes()
    erase(busy, *ids, **options)
    assert draft_file.read_bytes() != draft
    # This stands for a task that had read the producers' files before the erasure, and wrote only afterwards.
    write_files(busy.store, {"texts/late.pack": marker})
    assert runs.audit_and_publish(run).state == "published"
    run.finish()
    assert files_holding(busy.store, marker) == [] and published(busy, LATER) == expected(LATER, options)


@on_each_request
def test_readers_go_on_and_local_copies_lose_the_text(busy, monkeypatch, ids, options, marker):
    monkeypatch.setattr(watcher, "_CHECK_AFTER_SECONDS", math.inf)  # No regular check may tell the reader of the block.
    create_tracker(busy.config, busy.root, None).start()
    elsewhere = ReleaseTracker(busy.stored, cache=str(busy.root / "elsewhere"))
    elsewhere.start()
    idle = library.open(busy.store)
    assert files_holding(busy.root / ".nightfuse", marker) and files_holding(busy.root / "elsewhere", marker)
    assert "local copy" in erase(busy, *ids, **options).files
    elsewhere.refresh_if_changed()
    assert files_holding(busy.root / ".nightfuse", marker) == files_holding(busy.root / "elsewhere", marker) == []
    assert all(hit.text for hit in idle.top_k("q0", texts=True)) and idle.query_id_of("What is 1?") == "q1"


def test_another_writers_files_and_commits_lose_the_query(busy):
    busy.snapshot().delta.delete(
        f"""night = '{NIGHT}' AND doc_id = 'd1' AND query_id = '{OWN_ID.replace("'", "''")}'"""
    )
    busy.snapshot().delta.delete(f"night = '{NIGHT}' AND doc_id = 'd3'")
    erase(busy, OWN_ID, "q2", query=True)
    assert files_holding(busy.store, QUESTION_MARKER) == []
    assert {row["query_id"] for row in busy.rows()} == {"q0", "q1", "q3"}
    assert "d3" not in {row["doc_id"] for row in busy.rows()}
    assert {finding.kind for finding in verify(busy.stored)} == {FindingKind.OTHER_WRITER}


@pytest.mark.parametrize("query_id", [OWN_ID, OWN_ID + " And more words." * 20])
def test_a_failed_run_does_not_store_what_its_error_quotes(project, query_id):
    project.fill()
    project.run()
    erase(project, query_id, query=True)
    project.put("a", {"hits.jsonl": formats.jsonl([{"query_id": query_id, "doc_id": "d1", "rank": "none"}])})
    with pytest.raises(NightfuseError, match=QUESTION_MARKER):
        project.run()
    assert files_holding(project.store, QUESTION_MARKER) == []


def test_an_id_is_free_for_another_question_and_an_ambiguous_id_is_refused(on_each_engine):
    project = on_each_engine
    project.configure(texts=TEXTS)
    project.write_texts(questions={"q0": "Zero?", "q1": QUESTION})
    project.fill(queries=2)
    project.run()
    erase(project, "q1", query=True)
    project.write_texts(questions={"q0": QUESTION, "q1": "Someone else's?"})
    project.fill(SECOND, queries=2)
    project.run(SECOND, skip_audit=True)
    assert project.published().keys() == {"q0"} and project.published(SECOND).keys() == {"q1"}
    assert files_holding(project.store, QUESTION_MARKER) == []

    project.write_texts(questions={"q0": "Zero?", "q1": "A third?"})
    project.fill(LATER, queries=2)
    project.run(LATER, skip_audit=True)
    with pytest.raises(NightfuseError, match="2 different questions"):
        erase(project, "q1", query=True)


def test_the_caches_lose_the_scores_and_the_vectors(project, nightfuse):
    def reply(request):
        if "input" in request.body:
            return {"data": [{"index": n, "embedding": [1, len(text)]} for n, text in enumerate(request.body["input"])]}
        return {"results": [{"index": n, "relevance_score": n} for n in range(len(request.body["documents"]))]}

    def count_cached(folder):
        return sum(len(model_caches.read(project.stored, name)) for name in project.stored.list_files(folder))

    documents = {"docs/pay slips.txt": DOCUMENT_MARKER, "docs/one.txt": "One text.", "docs/two.txt": "A second text."}
    write_files(project.root, documents | {"questions.txt": f"text\n{QUESTION}\n"})
    with server.endpoint(reply) as (address, requests):
        project.configure(
            {"a": {"encoder": {"model": "m", "endpoint": address}}},
            texts={"queries": "questions.txt", "corpus": "corpus/{night}.jsonl"},
            rerank={"method": "api", "model": "m", "endpoint": address},
        )
        assert nightfuse("retrieve", "docs", "--night", NIGHT).code == 0
        project.run()
        assert (count_cached("vectors"), count_cached("rerank/cache")) == (3, 6)
        assert erase(project, "pay slips.txt").doc_ids[0].startswith("pay%20slips.txt#")
        assert (count_cached("vectors"), count_cached("rerank/cache")) == (2, 4)
        erase(project, QUESTION, query=True)
        assert count_cached("rerank/cache") == 2

        requests.clear()
        assert nightfuse("retrieve", "docs", "--night", SECOND).code == 0
        project.run(SECOND)
    assert (count_cached("vectors"), count_cached("rerank/cache")) == (2, 2)
    for marker in (DOCUMENT_MARKER, QUESTION_MARKER):
        assert files_holding(project.store, marker) == [] and marker not in str(requests)


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_stores_of_earlier_versions(project, folder):
    shutil.copytree(Path(stores.__file__).with_name(folder), project.store)
    stores.write_project(project.root)
    before = project.published(stores.RERANKED)
    erase(project, "d3")
    erase(project, "q0", query=True)
    for marker in ("document 3", "question 0", '"q0"'):
        assert files_holding(project.store, marker) == []
    assert {finding.kind for finding in verify(project.stored)} <= {FindingKind.NO_CHECKSUMS}
    del before["q0"]
    assert project.published(stores.RERANKED) == oracle.without(before, "d3")
    library.Project(project.file).rollback(stores.ROLLED_BACK)
    assert project.published(stores.ROLLED_BACK).keys() == {"q1", "q2", "q3"}


def test_damage_is_reported_and_the_erasure_completes_after_a_repair(busy):
    flip(busy.store / busy.release().corpus.shards[0].packs[0].name, 0)
    with pytest.raises(IncompleteError, match="stored texts") as caught:
        erase(busy, "d2")
    assert not caught.value.result.erased
    assert library.Project(busy.file).verify(repair=True).findings == []
    assert erase(busy, "d2").erased and files_holding(busy.store, DOCUMENT_MARKER) == []


def test_the_command_previews_warns_and_prints_a_receipt(project, nightfuse):
    project.configure(texts=TEXTS)
    project.write_texts()
    corpus = [{"_id": f"d{number}", "text": "same" if number in (1, 2) else f"t{number}"} for number in range(25)]
    write_files(project.root, {"corpus.jsonl": formats.jsonl(corpus)})
    project.fill()
    project.run()
    preview = nightfuse("erase", "d1")
    assert "Nothing was changed" in preview.out and "the text of d1" in preview.out
    assert "'d2' has the same text" in preview.err and "Nothing is blocked" in nightfuse("block", "--list").err
    assert "check the spelling" in nightfuse("erase", "--query", "Never asked").err
    assert "prefix" in nightfuse("erase", "--query", "--prefix", "q", "--yes").err
    assert nightfuse("erase", "--yes").code == 1

    near_miss = nightfuse("erase", "D1", "--yes")
    assert near_miss.code == 1 and "`d1`" in near_miss.err
    done = nightfuse("erase", "d1", "d2", "--yes")
    assert done.code == 0 and all(words in done.out for words in ("Erased from", "producers'", "Backups", "block list"))
    assert "cannot be undone" in nightfuse("unblock", "d1").err
    assert json.loads(nightfuse("erase", "--query", "q3", "--yes", "--json").out)["erased"]
    # The runs still count as finished, although their records were rewritten.
    assert vacuum(project.stored, Retention(keep_days=0)).files and project.stored.nights_with_runs() == set()


@on_each_request
def test_an_incremental_night_neither_carries_nor_takes_back_what_was_erased(project, ids, options, marker):
    models = {name: {"max_bad_rows": 1, "incremental": True} for name in "ab"}
    project.configure(models, texts=erasing.TEXTS)

    def run(night, searched):
        erasing.deliver(project, night)
        for model, lists in runs_of(NIGHT).items():
            lists[OWN_ID] = {"d2": 1, "d1": 2} if night == NIGHT else {"d2": 1, "d1": 3}
            project.dump(model, {query: lists[query] for query in searched}, night)
        project.run(night)

    run(NIGHT, runs_of(NIGHT)["a"])
    run(SECOND, ["q0", OWN_ID])
    library.Project(project.file).block(["d5"])
    erase(project, *ids, **options)
    assert project.run(SECOND).state == "up to date"
    run(erasing.HELD, ["q1"])
    run(LATER, ["q2", OWN_ID])
    for night in (SECOND, erasing.HELD, LATER):
        assert published(project, night) == expected(NIGHT, options)
    assert files_holding(project.store, marker) == [] and verify(project.stored) == []

    for night in (LATER, SECOND):
        (project.store / project.release(night).input_lists["a"].buckets[0]).unlink()
        assert library.Project(project.file).verify(repair=True).findings == []
    assert files_holding(project.store, marker) == []


def test_a_reader_that_does_not_follow_keeps_its_copy_until_the_refresh_that_the_receipt_asks_for(busy):
    reader = library.open(busy.store, cache=busy.root / "copy")
    receipt = erase(busy, "d2")
    reader.top_k("q0", texts=True)
    assert files_holding(busy.root / "copy", DOCUMENT_MARKER) and "refresh()" in str(receipt.out_of_reach)
    reader.refresh()
    assert files_holding(busy.root / "copy", DOCUMENT_MARKER) == []
