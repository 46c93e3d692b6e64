import json
import random

import numpy as np
import polars
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nightfuse
from nightfuse.internal.config.ranking import Fusion, ReadOptions, build_weightings
from nightfuse.internal.dumps.compaction import packets
from nightfuse.internal.dumps.compaction.merge import ListMerger
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice, read_slices
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.fusion import kernel
from nightfuse.internal.lists import packed
from nightfuse.internal.lists.buckets import compute_buckets
from tests.support import formats, oracle, ranx_oracle


def packed_lists(run):
    rows = [
        {
            "query_id": query,
            "doc_ids": list(run[query]),
            "ranks": list(run[query].values()),
            "scores": [0.0] * len(run[query]),
        }
        for query in sorted(run)
    ]
    return pa.RecordBatch.from_pylist(rows, packed.SCHEMA)


def fuse(runs, weights=None, depth=None, **fusion):
    fused = kernel.fuse(
        {name: packed_lists(run) for name, run in runs.items()},
        build_weightings(runs, weights, depth),
        Fusion(**fusion),
    )
    return oracle.ranking_of(row for batch in fused for row in batch.to_pylist())


docs = st.sampled_from(["a", "B", "b", "é", "\uff5e", "😀", "10", "9", "long-" * 9 + "1", "long-" * 9 + "2"])
runs = st.dictionaries(
    st.sampled_from("pqr"), st.dictionaries(docs, st.integers(1, 9) | st.integers(1, 10**9), min_size=1)
)


@settings(max_examples=300)
@given(
    models=st.lists(
        st.tuples(runs, st.sampled_from([0, 1, 0.1, 0.2, 0.3, 2.5, 1000]), st.none() | st.integers(1, 9)), max_size=5
    ),
    first=runs,
    k=st.sampled_from([0, 1, 59, 60, 0.5]),
    top_k=st.integers(1, 12),
)
def test_scores_are_the_exact_sums_rounded_once(models, first, k, top_k):
    all_runs, weights, depth = ({f"m{n}": model[part] for n, model in enumerate(models)} for part in range(3))
    all_runs["first"] = first
    assert fuse(all_runs, weights, depth, k=k, top_k=top_k) == oracle.rrf(all_runs, weights, k, top_k, depth)


def test_sums_that_are_equal_on_paper_tie():
    ranking = fuse({"a": {"q": {"y": 24, "x": 45, "z": 10}}, "b": {"q": {"y": 80, "x": 45, "z": 150}}})
    assert ranking == {"q": [("x", 2 / 105), ("y", 2 / 105), ("z", 2 / 105)]}


def test_a_night_of_many_batches():
    many = {name: oracle.random_run(name, queries=400, hits=100, pool=200) for name in "abc"}
    assert fuse(many, top_k=30) == oracle.rrf(many, top_k=30)


@settings(max_examples=30)
@given(seed=st.integers(), buckets=st.sampled_from([1, 2, 8, 64]), shards=st.integers(1, 6), by_score=st.booleans())
def test_same_bits_for_any_row_order_layout_model_order_and_bucket_count(
    seed, buckets, shards, by_score, tmp_path_factory
):
    chance, folder = random.Random(seed), tmp_path_factory.mktemp("layout")
    models = {name: oracle.random_run(name) for name in chance.sample("abcd", 4)}
    read_options, shuffled = ReadOptions(order="score" if by_score else "rank"), {}
    for name, run in models.items():
        rows = formats.flat(run)
        chance.shuffle(rows)
        for shard in range(shards):
            (folder / f"{name}{shard}").write_bytes(
                chance.choice([formats.parquet, formats.jsonl])(rows[shard::shards])
            )
        evidence = DumpEvidence(read_options)
        parts = [FileSlice(file, n) for n, file in enumerate(list_dump(f"{folder}/{name}*").files)]
        blocks = [
            block for part in parts for block in packets.split_into_packets(read_slices([part], evidence), buckets)
        ]
        shuffled[name] = (chance.sample(blocks, len(blocks)), evidence)
    rows = []
    for bucket in range(buckets):
        ranked = {
            name: packed.concat_lists(
                [
                    one
                    for one, _ in ListMerger(
                        evidence, [packets.decode_packet(b) for at, b in blocks if at == bucket]
                    ).merge_lists()
                ]
            )
            for name, (blocks, evidence) in shuffled.items()
        }
        rows += [
            row
            for fused in kernel.fuse(ranked, build_weightings(models, {"a": 0.3}, None), Fusion())
            for row in fused.to_pylist()
        ]
    assert oracle.ranking_of(rows) == oracle.rrf(models, {"a": 0.3})


