"""Note that a model's lists are the same as on its previous night.

The producer may have copied an old dump. But an unchanged index gives the same lists too, so this check never fails.
"""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Yield a passed result if the lists are repeated, and nothing otherwise. The release's notes then mention it."""
    previous = model.previous_night
    if previous and model.lists.content_digest == previous.lists.content_digest:
        finding = f"{model.name} has exactly the same lists as on {previous.release.night}."
        yield model.build_result("repeat", passed=True, finding=finding)
