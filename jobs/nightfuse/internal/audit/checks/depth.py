"""The model's lists are about as long as before."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult

_LEAST_HITS = 500


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    if model.profile is None:
        return
    for before in model.baselines:
        depth, was = (min(mean, model.counted_depth) for mean in (model.profile.depth, before.depth))
        passed = (
            depth >= model.limits.min_depth_ratio * was or (was - depth) * model.lists.summary.queries < _LEAST_HITS
        )
        yield model.build_result(
            "depth", passed, f"has {depth:.1f} hits a query, and had {was:.1f} {before}.", "min_depth_ratio"
        )
