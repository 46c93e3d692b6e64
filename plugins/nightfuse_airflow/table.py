"""`Table`, which gives the DAGs and their tasks everything that comes from one config file."""

from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Any

from airflow.dag_processing.bundles.base import get_bundle_storage_root_path
from airflow.sdk import Asset

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.loading import find_config, load_config
from nightfuse.project import Project
from nightfuse_airflow.compat import CronTriggerTimetable

RETRY_DEFAULTS = {"retries": 2, "retry_delay": timedelta(minutes=1)}
"""How often a task is retried, unless the user's `default_args` say otherwise."""

REQUIRED_TASK_ARGUMENTS = {"do_xcom_push": True}
"""These overrule the user's `default_args`, because the tasks find their run through the first task's output."""


class Table:
    """One config file, as the process that is parsing a DAG file finds it.

    A worker parses the DAG file again before each task, so its `Table` has the path of its own copy of the config. In
    a git bundle, that path differs between machines and between commits, and so no task may pass it to another.

    Args:
        config: The config file. The default is the file that `NIGHTFUSE_CONFIG` names, or else `./nightfuse.yaml`.

    Attributes:
        path: The absolute path of the config file.
        config: Its settings.

    Raises:
        NightfuseError: The config is missing or invalid, or its store is inside a DAG bundle.
    """

    def __init__(self, config: str | PathLike[str] | None) -> None:
        self.path = find_config(config)
        self.config = load_config(self.path)
        self._require_store_outside_bundles()

    def __repr__(self) -> str:
        # Airflow stores this text with the DAG. A path in it would make a new version of the DAG for each folder.
        return f"Table({self.config.prefix})"

    def open_project(self) -> Project:
        """Return the project through which a task does its work."""
        return Project(self.path)

    @property
    def asset(self) -> Asset:
        """The Asset that stands for the table. Consumers schedule their own DAGs on its events."""
        return Asset(f"{self.config.prefix}_fused")

    @property
    def tags(self) -> set[str]:
        """The tags of the table's own DAGs."""
        tags = {"nightfuse", *self.config.airflow.tags}
        if self.config.name:
            tags.add(self.config.name)
        return tags

    @property
    def task_arguments(self) -> dict[str, Any]:
        """The owner, pool and queue that the config's section `airflow` names."""
        return self.config.airflow.model_dump(exclude={"tags"}, exclude_none=True)

    @property
    def schedule(self) -> Any:
        """The nightly DAG's `schedule`, which is None if the DAG runs only when it is triggered."""
        schedule = self.config.schedule
        if schedule.assets:
            # A reference leaves the Asset's definition to its producer. A second definition could conflict with it.
            return [Asset.ref(uri=asset) if "://" in asset else Asset.ref(name=asset) for asset in schedule.assets]
        if schedule.cron:
            # With `run_immediately`, a DAG that is unpaused starts with the latest night that was due.
            return CronTriggerTimetable(schedule.cron, timezone=schedule.timezone, run_immediately=True)
        return None

    def _require_store_outside_bundles(self) -> None:
        store = self.config.store
        bundles = get_bundle_storage_root_path()  # type: ignore[no-untyped-call]
        if "://" not in store and Path(store).resolve().is_relative_to(bundles.resolve()):
            raise NightfuseError(
                f"{self.path}: the store is inside Airflow's copy of the DAG bundle, where it would be lost with the "
                "next commit. Give `store` an absolute path outside the bundle, or an address such as s3://bucket/store."
            )
