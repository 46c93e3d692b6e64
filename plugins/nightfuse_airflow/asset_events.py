"""Reads the night that producers announce in the `extra` of their Asset events."""

import logging
from collections.abc import Iterator
from datetime import date
from typing import Any

from airflow.sdk import Context
from airflow.sdk.definitions.asset import AssetRef
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time.context import InletEventsAccessors

from nightfuse.internal.config.loading import parse_night

log = logging.getLogger("nightfuse.airflow")


def find_announced_night(context: Context) -> date | None:
    """Return the latest night in the Asset events that started the run, or None if they name none.

    Raises:
        NightfuseError: An event names something that is not a night.
    """
    events = [event for events in context["triggering_asset_events"].values() for event in events]
    dag_run = context["dag_run"]
    if dag_run.run_type == "asset_triggered":
        # Airflow attaches no events to a run for the Assets that its schedule names with `Asset.ref`.
        for reference in _find_references(context["dag"].schedule):
            events += [event for event in _read_events(reference) if event.timestamp <= dag_run.run_after][-1:]

    nights = {parse_night(event.extra["night"]) for event in events if event.extra.get("night")}
    if not nights:
        return None
    *earlier, latest = sorted(nights)
    if earlier:
        listing = ", ".join(map(str, earlier))
        log.warning("This run is for %s. To publish the other announced nights, backfill %s.", latest, listing)
    return latest


def _find_references(schedule: Any) -> Iterator[AssetRef]:
    """Yield each `Asset.ref` in a DAG's schedule, which may be a list, an expression or a timetable."""
    if isinstance(schedule, AssetRef):
        yield schedule
    elif isinstance(schedule, list | tuple | set):
        for part in schedule:
            yield from _find_references(part)
    elif hasattr(schedule, "objects"):
        yield from _find_references(schedule.objects)
    elif hasattr(schedule, "asset_condition"):
        yield from _find_references(schedule.asset_condition)


def _read_events(reference: AssetRef) -> list[Any]:
    """Return an Asset's events, oldest first. There are none if no DAG defines the Asset.

    The reference is not declared as the task's inlet, because an undefined Asset would then fail manual runs too.
    """
    try:
        return list(InletEventsAccessors([reference])[reference])
    except AirflowRuntimeError as error:
        if error.error.error != ErrorType.ASSET_NOT_FOUND:
            raise
        return []
