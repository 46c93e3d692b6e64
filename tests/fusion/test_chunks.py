import json

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nightfuse as library
from nightfuse import NightfuseError
from nightfuse.internal.analysis.explain import explain_query
from nightfuse.internal.config.ranking import Fusion, build_weightings
from nightfuse.internal.fusion import kernel
from nightfuse.internal.lists.buckets import compute_bucket, compute_buckets
from nightfuse.internal.takedowns.block_filter import BlockFilter
from tests.fusion.test_kernel import packed_lists
from tests.support import formats, oracle
from tests.support.project import TEXTS, write_files

DOCUMENT = "^[^#]+"
chunks = st.sampled_from(["a#1", "a#2", "a#3", "b#1", "b#2", "ab#1", "c", "é#1"])
lists = st.lists(chunks, min_size=1, unique=True).map(lambda ids: {doc: rank for rank, doc in enumerate(ids, 1)})
models = st.dictionaries(st.sampled_from("mn"), st.dictionaries(st.sampled_from("pq"), lists, min_size=1), min_size=1)


def document(chunk):
    return chunk.partition("#")[0]


def fused(runs, blocked=(), weights=None, depth=None, **fusion):
    batches = kernel.fuse(
        {name: packed_lists(run) for name, run in runs.items()},
        build_weightings(runs, weights, depth),
        Fusion(document=DOCUMENT, **fusion),
        exclude=BlockFilter(frozenset(blocked), patterns=frozenset([DOCUMENT])),
    )
    return [row for batch in batches for row in batch.to_pylist()]


@settings(max_examples=60)
@given(models, st.integers(1, 2), st.integers(1, 4), st.sets(st.sampled_from(["a", "a#1", "c"])))
def test_blocked_and_surplus_chunks_go_before_the_cut(runs, most, top_k, blocked):
    expected = {}
    for query, hits in oracle.rrf(runs).items():
        kept = []
        for chunk, score in hits:
            if not blocked & {chunk, document(chunk)} and sum(document(c) == document(chunk) for c, _ in kept) < most:
                kept.append((chunk, score))
        expected |= {query: kept[:top_k]} if kept else {}
    assert oracle.ranking_of(fused(runs, blocked, max_chunks=most, top_k=top_k)) == expected


@settings(max_examples=60)
@given(models, st.integers(1, 8))
def test_merged_lists_are_documents_numbered_again(runs, depth):
    best, weights = {}, {name: 1 + (name == "n") for name in runs}
    for model, run in runs.items():
        for query, ranks in run.items():
            for chunk in list(ranks)[:depth]:
                best.setdefault(model, {}).setdefault(query, {}).setdefault(document(chunk), chunk)
    reduced = {m: {q: {doc: n for n, doc in enumerate(docs, 1)} for q, docs in run.items()} for m, run in best.items()}
    rows = fused(runs, weights=weights, depth=depth, merge_chunks=True)
    assert oracle.ranking_of(rows) == oracle.rrf(reduced, weights)
    for row in rows:  # n's weight outweighs any difference in rank here
        offers = [best[m].get(row["query_id"], {}).get(row["doc_id"]) for m in sorted(best, reverse=True)]
        assert row["chunk_id"] == next(filter(None, offers))


def test_tied_chunks_stay_tied_as_documents():
    rows = fused({"m": {"q": {"a#1": 1, "a#2": 2, "b#1": 3, "c": 3, "d": 5}}}, merge_chunks=True, k=0)
    assert [row["score"] for row in rows] == [1, 1 / 2, 1 / 2, 1 / 4]


@given(st.lists(st.text("a#é.[\\ _", max_size=4)), *2 * [st.frozensets(st.text("a#é.[\\ _", min_size=1, max_size=2))])
def test_one_id_and_many_are_judged_alike(ids, names, prefixes):
    blocked = BlockFilter(names, prefixes, frozenset([DOCUMENT, "[^#]+$"]))
    assert blocked.match_ids(pa.array(ids, pa.string())).tolist() == [doc in blocked for doc in ids]
    assert compute_buckets(pa.array(ids, pa.string()), 1024).tolist() == [compute_bucket(doc, 1024) for doc in ids]


@pytest.mark.parametrize(
    ("fusion", "words"),
    [
        ({"max_chunks": 2}, "need `document`"),
        ({"document": "("}, "not a valid regular expression"),
        ({"document": r"^(.*)#\d+$"}, "whole match"),
        ({"document": DOCUMENT, "max_chunks": 1, "merge_chunks": True}, "takes no `max_chunks`"),
    ],
)
def test_settings_that_could_not_work_are_refused(fusion, words):
    with pytest.raises(NightfuseError, match=words):
        library.fuse({"m": ["a"]}, **fusion)


def test_models_that_chunk_differently_are_published_judged_reranked_and_explained(project, nightfuse):
    fusion = {"document": DOCUMENT, "merge_chunks": True}
    project.configure(fusion=fusion, texts=TEXTS, evaluation={"qrels": "qrels.tsv"}, rerank={"method": "keyword"})
    runs = {"a": {"q": {"x#a1": 1, "x#a2": 2, "y#a1": 3}}, "b": {"q": {"y#b1": 1, "z#b1": 2, "x#b1": 3}}}
    for model, run in runs.items():
        project.dump(model, run)
    project.write_texts(questions={"q": "nothing"})
    corpus = formats.jsonl([{"_id": chunk, "text": chunk.upper()} for run in runs.values() for chunk in run["q"]])
    write_files(project.root, {"corpus.jsonl": corpus, "qrels.tsv": "q 0 y 1\n"})
    project.run()
    hits = library.open(project.store).top_k("q", texts=True)
    assert [(hit.doc_id, hit.chunk_id, hit.text) for hit in hits] == [
        ("y", "y#b1", "Y#B1"),
        ("x", "x#a1", "X#A1"),
        ("z", "z#b1", "Z#B1"),
    ]
    assert [row["chunk_id"] for row in project.rows()] == [hit.chunk_id for hit in hits]
    assert {name: of["MRR"] for name, of in project.release().quality.items()} == {
        "a": 1 / 2,
        "b": 1,
        "fused": 1,
        "fused+rerank": 1,
    }
    (y,) = explain_query(project.snapshot(), project.release(), "q", "y#a1").documents
    assert [(part.rank, part.chunk_id, part.chunk_rank) for part in y.parts] == [(2, "y#a1", 3), (1, "y#b1", 1)]
    paths = [f"{model}={project.folder(model)}" for model in runs]
    said = nightfuse("fuse", *paths, "--document", DOCUMENT, "--merge-chunks", "--format", "jsonl")
    assert [json.loads(line)["chunk_id"] for line in said.out.splitlines()] == [hit.chunk_id for hit in hits]


@pytest.mark.parametrize(("judged", "mrr"), [("y", 1 / 2), ("y#1", 1 / 3)])
def test_judgements_name_documents_or_chunks(project, judged, mrr):
    project.configure({"a": {}}, fusion={"document": DOCUMENT, "max_chunks": 2}, evaluation={"qrels": "qrels.tsv"})
    project.dump("a", {"q": {"x#1": 1, "x#2": 2, "x#3": 3, "y#1": 4}})
    write_files(project.root, {"qrels.tsv": f"q 0 {judged} 1\n"})
    project.run()
    assert project.release().quality["fused"]["MRR"] == mrr
    told = explain_query(project.snapshot(), project.release(), "q", "x").documents
    assert [one.rank for one in told] == [1, 2, None] and "better chunks: 'x#1', 'x#2'" in told[2].reasons[0]
