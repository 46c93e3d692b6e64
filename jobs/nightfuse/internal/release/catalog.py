"""List the releases in a store, and find a particular one.

A release is one version of a night's rankings, and two kinds of record describe it. Each release that was computed has
a manifest, even if it was *held* (it failed the audit) or was a dry run. The night's history has an entry for each
release that was published, which says whether it is still current. Every function here takes a `Snapshot`, which is one
version of the Delta table. For each night, the Delta log at that version holds the id of the night's last commit, and
that id is the name of the night's history file.
"""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.store import other_writers
from nightfuse.internal.store.history import ReleaseState
from nightfuse.internal.store.manifest import Draft, Manifest
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.store")


@dataclass(frozen=True)
class ReleaseInfo:
    """A release and what has become of it, as `nightfuse releases` lists it.

    Attributes:
        night: The night whose rankings it holds.
        release_id: Its id. A release that was computed more than once can be listed more than once.
        state: What has become of it.
            `live` means that the table holds it, and its night is the newest.
            `current` means that the table holds it for an earlier night.
            `superseded` means that a later release of its night has replaced it.
            `rolled back` means that a rollback has taken it out of the table.
            `expired` means that its night has left the table without a rollback.
            `held` means that it failed the audit, and was not published.
            `dry run` means that a dry run made it, so it was not published.
            `not published` means that it was not held, but its run has not published it.
        at: When it was published, or if it never was, when it was computed.
        manifest: The record of its inputs, settings and checks. This is None if it is damaged, or once vacuum has
            removed the release.
        problem: What is wrong, if its manifest is damaged or another writer has changed the night's rows.
        ended_at: When it stopped being current. This is None if it still is current, or was never published.
    """

    night: date
    release_id: str
    state: ReleaseState
    at: datetime
    manifest: Manifest | None
    problem: str | None = None
    ended_at: datetime | None = None

    @property
    def is_live(self) -> bool:
        """Whether this is the current release of the newest night, which readers get by default."""
        return self.state == ReleaseState.LIVE

    @property
    def notes(self) -> list[str]:
        """Short phrases for what is unusual about the release, such as "degraded, without e5"."""
        notes = [self.problem] if self.problem else []
        if self.manifest:
            return notes + self.manifest.notes
        return notes or ["removed by vacuum"]


def list_releases(snapshot: Snapshot, night: date | None = None) -> list[ReleaseInfo]:
    """Return the releases of one night, or by default of all nights, newest first."""
    return list_releases_of_nights(snapshot, [night] if night else snapshot.store.nights())


def list_releases_of_nights(snapshot: Snapshot, nights: list[date]) -> list[ReleaseInfo]:
    """Return the releases of some nights, starting with the newest release of the newest night.

    A night whose history is damaged is left out with a warning.
    """
    releases: list[ReleaseInfo] = []
    for night in nights:
        try:
            releases += _list_night(snapshot, night)
        except DamagedError as error:
            log.warning("%s is not listed: %s", night, error)
    return sorted(releases, key=lambda info: (info.night, info.at), reverse=True)


def looks_like_night(name: str) -> bool:
    """Return whether a name that a user has typed is meant as a night, and not as the start of a release id.

    An id is hexadecimal. So is a date without dashes, which counts as a night.

    Example:
        >>> [looks_like_night(name) for name in ("2026-12-30", "20261230", "3fa9")]
        [True, True, False]
    """
    is_date_without_dashes = re.fullmatch(r"20\d\d[01]\d[0-3]\d", name) is not None
    is_hexadecimal = re.fullmatch("[0-9a-f]+", name) is not None
    return is_date_without_dashes or not is_hexadecimal


def find_release(snapshot: Snapshot, name: date | str | ReleaseInfo | None) -> Manifest:
    """Return the release that a user has asked for.

    Args:
        snapshot: The version of the table to look in.
        name: A night, for the release that the table holds for it; the start of a release id; an entry of
            `list_releases`; or None for the live release.

    Raises:
        NightfuseError: The name does not identify exactly one release, or that release is damaged or was vacuumed.
    """
    # Another Delta writer may have changed a night's rows, for example with RESTORE, and the history would not show it.
    # So `other_writers` finds the release that the rows really come from.
    if not name:
        return other_writers.find_release_in_table(snapshot)
    if isinstance(name, ReleaseInfo):
        matches = [name]
    elif not isinstance(name, str) or looks_like_night(name):
        return other_writers.find_release_in_table(snapshot, parse_night(name))
    else:
        matches = [info for info in list_releases(snapshot) if info.release_id.startswith(name)]

    if len({info.release_id for info in matches}) != 1:
        raise NightfuseError(f"{name!r} is not a night, nor the start of exactly one id in `nightfuse releases`.")
    # One id can have several manifests, as after a dry run and a real run. The current one is preferred.
    current = [info for info in matches if info.state in (ReleaseState.LIVE, ReleaseState.CURRENT)]
    for info in current + matches:
        if info.manifest:
            return info.manifest
    raise NightfuseError(f"Release {matches[0].release_id} cannot be read: {matches[0].notes[0]}.")


