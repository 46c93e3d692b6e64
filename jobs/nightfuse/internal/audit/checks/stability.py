"""Check that a model gives a question much the same documents as before. `audit.comparison` has the measure.

If every model's lists have changed, no single model is to blame, and the documents may merely have new ids. That case
is left to `audit.shared_faults`, which compares the documents by their texts.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model if more than `max_changed_queries` of its lists have changed completely, and another's have not."""
    limit = model.limits.max_changed_queries
    for comparison in model.comparisons:
        stability = comparison.stability.get(model.name)
        others = [other for name, other in comparison.stability.items() if name != model.name]
        if stability is None or all(other.exceeds(limit) for other in others):
            continue
        passed = not stability.exceeds(limit)
        yield model.build_result(
            "stability",
            passed=passed,
            finding=(
                f"{model.name} gives {stability.changed_share:.0%} of the questions entirely other documents than "
                f"{model.baseline.describe(comparison.release)}."
            ),
            example=next(iter(stability.changed), None),
            advice="Unless the model is a new version, check whether its producer has mixed up the ids.",
            setting="max_changed_queries",
        )
        if not passed:
            return
