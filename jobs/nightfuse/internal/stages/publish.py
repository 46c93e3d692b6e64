"""Make the release its night's current one, in one commit."""

import logging
from dataclasses import replace
from datetime import date
from typing import Any

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.audit.checks import downgrade
from nightfuse.internal.release import catalog, exclusions
from nightfuse.internal.stages import alert, fuse, ingest
from nightfuse.internal.stages.outcomes import RunState, Skip
from nightfuse.internal.store import table, table_name
from nightfuse.internal.store.history import History
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns import publishing

log = logging.getLogger("nightfuse.publish")


def plan(run: Run) -> Skip | Manifest:
    draft = fuse.load_result(run)
    if isinstance(draft, Skip):
        return draft
    release = run.store.manifest_file(run.night, draft.name).find()
    if release is None or release.held:
        advice = "To publish it anyway, run again with ", Remedy("skip_audit", True), "."
        raise NightfuseError("This release has not passed `audit`. ", *advice)
    return Skip(state=RunState.DRY_RUN, release_id=release.release_id) if run.dry_run else release


def work(run: Run, release: Manifest) -> Skip | None:
    """None if this run committed the release, in this attempt or in one that died before it could say so."""
    identity = replace(fuse.compute_identity(run, ingest.load_dump_states(run)), release_id=release.release_id)
    if identity.ranking_id != release.ranking_id:
        raise NightfuseError("The dumps or the texts changed after they were read, so nothing is published. Run again.")

    def decide(snapshot: table.Snapshot) -> History | None:
        table_name.require_same_table(run.store, run.table)
        history = snapshot.history(run.night)
        if any(entry.manifest == release.name for entry in history.entries) or fuse.reason_to_skip(
            run, snapshot, identity
        ):
            return None
        # Asked again here, since another run may have published since the audit.
        for check in downgrade.check(release, run.audit, snapshot):
            if not (check.passed or run.skip_audit):
                raise NightfuseError(f"Release {release.release_id} of {run.night} is not published. {check.finding}")
        for model, lists in release.fused_lists.items():
            if ingest.has_changed(run, model, lists.inputs, may_be_deleted=True):
                raise NightfuseError(
                    f"{model}: its dump changed after it was read, so nothing is published. Run again."
                )
        held = [
            hold
            for hold in exclusions.exclusions_in(run.store, run.night, history)
            if not (run.republish and identity.is_excluded_by(hold))
        ]
        index = history.current_index
        if (
            index is not None
            and identity.matches(history.entries[index].release_id)
            and not _retries_reranking(snapshot, run)
        ):
            return history.with_rebuilt(index, release).with_exclusions(held)
        return history.with_published(release).with_exclusions(held)

    run.store.require_visible(release.text_files)
    publishing.change_night(run.store, run.night, decide)
    after = table.Snapshot(run.store)
    current = catalog.find_intact_current(after, run.night)
    if not current or current.report_name != release.name:
        return fuse.reason_to_skip(run, after, identity, thorough=False) or Skip(
            state=RunState.SUPERSEDED, release_id=release.release_id
        )
    alert.record_published(run, release)
    without = f", degraded: without {', '.join(release.missing_models)}" if release.degraded else ""
    log.info("release %s of %s is in %s%s", release.release_id, run.night, run.store.table, without)
    return None


def _retries_reranking(snapshot: table.Snapshot, run: Run) -> bool:
    """That gives other rows under the same id, so a rollback can go back to the first attempt."""
    current = catalog.find_intact_current(snapshot, run.night)
    return bool(
        run.republish
        and current
        and current.rerank
        and current.rerank.failed
        and NightInTable(snapshot, run.night).holds(current)
    )


class Announced(Record):
    """Consumers have been told of this run's release."""

    manifest: str


def announcement(store: Store, night: date, action: str) -> dict[str, Any]:
    """What consumers are told after a commit: the night's state now."""
    snapshot = table.Snapshot(store)
    if not snapshot.history(night).entries:
        raise NightfuseError(f"The night {night} has never been published, so there is nothing to announce.")
    release = snapshot.current_release(night)
    return {
        "action": action,
        "night": str(night),
        "release_id": release.release_id if release else None,
        "degraded": bool(release and release.degraded),
        "live": night == snapshot.live_night,
        "live_night": str(snapshot.live_night) if snapshot.live_night else None,
    }
