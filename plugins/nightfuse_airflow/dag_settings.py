"""The Airflow settings that a table's DAGs take from its config.

The files in `dags/` call these functions. A table is the Delta table of rankings that one config defines.
"""

from datetime import timedelta
from typing import Any

from airflow.sdk import Asset, CronTriggerTimetable

from nightfuse.internal.config.schema import Config, Schedule


def build_dag_arguments(config: Config, **task_defaults: Any) -> dict[str, Any]:
    """Return the keyword arguments of `DAG` that all of a table's DAGs share.

    Args:
        config: The table's settings. Its section `airflow` may name an owner, a pool, a queue and tags.
        **task_defaults: Further defaults for every task of this DAG.

    Returns:
        The arguments `default_args` and `tags`.
    """
    configured = config.airflow.model_dump(exclude={"tags"}, exclude_none=True)
    default_args = {"retries": 2, "retry_delay": timedelta(minutes=1), **configured, **task_defaults}
    tags = {"nightfuse", *config.airflow.tags}
    if config.name:
        tags.add(config.name)
    return {"default_args": default_args, "tags": tags}


def build_table_asset(config: Config) -> Asset:
    """Return the Asset that stands for the table. Consumers schedule their own DAGs on its events."""
    return Asset(f"{config.prefix}_fused")


def build_timetable(schedule: Schedule) -> CronTriggerTimetable | None:
    """Return the nightly DAG's timetable, or None if the DAG runs only when it is triggered."""
    if not schedule.cron:
        return None
    # With `run_immediately`, a DAG that is unpaused starts with the latest night that was due, not with the next one.
    return CronTriggerTimetable(schedule.cron, timezone=schedule.timezone, run_immediately=True)
