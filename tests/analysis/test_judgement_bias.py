"""Click logs favour the ranking that was shown, so they give no verdict."""

import random

import pytest

import nightfuse
from nightfuse.internal.analysis.measures import Evaluator
from tests.support import oracle


@pytest.fixture(scope="module")
def runs(data):
    ranks = {path.stem: oracle.read_trec(path) for path in sorted((data / "cranfield/runs").iterdir())}
    return {
        model: {query: sorted(docs, key=docs.get)[:30] for query, docs in run.items()} for model, run in ranks.items()
    }


def log_clicks(shown, has_skipped_hits, page_length=10):
    """Users click on some of the hits that they were shown."""
    chance = random.Random(1)
    log = {query: {doc: int(chance.random() < 0.3) for doc in docs[:page_length]} for query, docs in shown.items()}
    if has_skipped_hits:
        return log
    clicks = {query: {doc: 1 for doc in grades if grades[doc]} for query, grades in log.items()}
    return {query: grades for query, grades in clicks.items() if grades}


@pytest.mark.parametrize("has_skipped_hits", [True, False])
def test_a_click_log_cannot_compare_the_fusion_with_what_was_shown(has_skipped_hits, runs):
    evaluation = nightfuse.evaluate(runs, log_clicks(runs["bm25"], has_skipped_hits))
    assert evaluation.verdict.verdict == "cannot compare"
    assert "top 10 of bm25" in evaluation.verdict.bias
    assert evaluation.verdict.bias in evaluation.findings[0]


def test_the_clicks_on_a_longer_page_cannot_compare_either(runs):
    verdict = nightfuse.evaluate(runs, log_clicks(runs["bm25"], has_skipped_hits=False, page_length=20)).verdict
    assert verdict.verdict == "cannot compare"
    assert "all of them lie in the top 20 of bm25" in verdict.bias


def test_real_judgements_give_a_verdict(runs, data):
    qrels = data / "cranfield/qrels.tsv"
    assert nightfuse.evaluate(runs, qrels).verdict.verdict == "better"


def test_a_finding_without_a_verdict_begins_with_the_measured_fall(runs):
    evaluation = nightfuse.evaluate(runs, log_clicks(runs["bm25"], has_skipped_hits=False))
    fall = f"Fusion scores lower than the best single model, bm25: nDCG@10 {evaluation.verdict.difference:+.4f}."
    assert evaluation.findings[0].startswith(f"{fall} It may really be worse")


@pytest.mark.parametrize(("page_length", "verdict"), [(3, "cannot compare"), (10, "worse")])
def test_a_reordering_gets_a_verdict_only_if_its_hits_were_shown(page_length, verdict, runs):
    evaluator = Evaluator(log_clicks(runs["bm25"], False, page_length), cutoff=10, threshold=1)
    shown = evaluator.measure_system("bm25", runs["bm25"])
    reordered = evaluator.measure_system("the new one", {query: docs[6:9] for query, docs in runs["bm25"].items()})
    comparison = evaluator.compare_systems(reordered, shown, "bm25")
    assert comparison.verdict == verdict
    assert comparison.bias is None or comparison.bias.endswith("in the top 3 of the new one")
