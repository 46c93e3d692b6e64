"""Say whether the table is fresh and complete, for monitors, and what state a night is in, for consumers.

This is the work of `Project.status` and `Project.describe_change`. A `Snapshot` is the Delta table of rankings at one
version, and its live release is the published rankings of the newest night.
"""

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from croniter import croniter

from nightfuse.errors import NightfuseError
from nightfuse.internal import sinks
from nightfuse.internal.config.schema import Config, Schedule
from nightfuse.internal.release import catalog
from nightfuse.internal.release.incidents import Incident, list_incidents_since
from nightfuse.internal.store.history import ReleaseState
from nightfuse.internal.store.manifest import Decay
from nightfuse.internal.store.records import now
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.checks import find_nights_with_restored_blocks

# After its wait for the dumps, a run gets this long to publish before the table counts as stale.
_TIME_TO_RUN = timedelta(hours=2)


@dataclass(frozen=True)
class Status:
    """The health of the table.

    Attributes:
        due_night: The newest night that should have been published by now.
        troubles: The incidents since the live release was published, such as held, late and failed nights.
        live_night: The newest night in the table, or None if the table is empty.
        release_id: The id of the live release.
        published_at: When the live release was published.
        missing_models: The optional models that the live release was fused without.
        age_hours: The hours since the live release was published.
        stale: Whether the live night is older than `due_night`.
        degraded: Whether any model is missing.
        forced: Whether the live release was let past a failed check with `skip_audit`.
        forced_reason: The reason that was given for that, or None if the release was not forced.
        failed_checks: The findings of the checks that the live release failed.
        problems: A sentence for each entry of `sink_problems` and `nights_with_restored_blocks`.
        sink_problems: A message for each sink (a copy in a system such as PostgreSQL) that is out of date.
        nights_with_restored_blocks: The nights into which another writer has put a blocked document back.
        withdrawn_nights: The nights after the live one that a rollback has taken out of the table, oldest first.
        forced_withdrawn_nights: Those of them that had been forced past the audit, and would be held if republished.
        decays: The models whose figures have been falling night after night. These are warnings, which do not set
            `needs_attention`.
    """

    due_night: date
    troubles: list[Incident]
    live_night: date | None
    release_id: str | None
    published_at: datetime | None
    missing_models: list[str]
    age_hours: float | None
    stale: bool
    degraded: bool
    forced: bool
    forced_reason: str | None
    failed_checks: list[str]
    problems: list[str]
    sink_problems: list[str]
    nights_with_restored_blocks: list[date]
    withdrawn_nights: list[date]
    forced_withdrawn_nights: list[date]
    decays: list[Decay]

    @property
    def needs_attention(self) -> bool:
        """Whether the table is stale or degraded, or has a problem. `nightfuse status` then exits with 1."""
        return self.stale or self.degraded or bool(self.problems)


def due_night(schedule: Schedule, moment: datetime) -> date:
    """Return the newest night whose run has had enough time, at this moment, to wait for its dumps and publish."""
    if schedule.cron is None:
        return schedule.night_at(moment - timedelta(days=1))
    latest_start = moment - timedelta(minutes=schedule.wait_minutes) - _TIME_TO_RUN
    run_times = croniter(schedule.cron, latest_start.astimezone(ZoneInfo(schedule.timezone)))
    return schedule.night_at(run_times.get_prev(datetime))


def read_status(snapshot: Snapshot, config: Config, nights: list[date] | None = None) -> Status:
    """Return the table's status. It comes from the store alone, so no sink has to be reachable.

    Args:
        snapshot: The version of the table.
        config: The config, which gives the schedule and the sinks.
        nights: The nights to search for restored blocked documents. The default is every night in the table.
    """
    due = due_night(config.schedule, now())
    live = catalog.find_release(snapshot, None) if snapshot.live_night else None
    published_at = snapshot.published_at(live) if live else None
    sink_problems = list(sinks.describe_sinks_behind(snapshot, config))
    nights_with_restored_blocks = find_nights_with_restored_blocks(snapshot, nights)
    withdrawn = _find_withdrawn_releases(snapshot)
    problems = list(sink_problems)
    for night in nights_with_restored_blocks:
        problems.append(
            f"Another writer has put a blocked document back into {night}. Run `nightfuse verify --repair`."
        )
    return Status(
        due_night=due,
        troubles=list_incidents_since(snapshot.store, snapshot.live_night, published_at),
        live_night=snapshot.live_night,
        release_id=live.release_id if live else None,
        published_at=published_at,
        missing_models=live.missing_models if live else [],
        age_hours=(now() - published_at) / timedelta(hours=1) if published_at else None,
        stale=live is None or live.night < due,
        degraded=live is not None and live.degraded,
        forced=live is not None and live.is_forced,
        forced_reason=live.why_forced if live else None,
        failed_checks=[check.finding for check in live.failed_checks] if live else [],
        problems=problems,
        sink_problems=sink_problems,
        nights_with_restored_blocks=nights_with_restored_blocks,
        withdrawn_nights=sorted({release.night for release in withdrawn}),
        forced_withdrawn_nights=sorted({info.night for info in withdrawn if info.manifest and info.manifest.is_forced}),
        decays=live.decays if live else [],
    )


def advise_on_withdrawn_night(night: date, status: Status, config: Config) -> str:
    """Say how a withdrawn night gets back into the table. A plain run would refuse the same dumps."""
    command = f"nightfuse run --night {night}"
    switches = "--republish --skip-audit" if night in status.forced_withdrawn_nights else "--republish"
    advice = f"Correct the dumps and run `{command}`. To publish the same dumps again, run `{command} {switches}`."
    incremental = [name for name, model in config.models.items() if model.incremental]
    if not incremental:
        return f"{advice} You can also wait for the next night."
    if night != status.withdrawn_nights[0]:
        advice = f"Publish the earlier withdrawn nights first. {advice}"
    return f"{advice} Until this night is back, later nights need a full dump of {' and '.join(incremental)}."


def _find_withdrawn_releases(snapshot: Snapshot) -> list[catalog.ReleaseInfo]:
    later_nights = [night for night in snapshot.store.nights() if night > (snapshot.live_night or date.min)]
    releases = catalog.list_releases_of_nights(snapshot, later_nights)
    # An expired release was still current after the rollback, so its night has left the table in another way.
    expired = {release.night for release in releases if release.state == ReleaseState.EXPIRED}
    return [info for info in releases if info.state == ReleaseState.ROLLED_BACK and info.night not in expired]


def describe_change(snapshot: Snapshot, night: date | None, action: str) -> dict[str, Any]:
    """Describe a night's state for consumers. `Project.describe_change` describes the arguments and the result."""
    night = night or snapshot.live_night
    if night is None:
        return {"action": action}
    if not snapshot.effective_history(night).entries:
        raise NightfuseError(f"The night {night} has never been published, so there is nothing to announce.")
    release = snapshot.current_release(night)
    return {
        "action": action,
        "night": str(night),
        "release_id": release.release_id if release else None,
        "degraded": release is not None and release.degraded,
        "live": night == snapshot.live_night,
        "live_night": str(snapshot.live_night) if snapshot.live_night else None,
    }
