"""The night has not lost most of the queries of the night before."""

from collections.abc import Iterator

from nightfuse.config.project import Audit
from nightfuse.release import catalog
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[Check]:
    if previous := catalog.of_night_before(snapshot, draft.night):
        finding = f"The night has {draft.queries:,} queries, and {previous.night} had {previous.queries:,}"
        passed = draft.queries >= limits.min_query_ratio * previous.queries
        yield Check(
            name="volume", passed=passed, finding=f"{finding}; `min_query_ratio` is {limits.min_query_ratio:.0%}."
        )