def find_by_report_name(snapshot: Snapshot, night: date, name: str) -> ReleaseInfo:
    """Return the release of a night that has this report name, or this id.

    The report name is the name that the release's HTML report is filed under. Links use it because it stays the same
    when a takedown or a repair gives the release a new manifest.

    Raises:
        NightfuseError: No release with a readable manifest has that name.
    """
    for info in _list_night(snapshot, night):
        if info.manifest and name in (info.manifest.report_name, info.release_id):
            return info
    raise NightfuseError("There is no such release. It is not written yet, is damaged, or was removed by vacuum.")


def find_last_dry_run(snapshot: Snapshot, night: date | None) -> Manifest:
    """Return the newest dry run of a night, or of any night if `night` is None.

    Raises:
        NightfuseError: No such dry run is stored.
    """
    dry_runs = [info.manifest for info in list_releases(snapshot, night) if info.manifest and info.manifest.dry_run]
    if not dry_runs:
        raise NightfuseError("No dry run is stored. Make one with `nightfuse run --dry-run`.")
    return max(dry_runs, key=lambda release: release.created_at)


def find_intact_current(snapshot: Snapshot, night: date) -> Manifest | None:
    """Return a night's current release, or None if it has none or its records are damaged. Damage is logged."""
    try:
        return snapshot.current_release(night)
    except DamagedError as error:
        log.warning("%s", error)
        return None


def iterate_earlier_releases(snapshot: Snapshot, night: date) -> Iterator[Manifest]:
    """Yield the current releases of the published nights before this one, newest first.

    A damaged night is skipped, so that it does not hold up the runs of other nights.
    """
    for earlier_night in reversed(snapshot.files_by_night):
        release = find_intact_current(snapshot, earlier_night) if earlier_night < night else None
        if release:
            yield release


def find_previous_night_release(snapshot: Snapshot, night: date) -> Manifest | None:
    """Return the first of `iterate_earlier_releases`, or None if there is none."""
    return next(iterate_earlier_releases(snapshot, night), None)


def find_predecessor(snapshot: Snapshot, release: Draft) -> Manifest | None:
    """Return the release to compare this one with, or None if there is none.

    That is the release that it replaced, or would replace if it were published. If no such release can be read, it is
    the previous night's.
    """
    history = snapshot.effective_history(release.night)
    own_entry = next((entry for entry in history.entries if entry.manifest_name == release.name), None)
    replaced_index = own_entry.replaced if own_entry else history.current_index
    if replaced_index is not None and not history.entries[replaced_index].vacuumed:
        replaced = snapshot.store.manifest_file(
            release.night, history.entries[replaced_index].manifest_name
        ).find_intact()
        if replaced:
            return replaced
    return find_previous_night_release(snapshot, release.night)


def _list_night(snapshot: Snapshot, night: date) -> list[ReleaseInfo]:
    """Return the releases in a night's history, followed by those that were never published."""
    snapshot.require_no_lost_commit(night)
    unlisted_files = snapshot.store.manifest_files(night)
    history = snapshot.recorded_history(night)
    in_table = other_writers.NightInTable(snapshot, night)

    releases = []
    for entry in history.entries:
        file = unlisted_files.pop(entry.manifest_name, None)
        if entry.state == ReleaseState.REBUILT:  # Another entry has the same release with its new files.
            continue
        manifest = file.find_intact() if file and not entry.vacuumed else None
        is_current = entry is history.current
        state: ReleaseState = ReleaseState.LIVE if is_current and night == snapshot.live_night else entry.state
        problem = None
        if manifest is None and not entry.vacuumed:
            problem = "its manifest is damaged; run `nightfuse verify --repair`"
        elif manifest:
            is_in_table = in_table.holds(manifest)
            is_current_but_missing = is_current and not is_in_table
            is_present_but_not_current = is_in_table and not is_current
            if is_current_but_missing or is_present_but_not_current:
                problem = f"the table was changed by {in_table.describe_foreign_commit() or 'damage to its log'}"
                if night not in snapshot.files_by_night:
                    state = ReleaseState.EXPIRED
        releases.append(
            ReleaseInfo(
                night,
                entry.release_id,
                state,
                at=entry.published_at,
                manifest=manifest,
                problem=problem,
                ended_at=entry.ended_at,
            )
        )

    for file in unlisted_files.values():
        manifest = file.find_intact()
        if manifest:
            state = _choose_unpublished_state(manifest)
            releases.append(ReleaseInfo(night, manifest.release_id, state, manifest.created_at, manifest))
    return releases


def _choose_unpublished_state(manifest: Manifest) -> ReleaseState:
    if manifest.held:
        return ReleaseState.HELD
    if manifest.dry_run:
        return ReleaseState.DRY_RUN
    return ReleaseState.NOT_PUBLISHED
