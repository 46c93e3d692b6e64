"""The `publish` stage, which makes an audited release the current one of its night.

A release is one version of a night's rankings, and the night's `History` lists those that were published. One Delta
commit replaces the night's files and updates its history, so a reader sees either the old release or the new one, and
never a mixture. A commit succeeds only on the version of the table (the `Snapshot`) that it was decided on. If another
writer gets there first, `_decide_history` is called again with the new version.
"""

import logging
from dataclasses import replace
from functools import partial

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.audit.check_input import NightCheckInput
from nightfuse.internal.audit.checks import downgrade
from nightfuse.internal.release import catalog, exclusions
from nightfuse.internal.release.identity import ReleaseIdentity
from nightfuse.internal.stages import alert, chain, dump_status, fuse, ingest, up_to_date
from nightfuse.internal.stages.outcomes import RunState, Skip
from nightfuse.internal.store import table_name
from nightfuse.internal.store.history import History
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import publishing

log = logging.getLogger("nightfuse.publish")


class Announced(Record):
    """A run record that says that Airflow has sent the Asset event for a release, so that a retry sends no second one.

    Attributes:
        manifest: The name of the release's manifest.
    """

    manifest: str


def plan(run: Run) -> Skip | Manifest:
    """Return the release to publish, or a `Skip` if the run fused nothing or is a dry run.

    Raises:
        NightfuseError: `fuse` or `audit` has not finished, or the release is held.
    """
    draft = fuse.load_result(run)
    if isinstance(draft, Skip):
        return draft
    release = run.store.manifest_file(run.night, draft.name).find()
    if release is None or release.held:
        raise NightfuseError(
            "This release has not passed `audit`. To publish it anyway, run again with ",
            Remedy("skip_audit", True, takes_reason=True),
            ".",
        )
    if run.dry_run:
        return Skip(state=RunState.DRY_RUN, release_id=release.release_id)
    return release


def work(run: Run, release: Manifest) -> Skip | None:
    """Commit the release to the table.

    Returns:
        None if this run's release is now current, even if an earlier attempt committed it and then died. Otherwise a
        `Skip` that says why it is not, for example because another run has published the same release first.

    Raises:
        NightfuseError: A dump or the texts changed after they were read, or the release is missing a model that the
            night's current release has.
    """
    identity = _confirm_identity(run, release)
    run.store.require_visible_to_driver(release.text_files)
    publishing.change_night(run.store, run.night, partial(_decide_history, run, release, identity), run.open_snapshot())

    snapshot = run.open_snapshot()
    current = catalog.find_intact_current(snapshot, run.night)
    # A block may have rewritten the release under a new name. `report_name` is still the name that this run gave it.
    if current is None or current.report_name != release.name:
        skip = up_to_date.find_reason_to_skip(run, snapshot, identity, verify_checksums=False)
        return skip or Skip(state=RunState.SUPERSEDED, release_id=release.release_id)

    alert.record_published(run, release)
    degraded = f", degraded: without {', '.join(release.missing_models)}" if release.degraded else ""
    log.info("release %s of %s is in %s%s", release.release_id, run.night, run.store.table, degraded)
    chain.warn_of_outdated_nights(snapshot, run.night)
    return None


def _confirm_identity(run: Run, release: Manifest) -> ReleaseIdentity:
    """Return the release's identity, after checking that the run's inputs would still give the same rankings."""
    identity = up_to_date.identify_rankings(run, ingest.load_dump_states(run))
    # The ranking id is the release id without the stored texts, so it changes only with what decides the rankings.
    if identity.ranking_id != release.ranking_id:
        raise NightfuseError("The dumps or the texts changed after they were read, so nothing is published. Run again.")
    return replace(identity, release_id=release.release_id)  # The release's own id also covers its stored texts.


def _decide_history(run: Run, release: Manifest, identity: ReleaseIdentity, snapshot: Snapshot) -> History | None:
    """Return the night's history with the release as its current one, or None if nothing should be committed."""
    table_name.require_same_table(run.store, run.table)
    history = snapshot.effective_history(run.night)
    was_committed_before = any(entry.manifest_name == release.name for entry in history.entries)
    if was_committed_before or up_to_date.find_reason_to_skip(run, snapshot, identity):
        return None
    _refuse_downgrade(run, release, snapshot)
    _require_unchanged_dumps(run, release, snapshot)

    # Republishing lifts the exclusions (a rollback's bans on publishing something again) that apply to this release,
    # and leaves the others in force.
    remaining_exclusions = exclusions.read_exclusions(run.store, run.night, history)
    if run.republish:
        remaining_exclusions = [item for item in remaining_exclusions if not identity.is_excluded_by(item)]

    # A release that was made again, as after damage, keeps its place in the history. A rollback then still goes back
    # to the release before it.
    index = history.current_index
    if (
        index is not None
        and identity.matches(history.entries[index].release_id)
        and not _is_retry_of_reranking(run, snapshot)
    ):
        return history.with_rebuilt(index, release).with_exclusions(remaining_exclusions)
    return history.with_published(release).with_exclusions(remaining_exclusions)


def _refuse_downgrade(run: Run, release: Manifest, snapshot: Snapshot) -> None:
    """Repeat the audit's downgrade check, since another run may have published a fuller release after the audit."""
    for check in downgrade.check(NightCheckInput(release, run.audit, snapshot)):
        if not check.passed and not run.skip_audit:
            raise NightfuseError(f"Release {release.release_id} of {run.night} is not published. {check.finding}")


def _require_unchanged_dumps(run: Run, release: Manifest, snapshot: Snapshot) -> None:
    def has_changed(name: str) -> bool:
        return dump_status.has_dump_changed(run, name, release.input_lists[name].inputs, may_be_deleted=True)

    is_changed = run.map_models(has_changed, release.input_lists)
    for name, lists_record in release.input_lists.items():
        if is_changed[name]:
            raise NightfuseError(f"{name}: its dump changed after it was read, so nothing is published. Run again.")
        if chain.has_base_changed(run, name, lists_record, snapshot):
            raise NightfuseError(
                f"{name}: the night before changed after its lists were carried over, so nothing is published. "
                "Run again."
            )


def _is_retry_of_reranking(run: Run, snapshot: Snapshot) -> bool:
    """Return whether the run republishes a current release in which reranking failed for some queries.

    Such a retry gives different rows under the same id. It gets its own entry in the history, so that a rollback can
    return to the first attempt.
    """
    current = catalog.find_intact_current(snapshot, run.night)
    if not run.republish or current is None:
        return False
    has_failed_queries = bool(current.rerank and current.rerank.failed)
    return has_failed_queries and NightInTable(snapshot, run.night).holds(current)
