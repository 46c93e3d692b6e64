"""Repair what `verify` finds, as far as the intact files allow.

This implements `nightfuse verify --repair`. `verify.FindingKind` describes each kind of damage. Every repair follows
two rules. It keeps what it replaces, either under `damaged/` or in place until vacuum removes it. And it never undoes
another Delta writer's commit, which may have deleted rows on purpose.

A repair takes no lock, and is meant to be made while no run is active.

The package `format_1` handles the files that version 0.1.0 wrote, which have no checksums.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date

from nightfuse.errors import NightfuseError
from nightfuse.internal.format_1 import upgrading
from nightfuse.internal.integrity import rebuild, repair_log, repair_records
from nightfuse.internal.integrity.repair_records import set_aside
from nightfuse.internal.integrity.verify import Finding, FindingKind, verify
from nightfuse.internal.release import exclusions, vacuum
from nightfuse.internal.store import commits
from nightfuse.internal.store.history import History
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import nights, publishing

ReportWriter = Callable[[Snapshot, Manifest], object]


def repair(store: Store, night: date | None, write_report: ReportWriter) -> tuple[list[Finding], list[Finding]]:
    """Verify a store, and try once to repair each finding.

    Args:
        store: The store to repair.
        night: The night to repair, or None for all.
        write_report: Writes a release's HTML report. It is passed in because the `report` package is a higher layer.

    Returns:
        The findings that were repaired, and those that remain. A remaining finding says why its repair failed.
    """
    attempted: list[Finding] = []
    failure_reasons: dict[Finding, str] = {}
    omitted_nights: list[Finding] = []

    # One repair can cure or uncover other problems, so the store is verified again after each kind of finding.
    findings = verify(store, night)
    while next_findings := _choose_next_findings(findings, attempted):
        for finding in next_findings:
            attempted.append(finding)
            try:
                _repair_finding(store, finding, write_report, omitted_nights)
            except NightfuseError as error:
                failure_reasons[finding] = _explain_failure(store, finding, error)
        findings = verify(store, night)

    # A repair can leave replaced files in a night that vacuum would skip, because its ledger lists it as settled.
    if attempted:
        vacuum.ledger_file(store).delete()

    repaired = [finding for finding in attempted if finding not in findings]
    remaining = []
    for finding in findings:
        problem = f"{finding.problem} {failure_reasons.get(finding, '')}".strip()
        remaining.append(replace(finding, problem=problem))
    return repaired, remaining + omitted_nights


def _choose_next_findings(findings: list[Finding], attempted: list[Finding]) -> list[Finding]:
    """Return the findings that have not been attempted and whose kind comes first in `FindingKind`."""
    for kind in FindingKind:
        chosen = [finding for finding in findings if finding.kind is kind and finding not in attempted]
        if chosen:
            return chosen
    return []


def _repair_finding(store: Store, finding: Finding, write_report: ReportWriter, omitted_nights: list[Finding]) -> None:
    """Make the repair that a finding calls for, if there is one, and raise a NightfuseError if it fails."""
    night = finding.night
    subject = finding.subject
    match finding.kind:
        case FindingKind.RECORD:
            repair_records.repair_store_record(store, subject)
        case FindingKind.LOG:
            repair_log.replace_log(store, omitted_nights)
        case FindingKind.COMMIT if night:
            repair_log.commit_again(store, night, int(subject))
        case FindingKind.HISTORY if night:
            repair_records.repair_history(store, night, int(subject))
        case FindingKind.MANIFEST if night:
            repair_records.repair_manifest(store, night, subject)
        case FindingKind.RELEASE if night:
            _repair_release(store, night, subject, is_damaged=True)
        case FindingKind.LISTS if night:
            _repair_lists(store, night, subject)
        case FindingKind.BLOCKED if night:
            failures = nights.enforce(store, night).failures
            if failures:
                raise NightfuseError(failures[0])
        case FindingKind.REPORT if night:
            release = store.manifest_file(night, subject).load()
            # The original stays, because a missing report is not a finding and a failure here would go unreported.
            # `report_name` names the release's HTML report, and survives a block or a repair.
            set_aside(store, store.report_file(night, release.report_name), keep_original=True)
            write_report(Snapshot(store), release)
        case FindingKind.SPARE:
            set_aside(store, subject)
        case FindingKind.NO_CHECKSUMS if night:
            _repair_release(store, night, subject, is_damaged=False)
        case FindingKind.NO_CHECKSUMS:
            upgrading.upgrade_cache(store, subject)


def _explain_failure(store: Store, finding: Finding, error: NightfuseError) -> str:
    """Return the reason to show for a failed repair.

    The error may advise running the night, which does not help a release that is not current.
    """
    if finding.night and finding.kind in (FindingKind.MANIFEST, FindingKind.RELEASE):
        current = Snapshot(store).effective_history(finding.night).current
        if current is None or current.manifest_name != finding.subject:
            return (
                "The release cannot be rebuilt. It is not current, so `nightfuse vacuum` removes it after `keep_days`."
            )
    return error.args[0]


def _repair_release(store: Store, night: date, manifest_name: str, is_damaged: bool) -> None:
    """Rebuild the damaged files of a release, or add its missing checksums, and commit any new files of rows."""
    file = store.manifest_file(night, manifest_name)
    was_published = any(
        entry.manifest_name == manifest_name for entry in Snapshot(store).effective_history(night).entries
    )
    if not was_published:  # Nothing depends on the release, and a run can make it again.
        repair_records.set_aside_both_copies(store, file)
        return

    release = file.load()
    rebuilt = rebuild.rebuild_release(store, release, is_damaged)
    store.manifest_file(night, rebuilt.name).save(rebuilt)
    if rebuilt.name == manifest_name:  # The rows are in the same files as before, so no commit is needed.
        return

    def decide(snapshot: Snapshot) -> History:
        history = snapshot.recorded_history(night)
        index = [entry.manifest_name for entry in history.entries].index(manifest_name)
        # An exclusion is a rollback's ban on publishing the same release or dump again.
        return history.with_rebuilt(index, rebuilt).with_exclusions(exclusions.read_exclusions(store, night, history))

    snapshot = Snapshot(store)
    current = snapshot.recorded_history(night).current
    if current and current.manifest_name == manifest_name and not NightInTable(snapshot, night).holds(release):
        # Another writer has changed the night's rows. Swapping in the new files would undo that, so only the history
        # is committed.
        history = decide(snapshot)
        commit_id = commits.next_commit_id(snapshot.last_commit_id(night))
        commits.commit(snapshot, [commits.NightChange(night, history, commit_id, swaps=False)])
    else:
        publishing.change_night(store, night, decide)


def _repair_lists(store: Store, night: date, record_name: str) -> None:
    """Set aside the record of a model's damaged lists (`store.lists`), and make them again if a release uses them.

    A manifest has its own copy of the record, which says what the lists have to contain. Lists that no release uses
    need no more than setting aside, because a run that does not find their record compacts the model's dump again.
    """
    uses: list[tuple[str, CompactedLists]] = []
    for manifest_file in store.manifest_files(night).values():
        release = manifest_file.find_intact()
        if release is None:
            continue
        for name, release_model in release.models.items():
            if release_model.lists and store.lists_file(night, name, release_model.lists.id).name == record_name:
                uses.append((name, release_model.lists))

    set_aside(store, record_name)
    for name, lists_record in uses:
        with suppress(NightfuseError):  # If the lists cannot be made again, the release's own finding says so.
            store.lists_file(night, name, lists_record.id).save(rebuild.rebuild_lists(store, night, name, lists_record))
            return
