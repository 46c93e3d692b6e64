"""The model answers most of the night's queries, and as large a share as before."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult

_LEAST_QUERIES = 10


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    count = model.lists.summary.queries
    if not (count and model.has_peers):
        return
    share = model.profile.coverage if model.profile else 0
    queries = round(count / share) if share else None
    finding = f"covers {count:,} of the night's {f'{queries:,} ' if queries else ''}queries ({share:.1%})"
    yield model.build_result("coverage", share >= model.limits.min_coverage, f"{finding}.", "min_coverage")
    for before in model.baselines_with_peers if queries and share >= model.limits.min_coverage else []:
        drop = before.coverage - share
        passed = drop <= model.limits.max_coverage_drop or drop * count / share < _LEAST_QUERIES
        yield model.build_result(
            "coverage", passed, f"{finding}, and covered {before.coverage:.1%} {before}.", "max_coverage_drop"
        )
