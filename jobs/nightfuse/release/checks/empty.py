"""The dump is not empty."""

from collections.abc import Iterator

from nightfuse.release.checks.subject import Subject
from nightfuse.store.manifest import Check


def check(model: Subject) -> Iterator[Check]:
    hits = model.lists.summary.rows_kept
    yield model.verdict(
        "empty", hits > 0 or model.limits.allow_empty, f"has {hits:,} hits." if hits else "is empty.", "allow_empty"
    )
