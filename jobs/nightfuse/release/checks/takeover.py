"""A night is not replaced from other dumps with unrelated queries, as by a copied config that kept its `store`."""

from collections.abc import Iterator
from contextlib import suppress

from nightfuse.config.project import Audit
from nightfuse.errors import DamagedError
from nightfuse.release import catalog
from nightfuse.store.lookup import FileRankings
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot


def check(draft: Draft, _: Audit, snapshot: Snapshot) -> Iterator[Check]:
    replaced = catalog.sound_current(snapshot, draft.night)
    paths = {lists.inputs.path for lists in draft.voters.values()}
    if replaced is None or any(lists.inputs.path in paths for lists in replaced.voters.values()):
        return
    with suppress(DamagedError):
        sample = FileRankings(snapshot.store, replaced).sample(5)
        shared = len(FileRankings(snapshot.store, draft).get(sample))
        finding = f"It would replace a release from other dumps, and has {shared:,} of {len(sample):,} of its queries."
        advice = " If this is another table, give it a `name` and a `store` of its own." * (not shared)
        yield Check(name="takeover", passed=bool(shared or not sample), finding=finding + advice)
