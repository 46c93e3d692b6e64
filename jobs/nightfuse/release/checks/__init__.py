"""The audit's checks. A new one is a module here with a function `check`, and a line in one of the tables."""

from collections.abc import Callable, Iterator

from nightfuse.config.project import Audit
from nightfuse.release.checks import (
    agreement,
    coverage,
    depth,
    downgrade,
    empty,
    order,
    overlap,
    reading,
    repeat,
    shards,
    takeover,
    texts,
    volume,
)
from nightfuse.release.checks.subject import Subject
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot

# Before the fusion, so that an optional model can be left out of it.
OF_MODELS: list[Callable[[Subject], Iterator[Check]]] = [
    empty.check,
    shards.check,
    reading.check,
    coverage.check,
    depth.check,
    overlap.check,
    order.check,
    agreement.check,
    repeat.check,
]
OF_NIGHTS: list[Callable[[Draft, Audit, Snapshot], Iterator[Check]]] = [
    volume.check,
    downgrade.check,
    takeover.check,
    texts.check,
]
