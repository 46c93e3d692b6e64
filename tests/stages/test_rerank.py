import json
import re
import subprocess
import sys
from datetime import timedelta
from importlib.util import find_spec
from threading import Event

import pytest

import nightfuse as library
from nightfuse import NightfuseError
from nightfuse.internal.engine import process_tree, sizing
from nightfuse.internal.release import identity
from nightfuse.internal.release.rollback import rollback
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.reranking import rerank_hits
from nightfuse.internal.store.records import digest
from tests.server.test_http import client_of
from tests.support import formats, oracle
from tests.support.project import NIGHT, write_files
from tests.support.server import chat, endpoint
from tests.support.waiting import until


def prepare(project, queries=20, documents=25, **rerank):
    """Configure reranking with these settings, and write numbered questions and documents unless they exist."""
    project.configure(texts={"queries": "queries.jsonl", "corpus": "corpus.jsonl"}, rerank={"top_n": 5, **rerank})
    files = {
        "queries.jsonl": formats.jsonl({"_id": f"q{n}", "text": f"question {n}"} for n in range(queries)),
        "corpus.jsonl": formats.jsonl({"_id": f"d{n}", "text": f"document {n}"} for n in range(documents)),
    }
    write_files(project.root, {name: text for name, text in files.items() if not (project.root / name).exists()})


def worth(request):
    """Reply as a chat model that scores a document with its number modulo 4."""
    return chat(str(int(re.search(r"document (\d+)", request.message)[1]) % 4))


def reranked(hits):
    return sorted(hits[:5], key=lambda hit: -(int(hit[0][1:]) % 4)) + hits[5:]


def with_fused_scores(project):
    """Return the published rankings with each hit's fused score, after checking that `score` never rises."""
    assert all(hits == sorted(hits, key=lambda hit: -hit[1]) for hits in project.published().values())
    return oracle.ranking_of([row | {"score": row["fused_score"]} for row in project.rows()])


def test_the_top_is_reordered_the_rest_follows_and_no_pair_is_paid_twice(on_each_engine, nightfuse, monkeypatch):
    project = on_each_engine
    monkeypatch.setattr(sizing, "_BUCKET_MIB", 0.008)
    fused = oracle.rrf(project.fill())

    def reply(request):
        return chat("no idea") if "question 3<" in request.message else worth(request)

    with endpoint(reply) as (url, requests):
        prepare(project, queries=19, method="llm", model="m", endpoint=url, keep=8, max_failed=0.1)
        project.run()
        assert with_fused_scores(project) == {
            q: (hits if q in ("q3", "q19") else reranked(hits))[:8] for q, hits in fused.items()
        }
        outcome = project.release().rerank
        assert (outcome.queries, outcome.failed, outcome.without_text, outcome.requests, len(requests)) == (
            18,
            1,
            1,
            95,
            95,
        )
        for row in (row for row in project.rows() if row["query_id"] == "q0"):
            before = [doc for doc, _ in fused["q0"]].index(row["doc_id"]) + 1
            assert (row["fused_rank"], row["rerank_score"]) == (
                (before, int(row["doc_id"][1:]) % 4) if before <= 5 else (None, None)
            )
        assert "The reranker scored it" in nightfuse("explain", "q0").out
        assert "kept after reranking" in nightfuse("explain", "q0", fused["q0"][9][0]).out
        assert project.run().state == "up to date"
        assert project.run(republish=True).state == "published"  # the query that failed is tried again
        project.run(top_k=50)
        assert (len(requests), project.release().rerank.cached) == (97, 90)
    project.run(skip_rerank=True)
    assert project.published() == fused


