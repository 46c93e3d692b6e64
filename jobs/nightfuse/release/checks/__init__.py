"""The audit's checks. A new one is a module here with a function `check`, and a line in `CHECKS`."""

from collections.abc import Callable, Iterator

from nightfuse.config.project import Audit
from nightfuse.release.checks import coverage, downgrade, empty, overlap, reading, volume
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot

CHECKS: list[Callable[[Draft, Audit, Snapshot], Iterator[Check]]] = [
    empty.check,
    coverage.check,
    overlap.check,
    reading.check,
    volume.check,
    downgrade.check,
]
