"""The dump is not empty."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    hits = model.lists.summary.rows_kept
    yield model.build_result(
        "empty", hits > 0 or model.limits.allow_empty, f"has {hits:,} hits." if hits else "is empty.", "allow_empty"
    )
