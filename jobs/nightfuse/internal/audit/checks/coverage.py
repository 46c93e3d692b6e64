"""Check that a model has hits for about as large a share of the night's queries as usual.

This finds a producer that skipped queries or changed their ids. The night's queries are those for which any model has
hits, and a model's *coverage* is its share of them. `audit.profiles` estimates that share from a sample of the queries.
If only one model has hits, its coverage is always 100%, so it is not checked.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.baseline import Usual
from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.config.audit import ModelAudit
from nightfuse.internal.store.manifest import CheckResult

# A keyword search finds nothing for some questions, so a model without a usual coverage gets a wide margin.
_MIN_COVERAGE_AT_FIRST = 0.7
# On a small night, a few queries are a large share.
_MIN_LOST_QUERIES = 5


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model whose coverage is below `min_coverage`, or more than `max_coverage_drop` below its usual value."""
    covered_queries = model.lists.summary.queries
    # An empty dump is reported by the check `empty`.
    if not covered_queries or not model.other_models:
        return
    # A model has no profile if none of its queries is in the sample. It then covers almost none of the night's
    # queries, so its coverage counts as 0, and the message leaves out the night's total.
    coverage = model.profile.coverage if model.profile else 0
    total_phrase = f"{round(covered_queries / coverage):,} queries" if coverage else "queries"
    finding = f"{model.name} covers {covered_queries:,} of the night's {total_phrase} ({coverage:.1%})"

    usual = model.find_usual(lambda earlier: earlier.coverage)
    passed = coverage >= (model.limits.min_coverage or 0)
    setting = "min_coverage"
    if passed and usual:
        passed = not _has_dropped(model, coverage, usual)
        setting = "max_coverage_drop"
        finding += f", compared with {usual.value:.1%} {usual.when}"
    elif model.limits.min_coverage is None:
        passed = coverage >= _MIN_COVERAGE_AT_FIRST or not _has_lost_enough_to_tell(model, 1 - coverage)
    yield model.build_result(
        "coverage",
        passed=passed,
        finding=f"{finding}.",
        example=model.examples.uncovered,
        advice="Check that the producer ran all the queries, and uses the same query ids as the other models.",
        setting=setting,
    )


def compute_lowest_coverage(limits: ModelAudit, usual_coverage: float) -> float:
    """Return the lowest coverage that passes on a large night, given the model's usual coverage."""
    return max(limits.min_coverage or 0, usual_coverage - limits.max_coverage_drop)


def _has_dropped(model: ModelCheckInput, coverage: float, usual: Usual) -> bool:
    drop = usual.value - coverage
    if drop <= model.limits.max_coverage_drop or not _has_lost_enough_to_tell(model, drop):
        return False
    if model.profile is None:
        return True
    return usual.differs_beyond_chance(coverage, round(model.profile.queries / coverage))


def _has_lost_enough_to_tell(model: ModelCheckInput, lost_share: float) -> bool:
    if model.profile is None:
        return True
    night_queries = model.lists.summary.queries / model.profile.coverage
    return round(lost_share * night_queries) >= _MIN_LOST_QUERIES
