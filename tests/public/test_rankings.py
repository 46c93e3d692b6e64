import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nightfuse
from nightfuse import NightfuseError
from nightfuse.internal.config.keywords import EvaluationKeywords, FusionKeywords
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.config.schema import EvaluationSettings
from tests.support import formats, oracle


def pairs(hits):
    return [(hit.doc_id, hit.score) for hit in hits]


def test_fuses_lists_of_ids():
    hits = nightfuse.fuse({"bm25": ["a", "b"], "e5": ["b", "c"], "down": []})
    assert pairs(hits) == [("b", 123 / (61 * 62)), ("a", 1 / 61), ("c", 1 / 62)]
    assert [hit.rank for hit in hits] == [1, 2, 3]
    assert nightfuse.fuse({"bm25": []}) == []


def test_follows_the_rules_for_dumps():
    hits = nightfuse.fuse(
        {"faiss": np.array([7, 7, 8, -1]), "l2": {"8": 0.1, " 7": 0.9}}, scores={"l2": "distance"}, k=0
    )
    assert pairs(hits) == [("7", 1 + 1 / 2), ("8", 1 / 3 + 1)]


def test_details_name_every_model():
    (hit,) = nightfuse.fuse({"b": [("x", 0.9)], "a": ["y"]}, weights={"b": 2}, top_k=1, score_details=True)
    assert hit.details == [
        {"model": "a", "rank": None, "score": None, "weight": 1, "contribution": 0},
        {"model": "b", "rank": 1, "score": 0.9, "weight": 2, "contribution": 2 / 61},
    ]


@pytest.mark.parametrize(
    ("ranking", "settings", "words"),
    [
        ("abc", {}, "list of ids"),
        ({"a", "b"}, {}, "list of ids"),
        (pd.Series({"a": 3}), {}, "list of ids"),
        (["a"], {"weights": [1]}, "dict by model name"),
        ([1.0], {}, "not a valid id"),
        ({"a": 1, "b": 2, "c": 3}, {}, "scores={'m': 'distance'}"),
        ([""], {}, "empty"),
        ({"a": float("nan")}, {}, "not a number"),
        (["a"], {"weights": {"n": 1}}, "unknown model 'n'"),
        (["a"], {"weights": {"m": -1}}, "positive"),
        (["a"], {"weights": {"m": float("nan")}}, "finite"),
        (["a"], {"weights": {"m": 0}}, "above 0"),
        (["a"], {"topk": 1}, "Did you mean 'top_k'"),
    ],
)
def test_refuses_what_it_would_misread(ranking, settings, words):
    with pytest.raises(NightfuseError, match=words):
        nightfuse.fuse({"m": ranking}, **settings)


@pytest.mark.parametrize("name", ["fuse", "evaluate", "tune"])
def test_every_setting_is_a_keyword_with_the_configs_default(name):
    defaults = {key: each.default for key, each in inspect.signature(getattr(nightfuse, name)).parameters.items()}
    expected = Fusion().model_dump()
    keywords = FusionKeywords
    if name != "fuse":
        expected |= EvaluationSettings(qrels="qrels").model_dump(exclude={"qrels", "max_drop"}) | {"top_k": None}
        keywords = EvaluationKeywords
    assert {key: defaults[key] for key in expected} == expected
    assert keywords.__optional_keys__ == {*expected, "weights", "depth"}


@pytest.mark.parametrize("name", ["fuse", "evaluate", "tune"])
@pytest.mark.parametrize("setting", [*Fusion.model_fields, "topk"])
def test_every_keyword_reaches_validation(name, setting):
    arguments = [{"m": ["a"]}] if name == "fuse" else [{"m": {"q": ["a"]}}, {"q": ["a"]}]
    with pytest.raises(NightfuseError, match=f": {setting}: |unknown setting '{setting}'"):
        getattr(nightfuse, name)(*arguments, **{setting: object()})


def test_evaluate_takes_read_options():
    run = pd.DataFrame({"query_id": ["q", "q"], "sku": ["x", "y"], "brand": ["b", "c"], "rank": [1, 2]})
    evaluation = nightfuse.evaluate({"m": run}, {"q": ["y"]}, reading={"m": {"columns": {"doc_id": "sku"}}}, cutoff=2)
    assert evaluation.systems["m"]["P@2"] == 1 / 2


def test_takes_its_own_hits():
    first = nightfuse.fuse({"a": ["x", "y", "z"]}, k=0)
    assert pairs(nightfuse.fuse({"first": first}, method="sum", normalize="none")) == pairs(first)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_frames_of_many_queries_give_a_frame(kind):
    runs = {name: oracle.random_run(name) for name in "ab"}
    frames = {name: kind(formats.flat(run)) for name, run in runs.items()}
    if kind is pd.DataFrame:
        frames = {
            "a": frames["a"].sample(frac=1, random_state=0),
            "b": frames["b"].set_index(frames["b"].columns[0]),
        }
    fused = nightfuse.fuse(frames, weights={"b": 2}, top_k=5)
    assert type(fused) is kind and oracle.ranking_of(pa.table(fused).to_pylist()) == oracle.rrf(runs, {"b": 2}, top_k=5)
    with pytest.raises(NightfuseError, match="for every model or for none"):
        nightfuse.fuse(frames | {"c": ["x"]})
    with pytest.raises(NightfuseError, match=r"c: .*row 2"):
        nightfuse.fuse({"c": kind({"qid": ["q", "q"], "docid": ["x", None], "rank": [1, 2]})})
