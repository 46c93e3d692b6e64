"""Every release that the store knows, with its state."""

from dataclasses import dataclass
from datetime import date, datetime

from nightfuse.config.loading import parse_night
from nightfuse.errors import NightfuseError
from nightfuse.store.history import ReleaseState
from nightfuse.store.manifest import Draft, Manifest
from nightfuse.store.table import Snapshot


@dataclass(frozen=True)
class Listed:
    night: date
    release_id: str
    state: ReleaseState
    at: datetime
    manifest: Manifest | None
    """None once vacuum has removed the release."""

    @property
    def is_live(self) -> bool:
        return self.state == ReleaseState.LIVE


def releases(snapshot: Snapshot, night: date | None = None, newest: int | None = None) -> list[Listed]:
    """Those of one night, of the `newest` nights or of all; the newest night first, and in it the newest release."""
    found = []
    nights = [night] if night else snapshot.store.nights()
    for each in nights[-newest:] if newest else nights:
        manifests = {stored.name: stored for stored in snapshot.store.manifests(each)}
        for entry in snapshot.history(each).entries:
            stored = manifests.pop(entry.manifest, None)
            state = (
                ReleaseState.LIVE
                if entry.state == ReleaseState.CURRENT and each == snapshot.live_night
                else entry.state
            )
            found.append(Listed(each, entry.release_id, state, entry.published_at, None if entry.vacuumed else stored))
        for stored in manifests.values():
            state = (
                ReleaseState.HELD
                if stored.held
                else ReleaseState.DRY_RUN
                if stored.dry_run
                else ReleaseState.NOT_PUBLISHED
            )
            found.append(Listed(each, stored.release_id, state, stored.created_at, stored))
    return sorted(found, key=lambda listed: (listed.night, listed.at), reverse=True)


def find(snapshot: Snapshot, name: str | None) -> Manifest:
    """A night's current release, a release by the start of its id, or by default the live one."""
    if not name:
        return snapshot.release()
    if len(name) == 10 and name[4] == "-":
        return snapshot.release(parse_night(name))
    matches = [listed for listed in releases(snapshot) if listed.release_id.startswith(name)]
    if len({listed.release_id for listed in matches}) != 1:
        raise NightfuseError(f"{name!r} is not a night, nor the start of exactly one id in `nightfuse releases`.")
    for listed in sorted(matches, key=lambda listed: listed.state not in (ReleaseState.LIVE, ReleaseState.CURRENT)):
        if listed.manifest:
            return listed.manifest
    raise NightfuseError(f"Release {matches[0].release_id} was removed by vacuum.")


def of_night_before(snapshot: Snapshot, night: date) -> Manifest | None:
    before = max((other for other in snapshot.files if other < night), default=None)
    return snapshot.current(before) if before else None


def predecessor(snapshot: Snapshot, release: Draft) -> Manifest | None:
    """The release that this one replaced or would replace, else the night before's."""
    history = snapshot.history(release.night)
    stored = next((entry for entry in history.entries if entry.manifest == release.name), None)
    index = stored.replaced if stored else history.current_index
    if index is not None and not history.entries[index].vacuumed:
        return snapshot.store.manifest(release.night, history.entries[index].manifest).load()
    return of_night_before(snapshot, release.night)
