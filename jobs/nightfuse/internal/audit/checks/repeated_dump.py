"""A dump that equals the night before's is noted, not held: a fixed index gives that."""

from collections.abc import Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    before = model.last_night
    if before and model.lists.content == before.lists.content:
        yield model.build_result("repeat", True, f"has the very lists that it had {before}.")
