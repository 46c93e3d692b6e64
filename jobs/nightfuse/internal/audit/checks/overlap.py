"""Check that a model has hits in common with the other models.

If it has none, it probably writes its ids differently, such as "doc_7" for "7". Fusion would then only interleave the
lists instead of combining them.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model if fewer than `min_shared_hits` of its hits are also another model's hits for the same query."""
    if model.profile is None or not model.other_models:
        return
    shared_hits = model.profile.shared_hits
    if shared_hits:
        noun = "hit" if shared_hits == 1 else "hits"
        finding = f"{model.name} shares {shared_hits:,} {noun} with other models."
    else:
        finding = f"{model.name} shares no doc id with any other model for any query."
    yield model.build_result(
        "overlap",
        passed=shared_hits >= model.limits.min_shared_hits,
        finding=finding,
        example=model.examples.stray,
        advice="Check that the models use the same query ids and doc ids.",
        setting="min_shared_hits",
    )
