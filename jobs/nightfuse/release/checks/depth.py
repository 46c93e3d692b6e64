"""The model's lists are about as long as before."""

from collections.abc import Iterator

from nightfuse.release.checks.subject import Subject
from nightfuse.store.manifest import Check

_LEAST_HITS = 500


def check(model: Subject) -> Iterator[Check]:
    if model.profile is None:
        return
    for before in model.baselines:
        depth, was = (min(mean, model.counted_depth) for mean in (model.profile.depth, before.depth))
        passed = (
            depth >= model.limits.min_depth_ratio * was or (was - depth) * model.lists.summary.queries < _LEAST_HITS
        )
        yield model.verdict(
            "depth", passed, f"has {depth:.1f} hits a query, and had {was:.1f} {before}.", "min_depth_ratio"
        )
