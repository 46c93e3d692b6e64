"""A degraded release does not replace a full one, nor one that has a model which it lacks."""

from collections.abc import Iterator

from nightfuse.config.project import Audit
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[Check]:
    current = snapshot.current(draft.night) if draft.missing else None
    if current and (lost := [name for name in draft.missing if name in current.voters or not current.degraded]):
        finding = f"It lacks {', '.join(lost)}, and would replace the fuller release {current.release_id}."
        yield Check(name="downgrade", passed=limits.allow_downgrade, finding=finding)
