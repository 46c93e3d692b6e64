"""Faults that all models share, or that grow slowly, are held. Ordinary and harmless changes are not."""

import hashlib
import random
from dataclasses import replace
from datetime import timedelta
from itertools import islice

import pytest

import nightfuse
from tests.audit import simulation
from tests.audit.simulation import FIRST_NIGHT, audit, change_lists, map_hits, shift
from tests.support.project import TEXTS


@pytest.fixture(scope="module")
def cranfield(data):
    return simulation.load_collection(data / "cranfield")


@pytest.fixture(scope="module")
def night(cranfield):
    """A small healthy night with three models."""
    queries = list(cranfield.questions)[:120]
    lists = {model: {query: lists[query][:30] for query in queries} for model, lists in cranfield.lists.items()}
    questions = {query: cranfield.questions[query] for query in queries}
    return simulation.Night(dict(list(lists.items())[:3]), questions, cranfield.corpus)


def publish_first(project, night, **sections):
    project.configure({model: {} for model in night.lists}, **sections)
    assert audit(project, night, 0) == []


@pytest.mark.parametrize("has_texts", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_week_raises_no_alarm_and_every_break_is_held(has_texts, cranfield, project):
    false_alarms, missed, _ = simulation.measure_rates(project, cranfield, has_texts, nights=7, break_days=[2])
    assert (false_alarms, missed) == ({}, [])


def test_a_model_that_decays_a_little_each_night_is_held_and_named(night, project):
    publish_first(project, night)
    for day in range(1, 6):
        findings = audit(project, change_lists(night, shift(0.05 * day), 1), day)
        if findings:
            break
    assert findings
    assert all(finding.startswith("bm25") for finding in findings)


def test_a_model_that_always_misses_some_questions_passes(night, project):
    sparse = change_lists(night, lambda lists: dict(list(lists.items())[18:]), 1)
    publish_first(project, sparse)
    assert audit(project, sparse, 1) == []


def give_documents_new_ids(night):
    new_ids = {doc: hashlib.sha256(doc.encode()).hexdigest()[:8] for doc in night.corpus}
    renamed = change_lists(night, map_hits(lambda hits: [new_ids[doc] for doc in hits]))
    return replace(renamed, corpus={new_ids[doc]: text for doc, text in night.corpus.items()})


def number_questions_afresh(night):
    new_ids = dict(zip(night.questions, reversed(night.questions), strict=True))
    renamed = change_lists(night, lambda lists: {new_ids[query]: hits for query, hits in lists.items()})
    return replace(renamed, questions={new_ids[query]: text for query, text in night.questions.items()})


def clean_up_corpus(night):
    kept = {doc: text for number, (doc, text) in enumerate(night.corpus.items()) if number % 5}
    return replace(change_lists(night, map_hits(lambda hits: [doc for doc in hits if doc in kept])), corpus=kept)


def edit_every_text(night):
    return replace(night, corpus={doc: f"Help centre: {text.upper()}" for doc, text in night.corpus.items()})


def ask_about_a_trending_topic(night):
    new_ids = [f"new{number}" for number in range(100)]
    asked = change_lists(night, lambda lists: lists | dict.fromkeys(new_ids, lists["1"]))
    return replace(asked, questions=night.questions | dict.fromkeys(new_ids, "Is the site down?"))


def add_new_editions(night):
    grown = change_lists(night, map_hits(lambda hits: [name for doc in hits for name in (f"new{doc}", doc)]))
    return replace(grown, corpus=night.corpus | {f"new{doc}": f"New: {text}" for doc, text in night.corpus.items()})


HARMLESS_CHANGES = [
    give_documents_new_ids,
    number_questions_afresh,
    clean_up_corpus,
    edit_every_text,
    ask_about_a_trending_topic,
    add_new_editions,
]


@pytest.mark.parametrize("change", HARMLESS_CHANGES)
def test_a_harmless_change_passes(change, night, project):
    publish_first(project, night, texts=TEXTS)
    assert audit(project, change(night), 1) == []


def test_a_change_is_confirmed_once_and_the_release_stays_marked(night, project):
    publish_first(project, night)
    changed = give_documents_new_ids(night)
    (finding,) = audit(project, changed, 1)
    assert "entirely other documents" in finding
    assert "(see the query " in finding

    assert audit(project, changed, 1, skip_audit="We have\nnew ids") == []
    status = nightfuse.Project(project.file).status()
    assert (status.forced, status.forced_reason, status.failed_checks) == (True, "We have new ids", [finding])
    assert audit(project, changed, 1, k=5) == []
    assert "forced: We have new ids" in project.release(FIRST_NIGHT + timedelta(1)).notes

    assert audit(project, changed, 2) == []
    assert not nightfuse.Project(project.file).status().forced


@pytest.mark.parametrize("fault", [shift(1), map_hits(sorted)])
def test_the_nights_after_a_forced_fault_may_return_to_normal(fault, night, project):
    publish_first(project, night)
    assert audit(project, change_lists(night, fault), 1, skip_audit=True) == []
    assert [audit(project, night, day) for day in (2, 3)] == [[], []]


def keep_first_model(night, queries):
    lists = dict(list(night.lists["bm25"].items())[:queries])
    return replace(night, lists={"bm25": lists})


def test_a_table_whose_order_changes_every_night_is_confirmed_once(night, project):
    night = keep_first_model(night, queries=60)
    publish_first(project, night)
    chance = random.Random(0)
    shuffled = [change_lists(night, map_hits(lambda hits: chance.sample(hits, len(hits)))) for _ in range(3)]
    (finding,) = audit(project, shuffled[0], 1)
    assert finding.startswith("bm25 keeps only")
    assert audit(project, shuffled[0], 1, skip_audit="We explore") == []
    assert [audit(project, shuffled[day - 1], day) for day in (2, 3)] == [[], []]


@pytest.mark.parametrize(("queries", "is_held"), [(25, True), (15, False)])
def test_a_small_night_is_held_only_on_firm_evidence(queries, is_held, night, project):
    night = keep_first_model(night, queries)
    publish_first(project, night)
    assert bool(audit(project, change_lists(night, shift(1)), 1)) == is_held


def test_unknown_documents_on_top_are_held_if_the_corpus_has_not_changed(night, project):
    night = keep_first_model(night, queries=30)
    publish_first(project, night, texts=TEXTS)
    unranked = iter(sorted(night.corpus.keys() - {doc for hits in night.lists["bm25"].values() for doc in hits}))
    (finding,) = audit(project, change_lists(night, map_hits(lambda hits: [*islice(unranked, 5), *hits])), 1)
    assert finding.startswith("bm25 keeps only 0% of the top hits")


def test_a_held_night_needs_no_attention_once_its_dumps_are_as_published_again(night, project):
    publish_first(project, night)
    assert audit(project, change_lists(night, lambda lists: simulation.take_part(lists, 2), 1), 0)
    assert audit(project, night, 0, dry_run=True) == []
    assert [incident.kind for incident in nightfuse.Project(project.file).status().troubles] == ["held"]
    assert audit(project, night, 0) == []
    assert nightfuse.Project(project.file).status().troubles == []


def test_skipping_an_audit_that_passes_leaves_no_mark(night, project):
    publish_first(project, night)
    audit(project, night, 1, skip_audit="just in case")
    assert not nightfuse.Project(project.file).status().forced
