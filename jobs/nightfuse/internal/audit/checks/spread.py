"""Check that different queries get different documents.

If the questions were lost or the embeddings have collapsed, a few documents come first for every query. The figure
`concentration` in the model's profile is the share of the queries whose first hit is one of five documents.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult

_MIN_QUERIES = 30
# Without a usual value, the limit has to suit a corpus of a dozen documents. Shorter lists may mean an even smaller
# corpus, so they are not judged at all.
_MAX_CONCENTRATION_AT_FIRST = 0.85
_MIN_LIST_LENGTH_AT_FIRST = 10


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model whose concentration is more than `max_concentration_rise` above its usual value."""
    profile = model.profile
    if profile is None or profile.concentration is None or profile.queries < _MIN_QUERIES:
        return
    max_rise = model.limits.max_concentration_rise
    finding = f"{model.name} ranks one of only five documents first for {profile.concentration:.0%} of its queries"
    usual = model.find_usual_in_profile(lambda earlier: earlier.concentration)
    if usual:
        has_risen = profile.concentration > usual.value + max_rise
        passed = not (has_risen and usual.differs_beyond_chance(profile.concentration, profile.queries))
        finding += f", compared with {usual.value:.0%} {usual.when}"
    elif profile.depth >= _MIN_LIST_LENGTH_AT_FIRST:
        passed = profile.concentration <= max(_MAX_CONCENTRATION_AT_FIRST, max_rise)
    else:
        return
    yield model.build_result(
        "spread",
        passed=passed,
        finding=f"{finding}.",
        example=model.examples.concentrated,
        advice="Check that the producer searched for each query's own text.",
        setting="max_concentration_rise",
    )
