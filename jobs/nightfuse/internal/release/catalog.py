"""Every release that the store knows, with its state."""

import logging
import re
from collections.abc import Collection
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
    night: date
    release_id: str
    state: ReleaseState
    at: datetime
    manifest: Manifest | None
    """None once vacuum has removed the release, or if it is damaged."""
    problem: str | None = None
    ended_at: datetime | None = None

    @property
    def is_live(self) -> bool:
        return self.state == ReleaseState.LIVE

    @property
    def notes(self) -> list[str]:
        notes = [self.problem] if self.problem else []
        return notes + self.manifest.notes if self.manifest else notes or ["removed by vacuum"]


def list_releases(snapshot: Snapshot, night: date | None = None) -> list[ReleaseInfo]:
    """Those of one night or of all."""
    return list_releases_of_nights(snapshot, [night] if night else snapshot.store.nights())


def list_releases_of_nights(snapshot: Snapshot, nights: list[date]) -> list[ReleaseInfo]:
    """The newest night first, and in it the newest release."""
    found: list[ReleaseInfo] = []
    for each in nights:
        try:
            found += _of_night(snapshot, each)
        except DamagedError as error:
            log.warning("%s is not listed: %s", each, error)
    return sorted(found, key=lambda listed: (listed.night, listed.at), reverse=True)


def _of_night(snapshot: Snapshot, night: date) -> list[ReleaseInfo]:
    snapshot.require_no_lost_commit(night)
    files, history, found = snapshot.store.manifest_files(night), snapshot.recorded_history(night), []
    in_table = other_writers.NightInTable(snapshot, night)
    for entry in history.entries:
        file = files.pop(entry.manifest, None)
        if entry.state == ReleaseState.REBUILT:
            continue
        release = file.find_intact() if file and not entry.vacuumed else None
        problem = None if release or entry.vacuumed else "its manifest is damaged; run `nightfuse verify --repair`"
        state = ReleaseState.LIVE if entry is history.current and night == snapshot.live_night else entry.state
        # The note goes to the current release, or to one that is in the table although it is not current.
        if release and (entry is history.current) != in_table.holds(release):
            problem = f"the table was changed by {in_table.describe_foreign_commit() or 'damage to its log'}"
            state = state if night in snapshot.files else ReleaseState.EXPIRED
        found.append(ReleaseInfo(night, entry.release_id, state, entry.published_at, release, problem, entry.ended_at))
    for release in filter(None, (file.find_intact() for file in files.values())):
        unaudited = ReleaseState.DRY_RUN if release.dry_run else ReleaseState.NOT_PUBLISHED
        found.append(
            ReleaseInfo(
                night, release.release_id, ReleaseState.HELD if release.held else unaudited, release.created_at, release
            )
        )
    return found


def looks_like_night(name: str) -> bool:
    """Or else the start of a release's id."""
    return bool(re.fullmatch(r"20\d\d[01]\d[0-3]\d", name) or not re.fullmatch("[0-9a-f]+", name))


def find_release(snapshot: Snapshot, name: date | str | None) -> Manifest:
    """A night's current release, a release by the start of its id, or by default the live one."""
    if not name:
        return other_writers.find_release_in_table(snapshot)
    if isinstance(name, date) or looks_like_night(name):
        return other_writers.find_release_in_table(snapshot, parse_night(name))
    matches = [listed for listed in list_releases(snapshot) if listed.release_id.startswith(name)]
    if len({listed.release_id for listed in matches}) != 1:
        raise NightfuseError(f"{name!r} is not a night, nor the start of exactly one id in `nightfuse releases`.")
    for listed in sorted(matches, key=lambda listed: listed.state not in (ReleaseState.LIVE, ReleaseState.CURRENT)):
        if listed.manifest:
            return listed.manifest
    raise NightfuseError(f"Release {matches[0].release_id} cannot be read: {matches[0].notes[0]}.")


def find_by_report_name(snapshot: Snapshot, night: date, name: str) -> ReleaseInfo:
    """By the name of its report, which stays when a block or a repair gives it other files, or by its id."""
    found = [
        one for one in _of_night(snapshot, night) if one.manifest and name in (one.manifest.report_name, one.release_id)
    ]
    if not found:
        raise NightfuseError("There is no such release. It is not written yet, is damaged, or was removed by vacuum.")
    return found[0]


def find_last_dry_run(snapshot: Snapshot, night: date | None) -> Manifest:
    tried = [one.manifest for one in list_releases(snapshot, night) if one.manifest and one.manifest.dry_run]
    if not tried:
        raise NightfuseError("No dry run is kept. Make one with `nightfuse run --dry-run`.")
    return max(tried, key=lambda release: release.created_at)


def find_previous_night_release(snapshot: Snapshot, night: date) -> Manifest | None:
    """A night that is damaged is passed over, so that it holds up no other."""
    for before in reversed([other for other in snapshot.files if other < night]):
        if found := find_intact_current(snapshot, before):
            return found
    return None


def find_last_release_with_model(
    snapshot: Snapshot, model: str, night: date, peers: Collection[str] = ()
) -> Manifest | None:
    """The model's last published night before this one, in which it had hits, beside one of `peers` if any are given.

    It looks back 30 nights.
    """
    for before in [other for other in reversed(snapshot.files) if other < night][:30]:
        release = find_intact_current(snapshot, before)
        filled = {name for name, lists in release.fused_lists.items() if lists.summary.rows_kept} if release else set()
        if model in filled and not (peers and filled.isdisjoint(peers)):
            return release
    return None


def find_intact_current(snapshot: Snapshot, night: date) -> Manifest | None:
    try:
        return snapshot.current_release(night)
    except DamagedError as error:
        log.warning("%s", error)
        return None


def find_predecessor(snapshot: Snapshot, release: Draft) -> Manifest | None:
    """The release that this one replaced or would replace, else the night before's."""
    history = snapshot.history(release.night)
    stored = next((entry for entry in history.entries if entry.manifest == release.name), None)
    index = stored.replaced if stored else history.current_index
    entry = None if index is None or history.entries[index].vacuumed else history.entries[index]
    replaced = snapshot.store.manifest_file(release.night, entry.manifest).find_intact() if entry else None
    return replaced or find_previous_night_release(snapshot, release.night)
