"""Whether the table is fresh and whole, for a monitor."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import croniter

from nightfuse.internal.config.schema import Schedule
from nightfuse.internal.release import incidents
from nightfuse.internal.release.incidents import Incident
from nightfuse.internal.store import other_writers
from nightfuse.internal.store.records import now
from nightfuse.internal.store.table import Snapshot

_TIME_TO_RUN = timedelta(hours=2)


@dataclass(frozen=True)
class Status:
    due_night: date
    troubles: list[Incident]
    live_night: date | None = None
    release_id: str | None = None
    published_at: datetime | None = None
    missing_models: tuple[str, ...] = ()

    @property
    def is_stale(self) -> bool:
        return self.live_night is None or self.live_night < self.due_night


def due_night(schedule: Schedule, moment: datetime) -> date:
    """The latest night whose run has had its time to wait and to work. Without a schedule, it has a whole day."""
    if schedule.cron is None:
        return schedule.night_at(moment - timedelta(days=1))
    latest = moment - timedelta(minutes=schedule.wait_minutes) - _TIME_TO_RUN
    return schedule.night_at(croniter(schedule.cron, latest.astimezone(ZoneInfo(schedule.timezone))).get_prev(datetime))


def read_status(snapshot: Snapshot, schedule: Schedule) -> Status:
    store, due = snapshot.store, due_night(schedule, now())
    if snapshot.live_night is None:
        return Status(due, incidents.list_incidents_since(store, None, None))
    release = other_writers.find_release_in_table(snapshot)
    published_at = snapshot.published_at(release)
    since = incidents.list_incidents_since(store, release.night, published_at)
    return Status(due, since, release.night, release.release_id, published_at, tuple(release.missing_models))
