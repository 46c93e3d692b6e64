"""Check that a model's dump (its files for one night) has hits. A producer that fails early can leave empty files."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model that has no hits, unless `allow_empty` is set."""
    hits = model.lists.summary.rows_kept
    noun = "hit" if hits == 1 else "hits"
    yield model.build_result(
        "empty",
        passed=hits > 0 or model.limits.allow_empty,
        finding=f"{model.name} has {hits:,} {noun}." if hits else f"{model.name}'s dump is empty.",
        advice="Check that the producer wrote its results.",
        setting="allow_empty",
    )
