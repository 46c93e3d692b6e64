"""The audit's checks, one in each module, and the two lists that register them.

The docstring of the package `audit` explains how to add a check. Findings are reported in the order of these lists.
"""

from collections.abc import Callable, Iterator

from nightfuse.internal.audit import custom_checks
from nightfuse.internal.audit.check_input import ModelCheckInput, NightCheckInput
from nightfuse.internal.audit.checks import (
    agreement,
    coverage,
    depth,
    downgrade,
    empty,
    lost_documents,
    order,
    overlap,
    query_count,
    read_options,
    removed_hits,
    repeated_dump,
    shards,
    spread,
    stability,
    texts,
    unrelated_dumps,
)
from nightfuse.internal.store.manifest import CheckResult

# These run on each model before the fusion, so that an optional model that fails can be left out of it.
MODEL_CHECKS: list[Callable[[ModelCheckInput], Iterator[CheckResult]]] = [
    empty.check,
    shards.check,
    read_options.check,
    coverage.check,
    depth.check,
    overlap.check,
    order.check,
    spread.check,
    stability.check,
    lost_documents.check,
    agreement.check,
    repeated_dump.check,
]

# These run once, on the fused release.
NIGHT_CHECKS: list[Callable[[NightCheckInput], Iterator[CheckResult]]] = [
    query_count.check,
    downgrade.check,
    unrelated_dumps.check,
    texts.check,
    removed_hits.check,
    custom_checks.check,
]
