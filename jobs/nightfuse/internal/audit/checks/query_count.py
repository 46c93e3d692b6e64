"""Check that the night has not lost most of its queries.

If every model ran on a truncated set of queries, each would still have full coverage. Only the total shows the loss.
"""

from collections.abc import Iterator

from nightfuse.internal.config.audit import Audit
from nightfuse.internal.release import catalog
from nightfuse.internal.store.manifest import CheckResult, Draft
from nightfuse.internal.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[CheckResult]:
    """Fail `draft`, the unpublished release, if it has less than `min_query_ratio` times as many queries as before.

    It is compared with the previous night's release, and with the release that it would replace.
    """
    previous_night = catalog.find_previous_night_release(snapshot, draft.night)
    replaced = catalog.find_intact_current(snapshot, draft.night)
    for earlier in (previous_night, replaced):
        if earlier is None:
            continue
        earlier_name = "the release that it would replace" if earlier is replaced else f"the night {earlier.night}"
        passed = draft.queries >= limits.min_query_ratio * earlier.queries
        noun = "query" if draft.queries == 1 else "queries"
        finding = f"The night has {draft.queries:,} {noun}, and {earlier_name} had {earlier.queries:,}."
        if not passed:
            finding += " Check that the producers ran all the queries."
        finding += f" The setting for this check is `audit.min_query_ratio: {limits.min_query_ratio:g}`."
        # Manifests store this check under the name "volume".
        yield CheckResult(name="volume", passed=passed, finding=finding)
