"""A night is not replaced from other dumps with unrelated hits, as by a copied config that kept its `store`."""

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
        old, new = (FileRankings(snapshot.store, release) for release in (replaced, draft))
        sample = old.sample(5)
        before, after = old.get(sample), new.get(sample)
        shared = sum(
            not set(rows["doc_id"].to_pylist()).isdisjoint(before[query]["doc_id"].to_pylist())
            for query, rows in after.items()
        )
        finding = (
            f"It would replace a release from other dumps, and shares a hit with {shared:,} of {len(sample):,} of its "
            "queries."
        )
        advice = " If this is another table, give it a `name` and a `store` of its own." * (not shared)
        yield Check(name="takeover", passed=bool(shared or not sample), finding=finding + advice)
