"""Check that a night is not about to be overwritten with the rankings of an unrelated project.

That happens when someone copies a config, points it at other dumps and forgets to change its `store`. Dumps can also
simply move, so new paths alone do not fail the check. The rankings must have nothing in common as well.
"""

from collections.abc import Iterator

from nightfuse.errors import DamagedError
from nightfuse.internal.audit.check_input import NightCheckInput
from nightfuse.internal.release import catalog
from nightfuse.internal.store.lookup import FileRankings
from nightfuse.internal.store.manifest import CheckResult

# One shared hit shows that two releases are related, so the queries in a few Parquet row groups are enough.
_SAMPLE_ROW_GROUPS = 5


def check(night: NightCheckInput) -> Iterator[CheckResult]:
    """Fail a release that shares no dump path and no sampled hit with the one it replaces."""
    draft, snapshot = night.draft, night.snapshot
    replaced = catalog.find_intact_current(snapshot, draft.night)
    if replaced is None:
        return
    dump_paths = {lists_record.inputs.path for lists_record in draft.input_lists.values()}
    if any(lists_record.inputs.path in dump_paths for lists_record in replaced.input_lists.values()):
        return
    try:
        old_release = FileRankings(snapshot.store, replaced)
        query_ids = old_release.sample_query_ids(_SAMPLE_ROW_GROUPS)
        old_rankings = old_release.get(query_ids)
        new_rankings = FileRankings(snapshot.store, draft).get(query_ids)
    except DamagedError:
        # It must remain possible to replace a damaged release.
        return

    related_queries = 0
    for query_id, ranking in new_rankings.items():
        if not set(ranking["doc_id"].to_pylist()).isdisjoint(old_rankings[query_id]["doc_id"].to_pylist()):
            related_queries += 1
    finding = (
        "This release would replace one that was made from other dumps. The two have a hit in common for "
        f"{related_queries:,} of {len(query_ids):,} sampled queries."
    )
    if not related_queries:
        finding += " If this config is meant for another table, give it a `name` and a `store` of its own."
    # Manifests store this check under the name "takeover".
    yield CheckResult(name="takeover", passed=related_queries > 0 or not query_ids, finding=finding)
