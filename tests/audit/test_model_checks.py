"""Broken nights are held without any judgements, and sound ones are not."""

import random
from datetime import timedelta
from itertools import combinations

import pytest

from nightfuse.errors import HeldError
from nightfuse.internal.release import catalog
from tests.support import oracle
from tests.support.project import NIGHT

NEXT = NIGHT + timedelta(days=1)
MODELS = ["bm25", "e5small", "minilm", "multiqa"]


def lists_in(path):
    return {query: sorted(ranks, key=ranks.get) for query, ranks in oracle.read_trec(path).items()}


def shards(lists, name="part-{:05}.trec", count=1, is_flat=False):
    texts = [[] for _ in range(count)]
    for number, (query, docs) in enumerate(lists.items()):
        ranks = [1] * len(docs) if is_flat else range(1, len(docs) + 1)
        texts[number % count] += [
            f"{query} Q0 {doc} {rank} {1 / rank} t\n" for doc, rank in zip(docs, ranks, strict=True)
        ]
    return {name.format(number): "".join(lines) for number, lines in enumerate(texts)}


def without(files, *numbers):
    return {name: text for number, (name, text) in enumerate(files.items()) if number not in numbers}


def shuffled(lists):
    return {query: random.Random(query).sample(docs, len(docs)) for query, docs in lists.items()}


def shifted(lists):
    return dict(zip([*list(lists)[1:], next(iter(lists))], lists.values(), strict=True))


