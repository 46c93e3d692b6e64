"""Make the release its night's current one, in one commit."""

import logging
from datetime import date
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.stages import audit, fuse, ingest
from nightfuse.store import manifest, table
from nightfuse.store.history import History
from nightfuse.store.manifest import Manifest
from nightfuse.store.runs import Run

log = logging.getLogger("nightfuse.publish")


def publish(run: Run) -> Manifest | None:
    """The release, if this run committed it, in this attempt or in one that died before it could say so."""
    draft = fuse.draft(run)
    if draft is None:
        return None
    name = draft.name
    release = Manifest.find(manifest.location(run.store, run.night, name))
    if release is None or release.held:
        raise NightfuseError("This release has not passed `audit`. To publish it anyway, run again with --skip-audit.")
    if run.dry_run:
        log.info("dry run: release %s of %s is not published", release.release_id, run.night)
        run.finish()
        return None

    def decide(snapshot: table.Snapshot) -> History | None:
        history = snapshot.history(run.night)
        if any(entry.manifest == name for entry in history.entries):
            return None
        if reason := fuse.reason_to_skip(run, snapshot, release.release_id, release.lineage):
            log.info("the release of %s is %s", run.night, reason)
            return None
        # Asked again here, since another run may have published since the audit.
        check = audit.downgrade(release, run.audit, snapshot)
        if check and not (check.passed or run.skip_audit):
            raise NightfuseError(f"Release {release.release_id} of {run.night} is not published. {check.finding}")
        for model, lists in release.voters.items():
            if ingest.has_changed(run, model, lists.inputs, may_be_deleted=True):
                raise NightfuseError(
                    f"{model}: its dump changed after it was read, so nothing is published. Run again."
                )
        return history.published(release)

    table.change(run.store, run.night, decide)
    run.finish()
    current = table.Snapshot(run.store).history(run.night).current
    if not current or current.manifest != name:
        return None
    without = f", degraded: without {', '.join(release.missing)}" if release.degraded else ""
    log.info("release %s of %s is in %s%s", release.release_id, run.night, table.location(run.store), without)
    return release


def announcement(store: str, night: date, action: str) -> dict[str, Any]:
    """What consumers are told after a commit: the night's state now."""
    snapshot = table.Snapshot(store)
    release = snapshot.current(night)
    return {
        "action": action,
        "night": str(night),
        "release_id": release.release_id if release else None,
        "degraded": bool(release and release.degraded),
        "live": night == snapshot.live_night,
        "live_night": str(snapshot.live_night) if snapshot.live_night else None,
    }