def test_another_weight_asks_the_model_nothing_and_every_reader_gets_both_scores(project, nightfuse):
    fused = oracle.rrf(project.fill())
    with endpoint(worth) as (url, requests):
        for weight, expected in (1, {query: reranked(hits) for query, hits in fused.items()}), (0, fused):
            prepare(project, method="llm", model="m", endpoint=url, weight=weight)
            assert project.run().published and with_fused_scores(project) == expected
        prepare(project, method="llm", model="m", endpoint=url, weight=0.5)
        project.run()
    assert len(requests) == 100
    assert "rerank.weight: 0.0 -> 0.5" in nightfuse("diff").out

    reader = library.open(project.store)
    hits = reader.top_k("q0", k=100)
    fused_hits = [Hit(doc_id, rank, score) for rank, (doc_id, score) in enumerate(fused["q0"], start=1)]
    model_scores = [int(hit.doc_id[1:]) % 4 for hit in fused_hits[:5]]
    assert rerank_hits(fused_hits, model_scores, project.config.rerank, project.config.fusion) == hits

    nightfuse("export", "--output", "rows.jsonl")
    exported = map(json.loads, (project.root / "rows.jsonl").read_text().splitlines())
    for rows in (
        [row for row in exported if row["query_id"] == "q0"],
        client_of(project).get("/v1/top_k?query_id=q0&k=100").json()["hits"],
        json.loads(nightfuse("explain", "q0", "--top-k", 100, "--json").out)["documents"],
    ):
        assert [(row["score"], row["fused_score"]) for row in rows] == [(hit.score, hit.fused_score) for hit in hits]
    assert f"{hits[0].fused_score:.6f}" in nightfuse("show", "q0").out
    assert f"score {hits[0].score:.6f}, fused score {hits[0].fused_score:.6f}" in nightfuse("explain", "q0").out

    before = with_fused_scores(project)
    assert nightfuse("block", hits[0].doc_id).code == 0
    assert with_fused_scores(project) == oracle.without(before, hits[0].doc_id)
    assert nightfuse("rollback", "--night", NIGHT).code == 0
    assert with_fused_scores(project) == oracle.without(fused, hits[0].doc_id)
    assert nightfuse("unblock", hits[0].doc_id).code == 0
    assert with_fused_scores(project) == fused and nightfuse("verify").code == 0


def test_a_rollback_of_a_release_without_fused_scores_still_holds(project, monkeypatch):
    project.fill()
    project.run()
    prepare(project, method="keyword")
    with monkeypatch.context() as patch:
        # Version 0.2.0 had no such part in its ids.
        patch.setattr(identity, "digest", lambda parts: parts[0] if "final scores" in parts else digest(parts))
        old_id = project.run().release_id
    rollback(project.stored, NIGHT)
    result = project.run()
    assert result.state == "rolled back" and result.release_id != old_id


def test_keyword_reranking_that_hurts_is_called_so(project, nightfuse):
    fused = oracle.rrf(project.fill())
    write_files(
        project.root, {"queries.jsonl": formats.jsonl({"_id": q, "text": hits[4][0][1:]} for q, hits in fused.items())}
    )
    prepare(project, method="keyword")
    (project.root / "qrels").write_text("".join(f"{query} 0 {hits[0][0]} 1\n" for query, hits in fused.items()))
    project.file.write_text(project.file.read_text() + "evaluation: {qrels: qrels}\n")
    project.run()
    assert json.loads(nightfuse("evaluate", "--json").out)["rerank"]["verdict"] == "worse"
    assert "Reranking hurts" in next(project.store.rglob("*.html")).read_text()


def test_a_short_keep_is_compared_with_a_fused_list_as_short(project, nightfuse):
    fused = oracle.rrf(project.fill())
    write_files(project.root, {"qrels": "".join(f"{q} 0 d{n} {n % 4}\n" for q in fused for n in range(100))})
    with endpoint(worth) as (url, _):
        prepare(project, method="llm", model="m", endpoint=url, keep=2)
        project.run()
    told = json.loads(nightfuse("evaluate", "--qrels", "qrels", "--json").out)
    assert (told["rerank"]["verdict"], told["short"]) == ("better", 2)


