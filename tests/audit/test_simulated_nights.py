"""Faults that all models share, or that grow slowly, are held. Ordinary and harmless changes are not."""

import hashlib
from dataclasses import replace
from datetime import timedelta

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


@pytest.mark.parametrize("change", [give_documents_new_ids, number_questions_afresh, clean_up_corpus, edit_every_text])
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


def test_the_night_after_a_forced_fault_may_return_to_normal(night, project):
    publish_first(project, night)
    assert audit(project, change_lists(night, shift(1)), 1, skip_audit=True) == []
    assert audit(project, night, 2) == []


def test_skipping_an_audit_that_passes_leaves_no_mark(night, project):
    publish_first(project, night)
    audit(project, night, 1, skip_audit="just in case")
    assert not nightfuse.Project(project.file).status().forced
