"""Check that a model's lists are about as long as before, which finds a producer that has begun to cut them short."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult

# On a small night, the mean length varies by chance. Losing fewer hits than this in total never fails the check.
_MIN_LOST_HITS = 500


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model whose mean list length is less than `min_depth_ratio` times what it was."""
    # The fusion ignores hits beyond `depth_limit`, so losing those does no harm.
    usual = model.find_usual(lambda earlier: min(earlier.hits_per_query, model.depth_limit))
    if model.profile is None or usual is None:
        return
    # The stored field `depth` is a measured mean, unlike the model's `depth` setting, which is `depth_limit` here.
    length = min(model.profile.depth, model.depth_limit)
    lost_hits = (usual.value - length) * model.lists.summary.queries
    yield model.build_result(
        "depth",
        passed=length >= model.limits.min_depth_ratio * usual.value or lost_hits < _MIN_LOST_HITS,
        finding=f"{model.name} has {length:.1f} hits per query, compared with {usual.value:.1f} {usual.when}.",
        example=model.examples.shortest,
        advice="Check how many hits the producer asks for.",
        setting="min_depth_ratio",
    )
