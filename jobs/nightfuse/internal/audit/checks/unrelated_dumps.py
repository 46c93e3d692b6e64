"""A night is not replaced from other dumps with unrelated hits, as by a copied config that kept its `store`."""

from collections.abc import Iterator
from contextlib import suppress

from nightfuse.errors import DamagedError
from nightfuse.internal.config.schema import Audit
from nightfuse.internal.release import catalog
from nightfuse.internal.store.lookup import FileRankings
from nightfuse.internal.store.manifest import CheckResult, Draft
from nightfuse.internal.store.table import Snapshot


def check(draft: Draft, _: Audit, snapshot: Snapshot) -> Iterator[CheckResult]:
    replaced = catalog.find_intact_current(snapshot, draft.night)
    paths = {lists.inputs.path for lists in draft.fused_lists.values()}
    if replaced is None or any(lists.inputs.path in paths for lists in replaced.fused_lists.values()):
        return
    with suppress(DamagedError):
        old, new = (FileRankings(snapshot.store, release) for release in (replaced, draft))
        sample = old.sample_query_ids(5)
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
        yield CheckResult(name="takeover", passed=bool(shared or not sample), finding=finding + advice)