BREAKS = {
    "wrong query ids": lambda lists: shards(shifted(lists)),
    "one shard's query ids": lambda lists: shards(lists | shifted(dict(list(lists.items())[::4]))),
    "shuffled": lambda lists: shards(shuffled(lists)),
    "reversed": lambda lists: shards({query: docs[::-1] for query, docs in lists.items()}),
    "cut to a third": lambda lists: shards({query: docs[: len(docs) // 3] for query, docs in lists.items()}),
    "one rank and score": lambda lists: shards(lists, is_flat=True),
    "shards lost": lambda lists: without(shards(lists, count=32), 3, 11, 20),
    "last shards lost": lambda lists: without(shards(lists, count=32), 29, 30, 31),
    "a counted shard lost": lambda lists: without(shards(lists, "part-{}-of-64.trec", 64), 63),
}
NEED_NO_HISTORY = ["shuffled", "reversed", "one rank and score", "shards lost", "a counted shard lost"]


@pytest.fixture(scope="module")
def cranfield(data):
    return {model: lists_in(data / f"cranfield/runs/{model}.trec") for model in MODELS}


def put(project, runs, night=NIGHT):
    for model, lists in runs.items():
        project.put(model, shards(lists), night)


def blamed(project, night=NIGHT):
    try:
        project.run(night)
    except HeldError:
        held = next(listed for listed in catalog.list_releases(project.snapshot(), night) if listed.state == "held")
        return {check.model for check in held.manifest.checks if not check.passed}
    return set()


@pytest.mark.parametrize("models", [MODELS, MODELS[:2]])
def test_each_break_of_each_model_is_held_and_the_model_named(models, cranfield, project):
    project.configure({model: {} for model in models})
    runs, found = {model: cranfield[model] for model in models}, {}
    put(project, runs)
    project.run()
    for model in models:
        put(project, runs, NEXT)
        for name, broken in BREAKS.items():
            project.put(model, broken(runs[model]), NEXT)
            found[model, name] = blamed(project, NEXT)
    assert {case: named for case, named in found.items() if named != {case[0]}} == {}


def test_most_breaks_are_held_on_a_first_night(cranfield, project):
    project.configure({model: {} for model in MODELS})
    for model in MODELS:
        put(project, cranfield)
        for name in NEED_NO_HISTORY:
            project.put(model, BREAKS[name](cranfield[model]))
            assert blamed(project) == {model}, name


@pytest.mark.parametrize("collection", ["cranfield", "trec-dl-2019"])
def test_no_real_runs_raise_an_alarm(collection, data, project):
    runs = {f"m{n}": lists_in(path) for n, path in enumerate(sorted((data / collection / "runs").iterdir()))}
    put(project, runs)
    alarms = {}
    for number, models in enumerate([tuple(runs), *combinations(runs, 2)]):
        project.configure({model: {} for model in models}, store=f"store{number}")
        alarms[models] = blamed(project)
    assert {models: named for models, named in alarms.items() if named} == {}


def test_a_finding_gives_path_figures_and_setting_and_an_override_is_the_new_baseline(cranfield, project):
    project.configure({model: {} for model in MODELS})
    shallow = cranfield | {"bm25": {query: docs[:30] for query, docs in cranfield["bm25"].items()}}
    for day, runs in enumerate([cranfield, shallow, shallow]):
        put(project, runs, NIGHT + timedelta(days=day))
    project.run()
    words = rf"bm25 has 30.0 hits per query, compared with \d+.\d on {NIGHT}.*dumps/bm25/{NEXT}.*min_depth_ratio: 0.7"
    with pytest.raises(HeldError, match=words):
        project.run(NEXT)
    project.run(NEXT, skip_audit=True)
    project.run(NEXT, k=5)
    project.run(NEXT + timedelta(days=1))
    assert "bm25 repeats its last night" in project.release(NEXT + timedelta(days=1)).notes


def test_a_limit_can_be_relaxed_for_one_model(cranfield, project):
    project.configure({model: {} for model in MODELS} | {"bm25": {"audit": {"min_lead": 0}}})
    put(project, cranfield | {model: shuffled(cranfield[model]) for model in MODELS[:2]})
    assert blamed(project) == {"e5small"}


def test_an_optional_model_that_fails_is_left_out_but_does_not_take_the_blame_for_another(cranfield, project):
    project.configure({"bm25": {}, "minilm": {"required": False}})
    put(
        project,
        {
            "bm25": {query: [f"x{doc}" for doc in docs] for query, docs in cranfield["bm25"].items()},
            "minilm": cranfield["minilm"],
        },
    )
    assert "bm25" in blamed(project)
    put(project, {"bm25": cranfield["bm25"], "minilm": shuffled(cranfield["minilm"])})
    assert [project.run().state for _ in range(2)] == ["published", "up to date"]
    assert "min_lead" in project.release().models["minilm"].absent
    assert [doc for doc, _ in project.published()["1"]] == cranfield["bm25"]["1"]


def test_a_night_alone_does_not_erase_what_a_model_agreed_with(cranfield, project):
    project.configure({"bm25": {}, "minilm": {"required": False}})
    runs = {model: cranfield[model] for model in ("bm25", "minilm")}
    for day, night in enumerate([runs, {"bm25": runs["bm25"]}, runs | {"bm25": shifted(runs["bm25"])}]):
        put(project, night, NIGHT + timedelta(days=day))
        assert blamed(project, NIGHT + timedelta(days=day)) - {None} == ({"bm25"} if day == 2 else set())


def test_a_copy_of_another_model_is_held(cranfield, project):
    project.configure({model: {} for model in MODELS})
    put(project, cranfield)
    project.run()
    put(project, cranfield | {"minilm": cranfield["bm25"]}, NEXT)
    assert blamed(project, NEXT) == {"minilm"}


def test_an_override_for_a_required_model_does_not_let_in_an_optional_one(cranfield, project):
    project.configure({model: {"required": model != "minilm"} for model in MODELS})
    put(project, cranfield | {model: shuffled(cranfield[model]) for model in ("bm25", "minilm")})
    for missing in (["minilm"], []):
        project.run(skip_audit=True)
        assert project.release().missing_models == missing


def test_an_empty_optional_model_is_left_out(project):
    project.configure({"a": {}, "b": {"required": False}})
    project.fill()
    project.put("b", {})
    project.run()
    assert project.release().missing_models == ["b"]


def test_two_queries_do_not_replace_their_own_full_night(project):
    project.fill()
    project.run()
    project.fill(queries=2)
    with pytest.raises(HeldError, match="has 2 queries, compared with 20 in the release that this one would replace"):
        project.run()


def test_a_retired_model_keeps_its_past_nights(project):
    project.fill()
    project.run()
    project.configure({"a": {}, "b": {"last_night": NIGHT}})
    runs = project.fill(NEXT, "a")
    assert (project.run().state, project.run(NEXT).state) == ("up to date", "published")
    assert project.published(NEXT) == oracle.rrf(runs)
