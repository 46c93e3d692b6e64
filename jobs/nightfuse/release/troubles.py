"""What went wrong with runs, as they have noted it."""

from datetime import date, datetime
from enum import StrEnum

from nightfuse.store.records import Record
from nightfuse.store.runs import note_name, note_of
from nightfuse.store.store import Store


class Kind(StrEnum):
    HELD = "held"
    FAILED = "failed"
    LATE = "late"
    DEGRADED = "degraded"
    UNSYNCED = "not in a sink"


class Trouble(Record):
    kind: Kind
    night: date
    cause: str
    at: datetime


def since(store: Store, night: date | None, moment: datetime | None) -> list[Trouble]:
    """Of nights after this one, and of any night after that moment unless it has been published since.

    The last of each kind for each night, oldest first.
    """
    found = []
    for each, run_id in store.runs_with(note_name(Trouble)):
        trouble = note_of(store, each, run_id, Trouble).find_sound()
        is_new = trouble and (not (night and moment) or each > night or trouble.at > moment)
        if trouble and is_new and trouble.kind is not Kind.UNSYNCED:
            committed = max((marker for marker, has_landed in store.markers(each).items() if has_landed), default=0)
            found += [trouble] * (trouble.at.timestamp() > committed / 1e9)
    latest = {(one.night, one.kind): one for one in sorted(found, key=lambda trouble: trouble.at)}
    return sorted(latest.values(), key=lambda trouble: trouble.at)
