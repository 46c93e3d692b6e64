"""Check that no shard is missing from a model's dump. The shards are the numbered files that hold one night's hits.

If the names state a total, as `part-3-of-16` does, a missing shard is certain. A mere gap in the numbers is not,
because a producer such as Spark writes no file for an empty partition. So a gap fails the check only if about the same
share of the model's hits is missing too.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult, ModelProfile

# Shards differ in size, so the shares of missing hits and missing shards match if they are within this factor.
_MATCH_FACTOR = 2
# A loss that amounts to fewer queries than this may be chance.
_MIN_LOST_QUERIES = 5

_ADVICE = "Check that every task of the producer finished, and that all its files were copied."


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model that is missing shards, unless `allow_missing_shards` is set."""
    missing = model.lists.inputs.missing_shards
    if missing is None or model.limits.allow_missing_shards:
        return
    if missing.is_certain:
        finding = f"{model.name} is missing {missing.share:.0%} of its shards, such as {missing.example}."
        yield model.build_result(
            "shards", passed=False, finding=finding, advice=_ADVICE, setting="allow_missing_shards"
        )
    elif model.profile:
        lost_share = _estimate_lost_share(model, model.profile)
        loss_matches_gap = missing.share / _MATCH_FACTOR <= lost_share <= missing.share * _MATCH_FACTOR
        failed = loss_matches_gap and lost_share * model.lists.summary.queries >= _MIN_LOST_QUERIES
        finding = (
            f"{model.name}'s file numbers skip {missing.share:.0%} of its shards, such as {missing.example}, "
            f"and about {max(lost_share, 0):.0%} of its hits are missing."
        )
        yield model.build_result(
            "shards", passed=not failed, finding=finding, advice=_ADVICE, setting="allow_missing_shards"
        )


def _estimate_lost_share(model: ModelCheckInput, profile: ModelProfile) -> float:
    """Estimate the share of the model's hits that is missing. It is negative if the model has more hits than before."""
    if not model.other_models:
        # A single model always covers the whole night, so only its count of hits can show a loss.
        usual_hits = model.find_usual(lambda earlier: earlier.lists.summary.rows_kept)
        return 1 - model.lists.summary.rows_kept / usual_hits.value if usual_hits else 0
    # Unlike a count of hits, coverage and list length do not change when a night simply has fewer queries.
    usual_coverage = model.find_usual(lambda earlier: earlier.coverage)
    usual_length = model.find_usual(lambda earlier: earlier.hits_per_query)
    if usual_coverage and usual_length:
        return 1 - profile.coverage / usual_coverage.value * profile.depth / usual_length.value
    # On a first night, the only evidence is the queries that other models have and this one does not.
    return 1 - profile.coverage
