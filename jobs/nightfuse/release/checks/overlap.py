"""The models use the same ids."""

from collections.abc import Iterator

from nightfuse.config.project import Audit
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[Check]:
    filled = [name for name, lists in draft.voters.items() if lists.summary.rows_kept]
    for name in filled if len(filled) > 1 else []:
        shared = draft.models[name].shared_hits
        finding = f"{name} shares {shared:,} hits with other models."
        if not shared:
            finding = f"{name} shares no doc id with any other model for any query. Do they use the same ids?"
        yield Check(name="overlap", passed=shared >= limits.min_shared_hits, finding=finding)
