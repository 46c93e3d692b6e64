"""A dump that equals the night before's is noted, not held: a fixed index gives that."""

from collections.abc import Iterator

from nightfuse.release.checks.subject import Subject
from nightfuse.store.manifest import Check


def check(model: Subject) -> Iterator[Check]:
    before = model.last_night
    if before and model.lists.content == before.lists.content:
        yield model.verdict("repeat", True, f"has the very lists that it had {before}.")
