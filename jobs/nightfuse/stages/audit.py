"""Hold a release that looks wrong, so that the last good one stays live."""

import logging
from collections.abc import Iterator

from nightfuse.config import Audit
from nightfuse.errors import NightfuseError
from nightfuse.store import catalog, manifest
from nightfuse.store.manifest import Check, Manifest
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.audit")


def audit(run: Run) -> None:
    release, snapshot = run.get("fuse", Manifest), Snapshot(run.store)
    checks = [*_model_checks(release, run.audit), *_history_checks(release, run.audit, snapshot)]
    failed = [check for check in checks if not check.passed]
    release = release.model_copy(
        update={"checks": checks, "held": (bool(failed) and not run.skip_audit) or not release.rows}
    )
    release.save(manifest.location(run.store, run.night, release.name))
    if release.held:
        run.finish()
        findings = [check.finding for check in failed] if release.rows else ["No model has a hit for any query."]
        override = " If this is as intended, run again with --skip-audit." if release.rows else ""
        raise NightfuseError(
            f"Release {release.release_id} of {run.night} is held, and what was published stays as it was.\n"
            + "".join(f"  - {finding}\n" for finding in findings)
            + f"Mend the dumps and run again.{override}"
        )
    for check in failed:
        log.warning("overridden: %s", check.finding)
    log.info("%d of %d checks passed", len(checks) - len(failed), len(checks))


def _model_checks(release: Manifest, limits: Audit) -> Iterator[Check]:
    for name, lists in release.voters.items():
        summary = lists.summary
        finding = f"{name} has {summary.rows_kept:,} hits." if summary.rows_kept else f"The dump of {name} is empty."
        yield Check(name="empty", passed=summary.rows_kept > 0 or limits.allow_empty, finding=finding)
    filled = {name: lists.summary for name, lists in release.voters.items() if lists.summary.rows_kept}
    if len(filled) < 2:
        return
    queries = max(release.queries, *(summary.queries for summary in filled.values()))
    for name, summary in filled.items():
        share = summary.queries / queries
        finding = f"{name} covers {summary.queries:,} of the night's {queries:,} queries ({share:.1%})"
        yield Check(
            name="coverage",
            passed=share >= limits.min_coverage,
            finding=f"{finding}; `min_coverage` is {limits.min_coverage:.0%}.",
        )
        shared = release.models[name].shared_hits
        finding = f"{name} shares {shared:,} hits with other models."
        if not shared:
            finding = f"{name} shares no doc id with any other model for any query. Do they use the same ids?"
        yield Check(name="overlap", passed=shared >= limits.min_shared_hits, finding=finding)


def _history_checks(release: Manifest, limits: Audit, snapshot: Snapshot) -> Iterator[Check]:
    if previous := catalog.of_night_before(snapshot, release.night):
        finding = f"The night has {release.queries:,} queries, and {previous.night} had {previous.queries:,}"
        yield Check(
            name="volume",
            passed=release.queries >= limits.min_query_ratio * previous.queries,
            finding=f"{finding}; `min_query_ratio` is {limits.min_query_ratio:.0%}.",
        )
    if check := downgrade(release, limits, snapshot):
        yield check


def downgrade(release: Manifest, limits: Audit, snapshot: Snapshot) -> Check | None:
    """Set where the release lacks a model that the one it would replace has, or is degraded while that is full."""
    current = snapshot.current(release.night)
    lost = [name for name in release.missing if current and (name in current.voters or not current.degraded)]
    if not (current and lost):
        return None
    finding = f"It lacks {', '.join(lost)}, and would replace the fuller release {current.release_id}."
    return Check(name="downgrade", passed=limits.allow_downgrade, finding=finding)
