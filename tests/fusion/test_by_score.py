import json
import math
import random
import statistics
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nightfuse
from nightfuse import NightfuseError
from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.serving.live import fuse_rankings
from tests.support import formats, oracle, ranx_oracle
from tests.support.project import NIGHT

METHODS, NORMS = ["sum", "avg", "max", "mnz"], ["minmax", "zscore", "dbsf", "sigmoid", "none"]


def normalized(scores, how):
    values = list(scores.values())
    low, high, mean = min(values), max(values), statistics.fmean(values)
    formula = {
        "minmax": lambda s: (s - low) / (high - low) if high > low else 1,
        "zscore": lambda s: (s - mean) / statistics.pstdev(values) if high > low else 0,
        "dbsf": lambda s: (s - mean) / (6 * statistics.stdev(values)) + 0.5 if high > low else 0.5,
        "sigmoid": lambda s: 1 / (1 + math.exp(-s)),
        "none": lambda s: s,
    }[how]
    lowest = min(0, *map(formula, values))
    return {doc: formula(score) - lowest for doc, score in scores.items()}


def expected(models, weights, method, how):
    terms = defaultdict(list)
    for name, scores in models.items():
        for doc, value in normalized(scores, how).items():
            terms[doc].append(weights.get(name, 1) * value)
    total = {
        "sum": math.fsum,
        "avg": lambda t: math.fsum(t) / len(models),
        "max": max,
        "mnz": lambda t: math.fsum(t) * len(t),
    }
    return {doc: total[method](own) for doc, own in terms.items()}


def scores_of(rankings, **options):
    return {
        hit.doc_id: hit.score
        for hit in nightfuse.fuse(rankings, scores=dict.fromkeys(rankings, "similarity"), **options)
    }


lists = st.dictionaries(st.sampled_from("uvwxyz"), st.integers(-300, 300).map(lambda n: n / 10), min_size=1)


@settings(max_examples=200)
@given(
    models=st.dictionaries(st.sampled_from("abcd"), lists, min_size=1),
    method=st.sampled_from(METHODS),
    how=st.sampled_from(NORMS),
)
def test_each_method_is_its_formula_and_its_parts_add_up(models, method, how):
    weights, direction = {min(models): 0.3}, dict.fromkeys(models, "similarity")
    hits = nightfuse.fuse(models, weights=weights, scores=direction, method=method, normalize=how, score_details=True)
    assert {hit.doc_id: hit.score for hit in hits} == pytest.approx(expected(models, weights, method, how), abs=1e-11)
    assert [(-hit.score, hit.doc_id) for hit in hits] == sorted((-hit.score, hit.doc_id) for hit in hits)
    for hit in hits:
        assert min(part["contribution"] for part in hit.details) >= 0
        assert math.fsum(part["contribution"] for part in hit.details) == pytest.approx(hit.score, abs=1e-12)


def test_sum_rrf_adds_a_term_for_the_rank_to_each_normalized_score():
    rankings = {"a": [("x", 9.0), ("y", 3.0), ("z", 1.0)], "b": [("y", 0.5)]}
    assert scores_of(rankings, method="sum_rrf", weights={"a": 2}) == pytest.approx(
        {"x": 2 * (1 + 11 / 11), "y": 2 * (0.25 + 11 / 12) + (1 + 11 / 11), "z": 2 * (0 + 11 / 13)}
    )


@given(terms=st.lists(st.floats(1e-6, 1e6), min_size=1, max_size=8))
def test_sums_are_rounded_once_so_their_order_cannot_matter(terms):
    assert scores_of({str(n): {"x": term} for n, term in enumerate(terms)}, method="sum", normalize="none") == {
        "x": math.fsum(terms)
    }


@pytest.mark.parametrize("how", NORMS)
def test_distances_are_turned_round(how):
    for near_first in ({"x": 0.1, "y": 0.5, "z": 2.0}, [("x", 0.1), ("y", 0.5), ("z", 2.0)]):
        declared = {"m": "distance"} if isinstance(near_first, dict) else {}
        hits = nightfuse.fuse({"m": near_first}, scores=declared, method="sum", normalize=how)
        assert {hit.doc_id: hit.score for hit in hits} == pytest.approx(
            normalized({"x": -0.1, "y": -0.5, "z": -2.0}, how)
        )


def test_extreme_scores_do_not_overflow():
    assert scores_of({"m": {"x": 1e308, "y": -1e308}}, method="sum") == {"x": 1, "y": 0}
    assert scores_of({"m": {"x": 1e308, "y": -1e308}}, method="sum", normalize="zscore") == {"x": 2, "y": 0}


def test_what_cannot_be_fused_by_score_is_refused():
    with pytest.raises(NightfuseError, match="m: This model has no scores"):
        nightfuse.fuse({"m": ["x"]}, method="sum")
    with pytest.raises(NightfuseError, match="RRF uses no scores"):
        nightfuse.fuse({"m": ["x"]}, normalize="zscore")


