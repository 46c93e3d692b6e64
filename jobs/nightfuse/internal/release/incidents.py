"""What went wrong with runs, as they have noted it."""

from datetime import date, datetime
from enum import StrEnum

from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import run_record_file, run_record_name
from nightfuse.internal.store.store import Store


class IncidentKind(StrEnum):
    HELD = "held"
    FAILED = "failed"
    LATE = "late"
    DEGRADED = "degraded"
    UNSYNCED = "not in a sink"


class Incident(Record):
    run_record_stem = "trouble"

    kind: IncidentKind
    night: date
    cause: str
    at: datetime


def list_incidents_since(store: Store, night: date | None, moment: datetime | None) -> list[Incident]:
    """Of nights after this one, and of any night after that moment unless it has been published since.

    The last of each kind for each night, oldest first.
    """
    found = []
    for each, run_id in store.runs_with_record(run_record_name(Incident)):
        trouble = run_record_file(store, each, run_id, Incident).find_intact()
        is_new = trouble and (not (night and moment) or each > night or trouble.at > moment)
        if trouble and is_new and trouble.kind is not IncidentKind.UNSYNCED:
            committed = max(
                (marker for marker, has_landed in store.history_commits(each).items() if has_landed), default=0
            )
            found += [trouble] * (trouble.at.timestamp() > committed / 1e9)
    latest = {(one.night, one.kind): one for one in sorted(found, key=lambda trouble: trouble.at)}
    return sorted(latest.values(), key=lambda trouble: trouble.at)
