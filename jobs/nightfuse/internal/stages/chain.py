"""Find the release that an incremental model's lists are carried over from, and keep the nights in order.

A *chain* is a full dump and the incremental dumps that follow it. Each of those holds only what has changed since the
night before, so it is right only on top of that very night. Skipping a night would lose its changes for good, and
nothing would show it. A night whose *base*, the release before it, is not there is therefore refused.
"""

import logging
from datetime import date, timedelta

from nightfuse.errors import DumpError
from nightfuse.internal import files
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.release import catalog
from nightfuse.internal.release.rollback import find_expired_entry
from nightfuse.internal.sources.incremental import Base
from nightfuse.internal.stages import dump_status
from nightfuse.internal.store.history import ReleaseState
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.runs import Finished, Run, run_record_file
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.ingest")

# If the store knows nothing of a model, a dump in this many earlier nights shows that tonight's is not its first.
_NIGHTS_TO_SEARCH = 7


class NoBaseError(DumpError):
    """An incremental dump cannot be used, because the night before has no published lists of its model."""


def is_full_dump(run: Run, name: str, snapshot: Snapshot) -> bool:
    """Return whether the named incremental model's dump is marked as full, or is the model's first."""
    model = run.models[name]
    marker = _locate_full_marker(run, name)
    if marker and files.exists(marker):
        return True
    first_night = model.first_night or date.min
    for night in reversed(run.store.nights()):
        if first_night <= night < run.night and _has_had_lists(snapshot, night, name):
            return False
    recent_nights = [run.night - timedelta(days) for days in range(1, _NIGHTS_TO_SEARCH + 1)]
    recent_nights.append(_find_night_before(run, name))
    return not any(night >= first_night and _has_dump(run, name, night) for night in recent_nights)


def find_base(run: Run, name: str, snapshot: Snapshot) -> Base:
    """Return what the named model's lists are carried over from.

    Raises:
        NoBaseError: The night before has no such lists. The message says why, and what to do.
        DamagedError: A record of the night before is damaged.
    """
    night = _find_night_before(run, name)
    snapshot.require_no_lost_commit(night)
    release = _find_release(snapshot, night)
    base = Base.from_release(run.store, release, name) if release else None
    if base is None:
        marker = _locate_full_marker(run, name) or "a file that `full_marker` names"
        problem = f"has no lists of {name}" if release else _describe_missing_release(snapshot, night)
        raise NoBaseError(
            f"The dump holds only the changes since {night}, but that night {problem}. Publish {night} with {name} "
            f"first, from an empty dump if nothing changed. Or deliver a full dump, and mark it with {marker}."
        )
    return base


def has_base_changed(run: Run, name: str, lists_record: CompactedLists, snapshot: Snapshot) -> bool:
    """Return whether unpublished lists were carried over from a release that has been replaced or rolled back since."""
    carried = lists_record.carried
    if carried is None:
        return False
    current = catalog.find_intact_current(snapshot, run.night)
    published = current.find_lists(name) if current else None
    if published and published.content_digest == lists_record.content_digest:
        return False  # These lists stand alone already, whatever has become of their base.
    release = _find_release(snapshot, carried.base_night)
    base = Base.from_release(run.store, release, name) if release else None
    return base is None or base.lists.content_digest != carried.base_digest


def is_night_before_pending(run: Run, name: str) -> bool:
    """Return whether the named model's base may be about to be published, as when Airflow runs nights side by side."""
    if not run.models[name].incremental or is_full_dump(run, name, Snapshot(run.store)):
        return False
    night = _find_night_before(run, name)
    run_ids = list(run.store.run_files(night))
    if run_ids:
        # A run's id begins with its start time. An older run that never finished was killed.
        return not run.store.exists(run_record_file(run.store, night, max(run_ids), Finished).name)
    return night not in Snapshot(run.store).files_by_night and _has_dump(run, name, night)


def warn_of_outdated_nights(snapshot: Snapshot, night: date) -> None:
    """Log a warning if the next night still has lists that were carried over from an earlier release of this night."""
    later_nights = [other for other in snapshot.files_by_night if other > night]
    following = catalog.find_intact_current(snapshot, later_nights[0]) if later_nights else None
    if following is None:
        return
    release = catalog.find_intact_current(snapshot, night)
    for name, lists_record in following.input_lists.items():
        current = release.find_lists(name) if release else None
        if lists_record.carried and (current is None or current.content_digest != lists_record.carried.base_digest):
            log.warning(
                "%s: the nights from %s on still carry the lists from before this change. To pass it on, backfill "
                "from %s to %s once %s is published, or deliver a full dump.",
                *(name, following.night, following.night, later_nights[-1], night),
            )


def _locate_full_marker(run: Run, name: str) -> str | None:
    """Return where the file would be that marks the named model's dump as full, or None if it can have none."""
    model = run.models[name]
    path = model.path_for(run.night)
    if model.full_marker or files.is_folder(path):
        return model.full_marker_for(run.night)
    folder = dump_status.find_enclosing_folder(run, name, list_dump(path))
    return f"{folder}/_FULL" if folder else None


def _find_night_before(run: Run, name: str) -> date:
    """Return the last earlier night that was due by the schedule, or for which the model delivered a dump anyway."""
    due_night = run.previous_night or run.night - timedelta(days=1)
    for days in range(1, (run.night - due_night).days):
        night = run.night - timedelta(days)
        if run.store.lists_files(night, name) or _has_dump(run, name, night):
            return night
    return due_night


def _find_release(snapshot: Snapshot, night: date) -> Manifest | None:
    """Return a night's current release, or the one that `keep_nights` has taken out if vacuum has not removed it."""
    history = snapshot.recorded_history(night)
    index = history.current_index if history.current else find_expired_entry(history)
    return None if index is None else snapshot.load_manifest(night, history.entries[index].manifest_name)


def _describe_missing_release(snapshot: Snapshot, night: date) -> str:
    states = {info.state for info in catalog.list_releases(snapshot, night)}
    if ReleaseState.EXPIRED in states:
        return "has been removed by vacuum"
    if ReleaseState.ROLLED_BACK in states:
        return "was rolled back"
    return "is held" if ReleaseState.HELD in states else "is not published"


def _has_had_lists(snapshot: Snapshot, night: date, name: str) -> bool:
    if snapshot.store.lists_files(night, name):
        return True
    # The history outlasts vacuum. One from version 0.1.0 does not name its models, so any model may have been in it.
    return any(entry.dumps is None or name in entry.dumps for entry in snapshot.recorded_history(night).entries)


def _has_dump(run: Run, name: str, night: date) -> bool:
    """Return whether a model's producer has written anything for another night, even if it is incomplete or invalid."""
    try:
        return not dump_status.inspect_dump(run.model_copy(update={"night": night}), name).is_missing
    except DumpError:
        return True
