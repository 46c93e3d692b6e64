import json
from datetime import timedelta

import numpy as np
import pytest

import nightfuse as library
from nightfuse.internal.audit.decay import find_decays
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.store.manifest import CheckResult
from tests.support.chain import night
from tests.support.pages import front_page, model_page, text_of
from tests.support.project import Project

HEALTHY_NIGHTS, DECAYING_NIGHTS = 6, 14


@pytest.fixture(scope="module")
def decayed(tmp_path_factory):
    """A table whose model b has become a little noisier on each of the last 14 nights. No night was held."""
    project = Project(tmp_path_factory.mktemp("decay"), EngineProvider(Spark(), None), "local")
    project.configure({model: {} for model in "abc"})
    chance = np.random.default_rng(0)
    relevance = chance.normal(size=(80, 200))
    opinions = {model: relevance + chance.normal(0, 0.5, relevance.shape) for model in "abc"}
    for day in range(HEALTHY_NIGHTS + DECAYING_NIGHTS):
        for model, opinion in opinions.items():
            decay = max(day + 1 - HEALTHY_NIGHTS, 0) if model == "b" else 0
            scores = opinion + chance.normal(0, np.sqrt(0.01 + 0.03 * decay), relevance.shape)
            best = np.argsort(-scores)[:, :20]
            run = {f"q{n}": {f"d{doc}": rank for rank, doc in enumerate(docs, 1)} for n, docs in enumerate(best)}
            project.dump(model, run, night(day))
        project.run(night(day))
    return project


def test_a_decay_that_the_audit_lets_through_is_named_in_status_and_on_the_pages(decayed, nightfuse):
    (decay,) = library.Project(decayed.file).status().decays
    assert decay.model == "b" and abs(decay.since - night(HEALTHY_NIGHTS)) <= timedelta(days=2)
    warning = f"The model b seems to have been decaying since {decay.since}."
    assert f"{warning} {decay.finding}" in nightfuse("status", "--config", decayed.file).out
    assert json.loads(nightfuse("status", "--config", decayed.file, "--json").out)["decays"][0]["model"] == "b"
    assert warning in text_of(front_page(decayed)) and warning in text_of(model_page(decayed, "b"))
    assert "decaying" not in model_page(decayed, "a")


@pytest.fixture
def simulate(decayed):
    """Return a function that makes up 40 nights of manifests, and returns the decays of the last."""
    template = decayed.release()

    def build_model(name, names, day, agreement, coverage, length):
        model = template.models[name]
        queries = round(1000 * coverage(name, day))
        summary = model.lists.summary.model_copy(update={"queries": queries, "rows_kept": queries * length(name, day)})
        agreements = {other: agreement({name, other}, day) for other in names if other != name}
        lists = model.lists.model_copy(update={"summary": summary})
        profile = model.profile.model_copy(update={"agreement": agreements})
        return model.model_copy(update={"lists": lists, "profile": profile})

    def simulate(agreement=steady, coverage=steady, length=steady, names="abc", fields=lambda day: {}):
        releases = []
        for day in range(40):
            models = {name: build_model(name, names, day, agreement, coverage, length) for name in names}
            changes = {"night": night(day), "models": models, "queries": 1000, **fields(day)}
            releases.append(template.model_copy(update=changes))
        return {decay.model: decay.since for decay in find_decays(releases)}

    return simulate


def steady(subject, day):
    return 1


def falling(subject, day):
    """Model b loses a hundredth on each night from night 20 on."""
    return 1 - 0.01 * max(day - 19, 0) if "b" in subject else 1


def build_quality(get_value):
    return lambda day: {"quality": {name: {"nDCG@10": get_value(name, day)} for name in "abc"}}


@pytest.mark.parametrize("figure", ["agreement", "coverage", "length"])
def test_each_figure_shows_the_model_and_the_first_night(figure, simulate):
    assert simulate(**{figure: falling}) == {"b": night(20)}


def test_a_falling_ndcg_counts_only_if_it_is_the_models_own(simulate):
    assert simulate(fields=build_quality(falling)) == {"b": night(20)}
    assert simulate(fields=build_quality(lambda name, day: falling("b", day))) == {}


@pytest.mark.parametrize(
    "agreement",
    [
        pytest.param(lambda pair, day: falling("b", day), id="a growing corpus lowers all agreement"),
        pytest.param(lambda pair, day: 0.8 if "b" in pair and day > 25 else 1, id="a new version"),
        pytest.param(lambda pair, day: 0.8 if "b" in pair and day % 7 > 2 else 1, id="a weekly rhythm"),
        pytest.param(lambda pair, day: falling(pair, day) if day < 38 else 0.95, id="a recovery"),
        pytest.param(lambda pair, day: 0.5 if "b" in pair and day == 39 else 1, id="one bad night"),
    ],
)
def test_a_healthy_history_gets_no_warning(agreement, simulate):
    assert simulate(agreement) == {}


def test_noise_gets_no_warning(simulate):
    for noise in np.random.default_rng(0).normal(1, 0.08, (50, 40)):
        assert simulate(lambda pair, day, noise=noise: noise[day] if "b" in pair else 1) == {}


def test_of_two_models_the_one_whose_own_lists_change_is_blamed(simulate):
    def kept_top(day):
        return {"kept_top": {name: falling(name, day) for name in "ab"}}

    assert simulate(falling, names="ab", fields=kept_top) == {"b": night(20)}
    assert simulate(lambda pair, day: 2 * falling(pair, day) - 1, names="ab").keys() == {"a", "b"}


@pytest.mark.parametrize(("confirmed", "warned"), [("b", set()), ("c", {"b"})])
def test_a_forced_release_confirms_only_the_model_that_failed(confirmed, warned, simulate):
    failure = CheckResult(name="agreement", passed=False, finding="", model=confirmed)
    assert simulate(falling, fields=lambda day: {"checks": [failure] if day == 37 else []}).keys() == warned
