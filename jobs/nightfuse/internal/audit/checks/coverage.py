"""Check that a model has hits for most of the night's queries, and for about as large a share of them as before.

This finds a producer that skipped queries or changed their ids. The night's queries are those for which any model has
hits, and a model's *coverage* is its share of them. `audit.profiles` estimates that share from a sample of the queries.
If only one model has hits, its coverage is always 100%, so it is not checked.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult

# On a small night, a few queries are a large share. Losing fewer than this many never fails the comparison.
_MIN_LOST_QUERIES = 10


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model whose coverage is below `min_coverage`, or has fallen by more than `max_coverage_drop`."""
    covered_queries = model.lists.summary.queries
    # An empty dump is reported by the check `empty`.
    if not covered_queries or not model.has_other_models:
        return
    # A model has no profile if none of its queries is in the sample. It then covers almost none of the night's
    # queries, so its coverage counts as 0, and the message leaves out the night's total.
    coverage = model.profile.coverage if model.profile else 0
    total_phrase = f"{round(covered_queries / coverage):,} queries" if coverage else "queries"
    statement = f"{model.name} covers {covered_queries:,} of the night's {total_phrase} ({coverage:.1%})"
    advice = "Check that the producer ran all the queries, and uses the same query ids as the other models."

    covers_enough = coverage >= model.limits.min_coverage
    yield model.build_result(
        "coverage", passed=covers_enough, finding=f"{statement}.", advice=advice, setting="min_coverage"
    )
    if not coverage or not covers_enough:
        return

    for baseline in model.baselines_with_other_models:
        drop = baseline.coverage - coverage
        # This is `drop` times the night's total number of queries, which is `covered_queries / coverage`.
        lost_queries = drop * covered_queries / coverage
        yield model.build_result(
            "coverage",
            passed=drop <= model.limits.max_coverage_drop or lost_queries < _MIN_LOST_QUERIES,
            finding=f"{statement}, compared with {baseline.coverage:.1%} {baseline.when}.",
            advice=advice,
            setting="max_coverage_drop",
        )
