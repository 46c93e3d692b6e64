"""No shard is missing. A gap in their numbers counts only if as much is missing from the lists."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult

_LEAST_QUERIES = 5


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    gap, now = model.lists.inputs.missing_shards, model.profile
    if gap is None or model.limits.allow_missing_shards:
        return
    finding = f"lacks {gap.share:.0%} of its shards, such as {gap.example}"
    if gap.is_certain:
        yield model.build_result("shards", False, f"{finding}.", "allow_missing_shards")
    elif now:
        # Alone, a model always covers the whole night, so only its own count shows a loss.
        kept = [
            now.coverage / before.coverage * now.depth / before.depth
            if model.has_peers
            else model.lists.summary.rows_kept / before.lists.summary.rows_kept
            for before in (model.baselines_with_peers if model.has_peers else model.baselines)
        ]
        lost = 1 - min(kept, default=now.coverage)
        is_like_gap = gap.share / 2 <= lost <= gap.share * 2 and lost * model.lists.summary.queries >= _LEAST_QUERIES
        yield model.build_result(
            "shards", not is_like_gap, f"{finding}, and {max(lost, 0):.0%} of its hits.", "allow_missing_shards"
        )