@pytest.mark.parametrize(
    ("method", "how", "theirs"),
    [
        ("sum", "minmax", "min-max"),
        ("max", "minmax", "min-max"),
        ("mnz", "minmax", "min-max"),
        ("sum", "zscore", "zmuv"),
        ("sum", "none", None),
    ],
)
def test_agrees_with_ranx(method, how, theirs):
    chance = random.Random(1)
    models = {name: {doc: chance.gauss(0, 3) for doc in oracle.random_run(name)["q0"]} for name in "abc"}
    fused = ranx_oracle.fuse([{"q": scores} for scores in models.values()], method, theirs)["q"]
    assert scores_of(models, method=method, normalize=how, negatives="keep") == pytest.approx(dict(fused), abs=1e-6)


def test_mongodb_numbers(data):
    cases = json.loads((data / "engines/mongodb_scorefusion.json").read_text())["cases"]
    for case, single in zip(cases, ("none", "minmax"), strict=True):
        weightings = {"single": Weighting(normalize=single), "double": Weighting()}
        hits = fuse_rankings(
            case["scores"], weightings, Fusion(method="avg", normalize="none"), dict.fromkeys(weightings, "similarity")
        )
        assert [(hit.doc_id, hit.score) for hit in hits] == [
            (doc, pytest.approx(score)) for doc, score in case["expected"]
        ]


@pytest.mark.parametrize(
    ("verify", "flags"),
    [
        ("trec_run_average", ["--method", "avg", "--normalize", "none"]),
        (
            "trec_run_interpolation",
            ["--method", "sum", "--normalize", "none", "--weight", "a=0.4", "--weight", "b=0.6"],
        ),
        ("fusion_normalize", ["--method", "sum"]),
    ],
)
def test_pyserini_numbers(verify, flags, data, nightfuse):
    inputs = [f"{name}={data}/pyserini/simple_trec_run_fusion_{n}.txt" for n, name in enumerate("ab", 1)]
    fused = oracle.ranking_of(map(json.loads, nightfuse("fuse", *inputs, *flags, "--format", "jsonl").out.splitlines()))
    theirs = oracle.read_trec(data / f"pyserini/simple_{verify}_verify.txt", column=4)
    assert {query: dict(hits) for query, hits in fused.items()} == {
        query: pytest.approx(own) for query, own in theirs.items()
    }


def test_the_pipeline_gives_the_live_functions_bits_and_refuses_dumps_without_scores(project, request):
    runs = {name: oracle.random_run(name) for name in "ab"}
    project.configure(fusion={"method": "mnz", "normalize": "dbsf"})
    project.put("a", {"a": formats.ALL["parallel.jsonl"](runs["a"])})
    project.put("b", {"b": formats.ALL["run"](runs["b"])})
    project.run()
    for query, hits in project.published().items():
        live = {
            "a": [(doc, rank / 2) for doc, rank in runs["a"][query].items()],
            "b": [(doc, 1 / rank) for doc, rank in runs["b"][query].items()],
        }
        assert hits == [(hit.doc_id, hit.score) for hit in nightfuse.fuse(live, method="mnz", normalize="dbsf")]

    project.put("b", {"b": formats.ALL["msmarco.tsv"](runs["b"])})
    with pytest.raises(NightfuseError, match="has no scores"):
        project.run()
    assert "has no scores" in request.getfixturevalue("nightfuse")("check", "--night", NIGHT).err
    project.put("b", {"b": formats.ALL["run"](runs["b"]) + b"q0 Q0 x 13 nan tag\n"})
    with pytest.raises(NightfuseError, match="line 241"):
        project.run()
    project.configure({"a": {}, "b": {"max_bad_rows": 1}}, fusion={"method": "sum"})
    project.run()
    assert project.release().input_lists["b"].summary.dropped["bad_row"] == 1


@pytest.mark.parametrize(
    ("method", "theirs", "constants"), [("isr", "isr", {}), ("rbc", "rbc", {"phi": 0.7}), ("borda", "bordafuse", {})]
)
def test_methods_by_rank_agree_with_ranx_and_their_details_add_up(method, theirs, constants):
    lists = {name: list(oracle.random_run(name, hits=hits)["q0"]) for name, hits in zip("abc", (12, 5, 9), strict=True)}
    runs = [{"q": {doc: 1 / rank for rank, doc in enumerate(docs, 1)}} for docs in lists.values()]
    hits = nightfuse.fuse(lists, method=method, score_details=True, **constants)
    expected = ranx_oracle.fuse(runs, theirs, **constants)["q"]
    assert {hit.doc_id: hit.score for hit in hits} == pytest.approx(dict(expected))
    assert [sum(part["contribution"] for part in hit.details) for hit in hits] == pytest.approx(
        [hit.score for hit in hits]
    )
    doubled = nightfuse.fuse(lists, method=method, weights=dict.fromkeys(lists, 2), **constants)
    assert [hit.score for hit in doubled] == [2 * hit.score for hit in hits]
