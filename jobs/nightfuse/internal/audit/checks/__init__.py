"""The audit's checks. A new one is a module here with a function `check`, and a line in one of the tables."""

from collections.abc import Callable, Iterator

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.audit.checks import (
    agreement,
    coverage,
    depth,
    downgrade,
    empty,
    order,
    overlap,
    query_count,
    read_options,
    repeated_dump,
    shards,
    texts,
    unrelated_dumps,
)
from nightfuse.internal.config.schema import Audit
from nightfuse.internal.store.manifest import CheckResult, Draft
from nightfuse.internal.store.table import Snapshot

# Before the fusion, so that an optional model can be left out of it.
MODEL_CHECKS: list[Callable[[ModelCheckInput], Iterator[CheckResult]]] = [
    empty.check,
    shards.check,
    read_options.check,
    coverage.check,
    depth.check,
    overlap.check,
    order.check,
    agreement.check,
    repeated_dump.check,
]
NIGHT_CHECKS: list[Callable[[Draft, Audit, Snapshot], Iterator[CheckResult]]] = [
    query_count.check,
    downgrade.check,
    unrelated_dumps.check,
    texts.check,
]
