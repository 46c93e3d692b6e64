"""Whether the table is fresh and whole, for a monitor."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from croniter import croniter

from nightfuse.config.project import Schedule
from nightfuse.release import troubles
from nightfuse.release.troubles import Trouble
from nightfuse.store import outside
from nightfuse.store.records import now
from nightfuse.store.table import Snapshot

_TIME_TO_RUN = timedelta(hours=2)


@dataclass(frozen=True)
class Status:
    due_night: date
    troubles: list[Trouble]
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
        return schedule.night_of(moment - timedelta(days=1))
    latest = moment - timedelta(minutes=schedule.wait_minutes) - _TIME_TO_RUN
    return schedule.night_of(croniter(schedule.cron, latest.astimezone(ZoneInfo(schedule.timezone))).get_prev(datetime))


def status(snapshot: Snapshot, schedule: Schedule) -> Status:
    store, due = snapshot.store, due_night(schedule, now())
    if snapshot.live_night is None:
        return Status(due, troubles.since(store, None, None))
    release = outside.served(snapshot)
    published_at = snapshot.published_at(release)
    since = troubles.since(store, release.night, published_at)
    return Status(due, since, release.night, release.release_id, published_at, tuple(release.missing))
