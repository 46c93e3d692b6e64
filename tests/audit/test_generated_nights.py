"""The checks that need realistic lists, on generated models that agree with each other as real ones do."""

import random
import re

import pytest

from nightfuse.errors import HeldError
from nightfuse.internal.release import catalog
from tests.audit.test_model_checks import BREAKS, NEXT, put, shards, shuffled, without
from tests.support.project import NIGHT


def generate_lists(model, queries=128, hits=24):
    """Rank each query's documents by a relevance that all models share, blurred by this model's own noise."""
    noise = random.Random(model)
    lists = {}
    for query in range(queries):
        ranked = sorted(range(3 * hits), key=lambda doc: doc + noise.gauss(0, 8))
        lists[f"q{query}"] = [f"d{query}-{doc}" for doc in ranked[:hits]]
    return lists


RUNS = {model: generate_lists(model) for model in "abc"}


def run_with_files_for_b(project, files, night=NEXT):
    """Run a night on which only the model b is unusual, and return the results of the failed checks."""
    put(project, RUNS, night)
    project.put("b", files, night)
    try:
        project.run(night)
    except HeldError:
        (held,) = [listed for listed in catalog.list_releases(project.snapshot(), night) if listed.state == "held"]
        return [result for result in held.manifest.checks if not result.passed]
    return []


def publish_good_night(project):
    project.configure({model: {} for model in RUNS})
    put(project, RUNS)
    project.run()


# For each way to break a dump: the check that must fail, the words of its finding, and the setting that it names.
FAILURES = {
    "a counted shard lost": ("shards", "b is missing 2% of its shards", "allow_missing_shards: false"),
    "shards lost": ("shards", "b's file numbers skip 9% .* 9% of its hits", "allow_missing_shards: false"),
    "cut to a third": ("depth", f"b has 8.0 hits per query, compared with 24.0 on {NIGHT}", "min_depth_ratio: 0.7"),
    "shuffled": ("order", "b's lists seem to be in the wrong order", "min_lead: 1.2"),
    "reversed": ("order", r"b's lists seem to be in the wrong order: .* 0\.\d\d times", "min_lead: 1.2"),
    "one rank and score": ("order", "b gives all hits the same rank or score in 100% of", "min_lead: 1.2"),
    "wrong query ids": ("agreement", "b has 0.0% of its top ten in common with a, c", "min_agreement_ratio: 0.7"),
    "one shard's query ids": ("agreement", "b's top ten has nothing in common .* 25.0% of", "max_stray_rise: 0.1"),
    "last shards lost": ("coverage", r"b covers 116 of the night's 128 .* with 100\.0%", "max_coverage_drop: 0.05"),
}


@pytest.mark.parametrize("problem", FAILURES)
def test_a_broken_dump_fails_its_check_and_only_its_model_is_named(problem, project):
    check_name, words, setting = FAILURES[problem]
    publish_good_night(project)
    failures = run_with_files_for_b(project, BREAKS[problem](RUNS["b"]))
    assert {result.model for result in failures} == {"b"}
    findings = [result.finding for result in failures if result.name == check_name]
    assert any(re.match(f"{words}.*dumps/b/{NEXT}.*`audit.{setting}`", finding) for finding in findings), findings


def test_a_model_that_becomes_a_copy_is_named_and_the_original_is_not(project):
    publish_good_night(project)
    (failure,) = run_with_files_for_b(project, shards(RUNS["a"]))
    assert (failure.name, failure.model) == ("agreement", "b")
    assert failure.finding.startswith("b has the same top ten as a")


def test_a_changed_but_intact_dump_passes_and_repeated_dumps_are_noted(project):
    publish_good_night(project)
    assert run_with_files_for_b(project, shards(generate_lists("b, retrained"))) == []
    release = project.release(NEXT)
    assert {"depth", "order", "agreement"} <= {result.name for result in release.checks if result.model == "b"}
    assert release.notes == ["a repeats its last night", "c repeats its last night"]


def test_a_gap_in_the_file_numbers_passes_if_no_hits_are_missing(project):
    publish_good_night(project)
    files = shards(RUNS["b"], count=8)
    files_with_gap = without(files, 3) | {"part-00008.trec": files["part-00003.trec"]}
    assert run_with_files_for_b(project, files_with_gap) == []
    assert "shards" in {result.name for result in project.release(NEXT).checks}


def test_hits_that_are_lost_beyond_the_fused_depth_do_not_count(project):
    project.configure({"a": {}, "b": {"depth": 12}, "c": {}})
    put(project, RUNS)
    project.run()
    assert run_with_files_for_b(project, shards({query: docs[:12] for query, docs in RUNS["b"].items()})) == []


def test_a_weak_order_that_was_published_once_passes_on_the_next_night(project):
    project.configure({model: {} for model in RUNS})
    files = shards(shuffled(RUNS["b"]))
    assert [result.name for result in run_with_files_for_b(project, files, NIGHT)] == ["order"]
    project.run(skip_audit=True)
    assert run_with_files_for_b(project, files) == []
