"""The models use the same ids."""

from collections.abc import Iterator

from nightfuse.release.checks.subject import Subject
from nightfuse.store.manifest import Check


def check(model: Subject) -> Iterator[Check]:
    if model.profile and model.has_peers:
        shared = model.profile.shared_hits
        finding = f"shares {shared:,} hits with other models."
        if not shared:
            finding = "shares no doc id with any other model for any query. Do they use the same ids?"
        yield model.verdict("overlap", shared >= model.limits.min_shared_hits, finding, "min_shared_hits")
