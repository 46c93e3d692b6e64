"""A degraded release does not replace a full one, nor one that has a model which it lacks."""

from collections.abc import Iterator

from nightfuse.internal.config.schema import Audit
from nightfuse.internal.store.manifest import CheckResult, Draft
from nightfuse.internal.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[CheckResult]:
    current = snapshot.current_release(draft.night) if draft.missing_models else None
    if current and (
        lost := [name for name in draft.missing_models if name in current.fused_lists or not current.degraded]
    ):
        finding = f"It lacks {', '.join(lost)}, and would replace the fuller release {current.release_id}."
        yield CheckResult(name="downgrade", passed=limits.allow_downgrade, finding=finding)