@pytest.mark.parametrize(
    ("corpus", "words"),
    [
        ("", "are missing their question"),
        ('{"_id": "d1", "text": "a"}\n{"_id": "d1", "text": "b"}\n', "two different texts"),
        ('{"_id": "d1", "text": "a"}\n{"_id"', "line 2"),
    ],
)
def test_faulty_texts_fail_the_stage(corpus, words, on_each_engine):
    project = on_each_engine
    project.fill()
    write_files(project.root, {"corpus.jsonl": corpus})
    prepare(project, method="keyword")
    with pytest.raises(NightfuseError, match=words):
        project.run()
    assert project.release() is None


@pytest.mark.parametrize(
    ("reply", "words", "most"), [((401, {}), "401", 1), (chat("banana"), "no score in the reply", 40)]
)
def test_a_failing_endpoint_fails_the_stage_early(reply, words, most, on_each_engine):
    project = on_each_engine
    project.fill()
    with endpoint(lambda _: reply) as (url, requests):
        prepare(project, method="llm", model="m", endpoint=url)
        with pytest.raises(NightfuseError, match=words):
            project.run()
    assert 1 <= len(requests) <= most and project.release() is None


def test_the_cap_is_checked_beforehand_counts_retries_and_spans_a_backfill(project):
    later = NIGHT + timedelta(days=1)
    project.fill()
    project.fill(later)
    with endpoint(worth) as (url, requests):
        prepare(project, method="llm", model="m", endpoint=url, max_requests=110)
        project.run(budget="backfill")
        with pytest.raises(NightfuseError, match="but only 10 of the 110"):
            project.run(later, budget="backfill")
        assert len(requests) == 100
    with endpoint(lambda _: (503, {}) if len(requests) > 1 else chat("1")) as (url, requests):
        prepare(project, method="llm", model="m", endpoint=url, max_requests=110, concurrency=40, max_failed=1)
        project.run()
        assert (len(requests), project.release().rerank.failed) == (110, 20)


@pytest.mark.parametrize("on_each_engine", ["local", pytest.param("spark", marks=pytest.mark.slow)], indirect=True)
def test_a_kill_and_a_retry_stay_within_the_cap(on_each_engine):
    project = on_each_engine
    fused, killed = oracle.rrf(project.fill()), Event()

    def reply(request):
        if len(requests) > 85:
            killed.wait(120)
        return worth(request)

    with endpoint(reply) as (url, requests):
        prepare(project, method="llm", model="m", endpoint=url, max_requests=125)
        command = [sys.executable, "-m", "nightfuse", "run", "--night", str(NIGHT)]
        with subprocess.Popen(command, cwd=project.root, stderr=subprocess.DEVNULL) as process:
            until(lambda: len(requests) > 85)
            process_tree.kill_tree(process.pid)
        killed.set()
        project.run()
    assert 100 < len(requests) <= 125
    assert with_fused_scores(project) == {query: reranked(hits) for query, hits in fused.items()}


@pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs the extra [models]: make test MODELS=yes")
def test_a_real_cross_encoder(project):
    texts = {
        "fruit": "Bananas are yellow.",
        "answer": "Paris is the capital of France.",
        "near": "France exports wine.",
    }
    files = {
        "queries.txt": "What is the capital of France?\n",
        "corpus.jsonl": formats.jsonl({"_id": k, "text": v} for k, v in texts.items()),
    }
    write_files(project.root, files)
    project.engine = "spark"
    rerank = {"method": "cross-encoder", "model": "cross-encoder/ms-marco-MiniLM-L6-v2"}
    project.configure({"a": {}}, texts={"queries": "queries.txt", "corpus": "corpus.jsonl"}, rerank=rerank)
    project.dump("a", {"What is the capital of France?": {doc: rank for rank, doc in enumerate(texts, 1)}})
    done = project.command("run", "--night", NIGHT)
    assert done.returncode == 0, done.stderr
    assert [doc for hits in project.published().values() for doc, _ in hits] == ["answer", "near", "fruit"]
