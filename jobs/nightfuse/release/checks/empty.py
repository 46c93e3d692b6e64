"""No voting model's dump is empty."""

from collections.abc import Iterator

from nightfuse.config.project import Audit
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[Check]:
    for name, lists in draft.voters.items():
        hits = lists.summary.rows_kept
        finding = f"{name} has {hits:,} hits." if hits else f"The dump of {name} is empty."
        yield Check(name="empty", passed=hits > 0 or limits.allow_empty, finding=finding)
