"""How a run starts: the schedule, the trigger form, and what the two ask of `resolve_night`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from airflow.sdk import Asset, CronTriggerTimetable, Param

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.config.base import describe_unknown
from nightfuse.internal.config.schema import Config, Schedule

_WEIGHT = "weight_"
_IN_A_BACKFILL = ' A backfill sends this only with "Override parameters on existing runs" ticked.'
_SWITCHES = {
    "skip_audit": ("Skip the audit", "Publish even if the audit would hold the release."),
    "republish": ("Republish", "Publish even a release that was rolled back."),
    "skip_rerank": ("Skip reranking", "Publish the fused order."),
}


def in_the_forms_words(remedy: Remedy) -> str:
    if remedy.setting in _SWITCHES:
        return f'"{_SWITCHES[remedy.setting][0]}" switched on'
    return f"the action `{remedy.setting}`" if remedy.value is True else str(remedy)


def dag_arguments(config: Config, **task_defaults: Any) -> dict[str, Any]:
    """What all of a table's DAGs share."""
    given = config.airflow.model_dump(exclude={"tags"}, exclude_none=True)
    tags = {"nightfuse", *filter(None, [config.name]), *config.airflow.tags}
    return {"default_args": {"retries": 2, "retry_delay": timedelta(minutes=1), **given, **task_defaults}, "tags": tags}


def asset_of(config: Config) -> Asset:
    return Asset(f"{config.prefix}_fused")


def timetable(schedule: Schedule) -> CronTriggerTimetable | None:
    """Once switched on, the DAG starts with the latest night that was due, and not with the next."""
    return (
        CronTriggerTimetable(schedule.cron, timezone=schedule.timezone, run_immediately=True) if schedule.cron else None
    )


def form(config: Config) -> dict[str, Any]:
    """The fields. An empty one leaves the config's value, so only real overrides reach the manifest."""

    def number(title: str, configured: float, kind: str = "number", minimum: int = 0) -> Param:
        hint = f"Empty: {configured:g}, from the config.{_IN_A_BACKFILL}"
        return Param(None, type=["null", kind], minimum=minimum, maximum=1_000_000, title=title, description=hint)

    def switch(name: str) -> Param:
        title, description = _SWITCHES[name]
        return Param(False, type="boolean", title=title, description=description + _IN_A_BACKFILL)

    night = f"Empty: the night of the run's logical date, in {config.schedule.timezone}. Leave it empty in a backfill."
    shared = "Runs with one name share `rerank.max_requests`. Empty: each night has its own, and backfills share one."
    reranking = {
        "skip_rerank": switch("skip_rerank"),
        "budget": Param(None, type=["null", "string"], title="Budget", description=shared + _IN_A_BACKFILL),
    }
    return {
        "night": Param(None, type=["null", "string"], format="date", title="Night", description=night),
        **{_WEIGHT + name: number(f"Weight of {name}", model.weight) for name, model in config.models.items()},
        "k": number("k", config.fusion.k),
        "top_k": number("top_k", config.fusion.top_k, "integer", 1),
        **{name: switch(name) for name in ("skip_audit", "republish")},
        **(reranking if config.rerank else {}),
    }


def wishes(config: Config, conf: Mapping[str, Any], is_backfill: bool) -> dict[str, Any]:
    """A run's conf as the fields of a request."""
    fields = form(config) | {"dry_run": None}
    for name in conf.keys() - fields.keys():
        raise NightfuseError(f"The run's conf has an {describe_unknown('field', name, fields)}")
    given = {name: value for name, value in conf.items() if value not in (None, "")}
    if is_backfill and "night" in given:
        raise NightfuseError("A backfill gives every run the same conf, so it must not set `night`. Leave it empty.")
    if is_backfill and given.get("dry_run"):
        raise NightfuseError(
            "This run's conf has `dry_run`, perhaps from an earlier run of its date, so the backfill would publish "
            'nothing. Start it with "Override parameters on existing runs" ticked.'
        )
    weights = {name.removeprefix(_WEIGHT): given.pop(name) for name in list(given) if name.startswith(_WEIGHT)}
    # Airflow does not tell a run which backfill it belongs to.
    budget = {"budget": "airflow-backfills"} if is_backfill else {}
    return budget | given | {"weights": weights}