@pytest.mark.parametrize("pattern", ["{}", "q{}", "{:08}", "{}00"])
def test_sequential_ids_fill_buckets_evenly(pattern):
    query_ids = pa.array([pattern.format(number) for number in range(100_000)])
    for buckets in (2, 16, 128):
        sizes = np.bincount(compute_buckets(query_ids, buckets))
        assert sizes.max() <= 1.2 * 100_000 / buckets
        assert (compute_buckets(query_ids, 2 * buckets) % buckets == compute_buckets(query_ids, buckets)).all()


def test_the_hash_that_stored_files_depend_on_stays():
    assert compute_buckets(pa.array(["q1", "42", "文档"]), 1 << 20).tolist() == [852347, 155891, 754839]


def test_agrees_with_ranx_on_lists_without_ties():
    models = {name: oracle.random_run(name) for name in "abc"}
    as_ranx = [{q: {d: 1 / r for d, r in ranks.items()} for q, ranks in run.items()} for run in models.values()]
    theirs = ranx_oracle.fuse(as_ranx, "rrf", k=60)
    for query, hits in fuse(models).items():
        assert dict(hits) == pytest.approx(dict(theirs[query]), abs=1e-15)


def test_mongodb_numbers(data):
    for case in json.loads((data / "engines/mongodb_rankfusion.json").read_text())["cases"]:
        hits = fuse({name: {"q": ranks} for name, ranks in case["ranks"].items()})["q"]
        expected = case.get("expected", [])
        assert [doc for doc, _ in hits][: len(expected) or None] == case.get(
            "expected_order", [doc for doc, _ in expected]
        )
        assert dict(hits[: len(expected)]) == pytest.approx(dict(expected), abs=1e-16)


def test_elasticsearch_numbers(data):
    case = json.loads((data / "engines/elasticsearch_rrf.json").read_text())
    hits = nightfuse.fuse(case["scores"], k=case["k"], depth=case["rank_window_size"])
    expected = case["expected"] + case["cut_off"]
    assert [(hit.doc_id, hit.score) for hit in hits] == [
        (doc, pytest.approx(score, abs=1e-7)) for doc, score in expected
    ]


def test_pyserini_numbers(data):
    inputs = {str(n): oracle.read_trec(data / f"pyserini/simple_trec_run_fusion_{n}.txt") for n in (1, 2)}
    expected = oracle.read_trec(data / "pyserini/simple_trec_run_rrf_verify.txt", column=4)
    assert {q: dict(hits) for q, hits in fuse(inputs).items()} == {
        q: pytest.approx(s, abs=1e-16) for q, s in expected.items()
    }


def test_of_a_duplicate_at_zero_and_minus_zero_the_order_picks_no_sign():
    rows = [("q", "a", 1.0), ("q", "b", -0.0), ("q", "b", 0.0)]
    frames = (polars.DataFrame(each, ["qid", "docid", "score"], orient="row") for each in (rows, rows[::-1]))
    fused = [nightfuse.fuse({"m": frame}, scores={"m": "similarity"}, score_details=True) for frame in frames]
    assert [str(each["details"][1][0]["score"]) for each in fused] == ["0.0", "0.0"]
