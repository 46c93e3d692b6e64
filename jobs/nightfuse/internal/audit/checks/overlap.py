"""The models use the same ids."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    if model.profile and model.has_peers:
        shared = model.profile.shared_hits
        finding = f"shares {shared:,} hits with other models."
        if not shared:
            finding = "shares no doc id with any other model for any query. Do they use the same ids?"
        yield model.build_result("overlap", shared >= model.limits.min_shared_hits, finding, "min_shared_hits")
