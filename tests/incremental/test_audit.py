"""The audit finds faults in the few lists that an incremental dump delivers."""

import random

import pytest

from nightfuse.errors import HeldError
from tests.support.chain import ranked

QUERIES = range(1500)
CHANGED = range(60)


def search(model, query, hits=24):
    """Return a list in which two models agree in part, and most on the best documents."""
    chance = random.Random(f"{model}{query}")
    places = sorted(range(40), key=lambda place: place + chance.gauss(0, 5))
    return [f"d{(query * 37 + place) % 5000}" for place in places[:hits]]


def dump(model, queries, change=lambda query, docs: docs):
    return {f"q{query}": ranked(*change(query, search(model, query))) for query in queries}


@pytest.fixture
def started(chain):
    chain.publish(0, {model: dump(model, QUERIES) for model in "ab"})
    return chain


def mix_up(query, docs):
    return search("a", query + 700)


def test_faults_in_the_fresh_lists_hold_the_night_although_the_whole_looks_normal(started):
    faults = {
        "fresh_depth": {"a": dump("a", CHANGED, lambda query, docs: docs[:3])},
        "fresh_order": {"a": dump("a", CHANGED, lambda query, docs: docs[::-1])},
        "fresh_agreement": {"a": dump("a", CHANGED, lambda query, docs: [doc.upper() for doc in docs])},
        "fresh_stability": {model: dump(model, CHANGED, mix_up) for model in "ab"},
    }
    for check, dumps in faults.items():
        started.deliver(1, dumps)
        with pytest.raises(HeldError) as held:
            started.run(1)
        assert all(finding.startswith("In a sample of the fresh lists, ") for finding in held.value.findings)
        release = next(info.manifest for info in started.api.releases() if info.release_id == held.value.release_id)
        assert check in {result.name for result in release.failed_checks}


def test_a_new_document_may_lead_all_the_fresh_lists(started):
    started.publish(1, {model: dump(model, CHANGED, lambda query, docs: ["new", *docs[:-1]]) for model in "ab"})
    assert "fresh_stability" in {result.name for result in started.release(1).checks}


def test_an_optional_model_with_bad_fresh_lists_is_left_out(started):
    started.configure(a={"required": False})
    started.publish(1, {"a": dump("a", CHANGED, mix_up), "b": dump("b", CHANGED)})
    assert started.release(1).missing_models == ["a"]


def test_a_truncated_corpus_holds_the_night(chain):
    chain.configure(texts={"corpus": "corpus.jsonl"})
    chain.write_corpus(f"d{number}" for number in range(5000))
    chain.publish(0, {model: dump(model, range(135)) for model in "ab"})
    chain.write_corpus(f"d{number}" for number in range(3500))
    chain.deliver(1, {})
    with pytest.raises(HeldError, match="of a's hits were removed, because their documents have left the corpus"):
        chain.run(1)
