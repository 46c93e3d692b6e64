import json
import random

import numpy as np
import pytest
from scipy import optimize, special

import nightfuse as library
from nightfuse.internal.analysis import qrels, weight_fitting
from tests.analysis.test_evaluate import SETS, on
from tests.support import oracle


@pytest.mark.parametrize("seed", range(8))
def test_the_fit_finds_the_minimum_of_the_stated_loss(seed):
    chance = np.random.default_rng(seed)
    terms = [chance.random((chance.integers(2, 30), 4)) for _ in range(60)]
    grades = [np.clip(each @ [4, 1, 0, -3] + chance.normal(size=len(each)), 0, 3).astype(int) for each in terms]

    def loss(weights):
        gains = ((2.0**each - 1, x) for each, x in zip(grades, terms, strict=True) if each.any())
        entropy = sum(-(gain / gain.sum()) @ special.log_softmax(x @ weights) for gain, x in gains)
        return entropy + ((weights - weights.mean()) ** 2).sum()

    ours = weight_fitting.fit(list(filter(None, map(weight_fitting.build_example, terms, grades))), np.ones(4))
    assert ours == pytest.approx(optimize.minimize(loss, np.ones(4), bounds=[(0, None)] * 4).x, abs=0.01)


@pytest.mark.parametrize(("name", "bar"), [("cranfield", 0.421), ("trec-dl-2019", 0.760)])
def test_public_collections(name, bar, data, nightfuse):
    tuned = json.loads(nightfuse("tune", *on(data, name)).out)
    assert tuned["cross_validated"] >= bar and tuned["advises_change"]
    assert tuned["verdict"]["difference"] == pytest.approx(tuned["cross_validated"] - tuned["plain_rrf"])
    weights = [f"--weight={model}={weight}" for model, weight in tuned["chosen"]["weights"].items()]
    again = json.loads(nightfuse("tune", *on(data, name), "--method", "sum", *weights).out)
    assert not again["advises_change"] and again["chosen"]["weights"] == tuned["chosen"]["weights"]


@pytest.mark.parametrize("name", SETS)
def test_shuffled_judgements_give_no_advice(name, data):
    runs, judged = (
        {path.stem: path for path in (data / name / "runs").iterdir()},
        qrels.read_qrels(str(data / name / SETS[name])),
    )
    found = [oracle.read_trec(path) for path in runs.values()]
    for chance in map(random.Random, range(3)):
        pools = {
            query: sorted({*grades, *(doc for run in found for doc in run[query])}) for query, grades in judged.items()
        }
        shuffled = {
            query: dict(zip(chance.sample(pools[query], len(grades)), grades.values(), strict=True))
            for query, grades in judged.items()
        }
        tuned = library.tune(runs, shuffled)
        assert not tuned.advises_change and tuned.chosen.fusion == {"method": "rrf", "k": 60}


def test_noise_gets_no_advice_and_a_useless_model_is_named():
    runs = {name: {q: list(docs) for q, docs in oracle.random_run(name, queries=40).items()} for name in "abc"}
    for seed in range(6):
        noise = {query: list(docs) for query, docs in oracle.random_run(seed, queries=40, hits=5).items()}
        assert not library.tune(runs, noise).advises_change
    tuned = library.tune(runs, {query: [docs[0], runs["b"][query][0]] for query, docs in runs["a"].items()})
    assert tuned.advises_change and "c" in tuned.droppable
