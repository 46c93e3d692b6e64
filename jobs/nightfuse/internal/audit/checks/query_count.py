"""The night has not lost most of the queries of the night before, or of the release that it replaces."""

from collections.abc import Iterator

from nightfuse.internal.config.schema import Audit
from nightfuse.internal.release import catalog
from nightfuse.internal.store.manifest import CheckResult, Draft
from nightfuse.internal.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[CheckResult]:
    for previous in filter(
        None,
        [
            catalog.find_previous_night_release(snapshot, draft.night),
            catalog.find_intact_current(snapshot, draft.night),
        ],
    ):
        other = "the release that it would replace" if previous.night == draft.night else previous.night
        finding = f"The night has {draft.queries:,} queries, and {other} had {previous.queries:,}"
        passed = draft.queries >= limits.min_query_ratio * previous.queries
        yield CheckResult(
            name="volume", passed=passed, finding=f"{finding}; `audit.min_query_ratio` is {limits.min_query_ratio:g}."
        )
