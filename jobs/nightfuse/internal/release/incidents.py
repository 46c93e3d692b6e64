"""Find the runs that ended badly, for `nightfuse status` and the overview page.

Such a run saves an `Incident` among its run records (the JSON files in its folder, see `store.runs`), where it stays
until vacuum removes the run. A required model whose dump is unusable has an incident in a file of its own, so that
concurrent tasks do not overwrite each other's. `read_incident` combines a run's files into one incident.
"""

from collections.abc import Collection, Iterable
from datetime import date, datetime
from enum import StrEnum

from nightfuse.internal.store.folder import RecordFile
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.store import Store


class IncidentKind(StrEnum):
    """The ways in which a run can end badly. The values are also the `kind` of an alert.

    Attributes:
        HELD: The release failed the audit, and was not published.
        FAILED: A stage raised an error that no other kind covers.
        LATE: A required model's dump (its files of hits) did not arrive in time.
        DEGRADED: The release was published without an optional model.
        UNSYNCED: The release was published, but a sink, such as PostgreSQL, did not receive it.
    """

    HELD = "held"
    FAILED = "failed"
    LATE = "late"
    DEGRADED = "degraded"
    UNSYNCED = "not in a sink"


class Incident(Record):
    """What went wrong with one run.

    Attributes:
        kind: How the run ended: `held`, `failed`, `late`, `degraded` or `not in a sink`.
        night: The night that the run was for.
        cause: A description of the problem for people to read, such as the error's message.
        at: When the run recorded the problem.
    """

    run_record_stem = "trouble"  # Existing stores have their incidents under this file name.

    kind: IncidentKind
    night: date
    cause: str
    at: datetime


class FoundUpToDate(Record):
    """A run record which says that the night's published release matched its dumps, so that nothing is left to fix.

    Attributes:
        at: When the run found that.
    """

    run_record_stem = "up_to_date"

    at: datetime


def read_incident(incident_files: Iterable[RecordFile[Incident]]) -> Incident | None:
    """Combine the incidents in one run's files, or return None if there are none.

    The result has a line for each cause, and the time of the latest. If the kinds differ, its kind is `failed`.
    """
    found = [file.find_intact() for file in incident_files]
    incidents = [incident for incident in found if incident]
    if not incidents:
        return None
    kinds = {incident.kind for incident in incidents}
    return Incident(
        kind=kinds.pop() if len(kinds) == 1 else IncidentKind.FAILED,
        night=incidents[0].night,
        cause="\n".join(incident.cause for incident in incidents),
        at=max(incident.at for incident in incidents),
    )


def list_incidents_since(store: Store, live_night: date | None, live_published_at: datetime | None) -> list[Incident]:
    """Return the incidents that the live release has not made obsolete, oldest first.

    An incident counts if it concerns a later night than the live one, or happened after the live release was published.
    Any later commit of its own night resolves it. So does a later run that finds the night up to date, unless the
    release is degraded. Only the last incident of each kind is returned for each night.

    Args:
        store: The store whose run records are read.
        live_night: The newest night in the table, or None if nothing is published.
        live_published_at: When that night's current release was published, or None if nothing is published.
    """
    unresolved = []
    for (run_night, _), names in store.list_run_records(Incident.run_record_stem).items():
        incident = read_incident(RecordFile(store, name, Incident) for name in names)
        # Each sink has its own status record, which also shows whether it has caught up since.
        if incident is None or incident.kind is IncidentKind.UNSYNCED:
            continue
        is_obsolete = live_night and live_published_at and run_night <= live_night and incident.at <= live_published_at
        if not is_obsolete and incident.at.timestamp() > _find_last_commit_time(store, run_night):
            unresolved.append(incident)

    if unresolved:
        up_to_date_at = _find_up_to_date_times(store, {incident.night for incident in unresolved})
        unresolved = [
            incident
            for incident in unresolved
            if incident.kind is IncidentKind.DEGRADED or incident.at >= up_to_date_at.get(incident.night, incident.at)
        ]

    unresolved.sort(key=lambda incident: incident.at)
    latest = {(incident.night, incident.kind): incident for incident in unresolved}
    return sorted(latest.values(), key=lambda incident: incident.at)


def _find_up_to_date_times(store: Store, nights: Collection[date]) -> dict[date, datetime]:
    """Return when a run last found each of these nights up to date, if one did."""
    times: dict[date, datetime] = {}
    for (night, _), names in store.list_run_records(FoundUpToDate.run_record_stem).items():
        record = RecordFile(store, names[0], FoundUpToDate).find_intact() if night in nights else None
        if record:
            times[night] = max(record.at, times.get(night, record.at))
    return times


def _find_last_commit_time(store: Store, night: date) -> float:
    """Return when a night was last committed, in seconds since the epoch, or 0 if it never was."""
    landed_ids = [commit_id for commit_id, has_landed in store.history_commits(night).items() if has_landed]
    return max(landed_ids, default=0) / 1e9  # A commit id is the time of the commit in nanoseconds.
