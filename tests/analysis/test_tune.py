import json
import random

import numpy as np
import pytest
import yaml
from scipy import optimize, special

import nightfuse as library
from nightfuse.internal.analysis import qrels, weight_fitting
from tests.analysis.test_evaluate import SETS, on
from tests.stages.test_rerank import prepare, worth
from tests.support import oracle
from tests.support.project import write_files
from tests.support.server import endpoint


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


@pytest.mark.parametrize(("name", "bar"), [("cranfield", 0.422), ("trec-dl-2019", 0.764)])
def test_public_collections(name, bar, data, nightfuse):
    tuned = json.loads(nightfuse("tune", *on(data, name)).out)
    assert tuned["cross_validated"] >= bar and tuned["advises_change"]
    assert tuned["verdict"]["difference"] == pytest.approx(tuned["cross_validated"] - tuned["plain_rrf"])
    weights = [f"--weight={model}={weight}" for model, weight in tuned["chosen"]["weights"].items()]
    again = json.loads(nightfuse("tune", *on(data, name), "--method", "sum_rrf", *weights).out)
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


def test_a_depth_is_learned_and_the_printed_settings_give_the_measured_score(project, nightfuse):
    # One list is sure of the good hit, but min-max scaling hides that unless the list's distant tail is cut off.
    filler = {f"filler{n}": -n / 1000 for n in range(18)}
    sure = {"good": 10, "bad": 1} | filler | {f"tail{n}": -1e6 - n for n in range(10)}
    unsure = {"bad": 10, "good": 9.9} | filler
    project.configure(fusion={"top_k": 20}, evaluation={"qrels": "qrels"})
    # The models take turns at being sure, so that no weights can make up for it.
    for model, lists in {"a": [sure, unsure], "b": [unsure, sure]}.items():
        rows = [(f"q{n}", doc_id, score) for n in range(20) for doc_id, score in lists[n % 2].items()]
        project.put(model, {"hits.csv": "query_id,doc_id,score\n" + "".join(f"{q},{d},{s}\n" for q, d, s in rows)})
    write_files(project.root, {"qrels": "".join(f"q{n} 0 good 1\n" for n in range(20))})
    project.run(skip_audit=True)

    api = library.Project(project.file)
    tuned = api.tune()
    assert (tuned.advises_change, tuned.chosen.depth, tuned.cross_validated) == (True, 20, pytest.approx(1))
    assert api.tune(depth=25).learned.depth == 25 and api.tune(depth={"a": 25}).learned.depth == {"a": 25}
    assert api.tune(top_k=21).learned.depth is None  # A depth of 20 could make the rankings shorter.

    printed = yaml.safe_load(nightfuse("tune").out.split("\n\n")[-1])
    project.configure(printed["models"], fusion=printed["fusion"], evaluation={"qrels": "qrels"})
    project.run(skip_audit=True)
    assert project.release().quality["fused"]["nDCG@10"] == 1


def test_the_rerankers_weight_is_learned_from_the_cache(project, nightfuse):
    run = oracle.random_run("the same for both models")
    for model in "ab":
        project.dump(model, run)
    write_files(project.root, {"qrels": "".join(f"{query} 0 {next(iter(docs))} 1\n" for query, docs in run.items())})

    def publish(**settings):
        prepare(project, method="llm", model="m", endpoint=url, keep=2, **settings)
        project.run(skip_audit=True)
        api = library.Project(project.file)
        return api.tune(qrels="qrels").rerank, api.evaluate(qrels="qrels").systems["fused+rerank"]["nDCG@10"]

    with endpoint(worth) as (url, requests):
        tuned, published = publish()
        assert (tuned.advises_change, tuned.scored_queries, tuned.current) == (True, 20, pytest.approx(published))
        printed = yaml.safe_load(nightfuse("tune", "--qrels", "qrels").out.split("\n\n")[-1])
        assert printed["rerank"] == {"weight": tuned.chosen} and 0 < tuned.chosen < 1
        again, published = publish(**printed["rerank"])
        assert (again.advises_change, again.chosen, published) == (False, tuned.chosen, 1)

        project.stored.delete(project.stored.rerank_cache())
        assert library.Project(project.file).tune(qrels="qrels").rerank is None
        for file in project.release().text_files:
            project.stored.delete(file.name)
        assert library.Project(project.file).tune(qrels="qrels").rerank is None
    assert len(requests) == 100
