"""The night has not lost most of the queries of the night before, or of the release that it replaces."""

from collections.abc import Iterator

from nightfuse.config.project import Audit
from nightfuse.release import catalog
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[Check]:
    for previous in filter(
        None, [catalog.of_night_before(snapshot, draft.night), catalog.sound_current(snapshot, draft.night)]
    ):
        other = "the release that it would replace" if previous.night == draft.night else previous.night
        finding = f"The night has {draft.queries:,} queries, and {other} had {previous.queries:,}"
        passed = draft.queries >= limits.min_query_ratio * previous.queries
        yield Check(
            name="volume", passed=passed, finding=f"{finding}; `audit.min_query_ratio` is {limits.min_query_ratio:g}."
        )
