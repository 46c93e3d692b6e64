"""Each model answers most of the night's queries."""

from collections.abc import Iterator

from nightfuse.config.project import Audit
from nightfuse.store.manifest import Check, Draft
from nightfuse.store.table import Snapshot


def check(draft: Draft, limits: Audit, snapshot: Snapshot) -> Iterator[Check]:
    answered = {name: lists.summary.queries for name, lists in draft.voters.items() if lists.summary.rows_kept}
    for name, count in answered.items() if len(answered) > 1 else []:
        queries = max(draft.queries, *answered.values())
        finding = f"{name} covers {count:,} of the night's {queries:,} queries ({count / queries:.1%})"
        passed = count / queries >= limits.min_coverage
        yield Check(name="coverage", passed=passed, finding=f"{finding}; `min_coverage` is {limits.min_coverage:.0%}.")
