"""`create_dags`, which creates all of a table's DAGs. Each module of this package builds one of them."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from airflow.sdk import DAG

from nightfuse.errors import NightfuseError
from nightfuse_airflow.dags.backfill import build_backfill_dag
from nightfuse_airflow.dags.block import build_block_dag
from nightfuse_airflow.dags.nightly import build_nightly_dag
from nightfuse_airflow.dags.preview import build_preview_dag
from nightfuse_airflow.dags.rollback import build_rollback_dag
from nightfuse_airflow.table import REQUIRED_TASK_ARGUMENTS, RETRY_DEFAULTS, Table

# People start the other DAGs by hand, so these arguments would do harm there. A schedule would repeat a rollback.
_NIGHTLY_ONLY_ARGUMENTS = {
    "schedule",
    "start_date",
    "end_date",
    "catchup",
    "max_active_runs",
    "max_consecutive_failed_dag_runs",
    "dagrun_timeout",
    "deadline",
    "is_paused_upon_creation",
    "dag_display_name",
    "description",
    "doc_md",
}
# With one of these in `default_args`, a takedown would be skipped for its date or wait for an earlier run.
_NIGHTLY_ONLY_TASK_ARGUMENTS = {"start_date", "end_date", "depends_on_past", "wait_for_downstream"}


def create_dags(
    config: str | PathLike[str] | None = None,
    *,
    default_args: Mapping[str, Any] | None = None,
    tags: Iterable[str] = (),
    **dag_arguments: Any,
) -> dict[str, DAG]:
    """Create a table's DAGs. Call this at the top level of a DAG file, where Airflow finds them by itself.

    Args:
        config: The config file. The default is the file that `NIGHTFUSE_CONFIG` names, or else `./nightfuse.yaml`.
        default_args: Arguments for every task, such as `retries` or `on_failure_callback`.
        tags: Tags to add to the DAGs.
        **dag_arguments: Further arguments of Airflow's `DAG`. Those that describe a DAG or say when it runs, such as
            `schedule`, apply only to the nightly DAG. The others, such as callbacks, apply to all DAGs. An argument
            takes precedence over the config.

    Returns:
        The DAGs by their kind: `nightly`, `preview`, `backfill`, `rollback` and `block`.

    Raises:
        NightfuseError: The config is missing or invalid, or `dag_id` or `params` was given.
    """
    if dag_arguments.keys() & {"dag_id", "params"}:
        raise NightfuseError(
            "`create_dags` takes neither `dag_id` nor `params`. The DAGs are named after the config's `name`. For a "
            "DAG with your own id and params, use `NightfuseTaskGroup`."
        )
    table = Table(config)
    task_arguments = {**RETRY_DEFAULTS, **table.task_arguments, **(default_args or {}), **REQUIRED_TASK_ARGUMENTS}
    if isinstance(tags, str):
        tags = [tags]
    nightly_arguments = {**dag_arguments, "default_args": task_arguments, "tags": {*table.tags, *tags}}
    manual_arguments = _without(nightly_arguments, _NIGHTLY_ONLY_ARGUMENTS) | {
        "default_args": _without(task_arguments, _NIGHTLY_ONLY_TASK_ARGUMENTS),
        "is_paused_upon_creation": False,
    }
    return {
        "nightly": build_nightly_dag(table, **nightly_arguments),
        "preview": build_preview_dag(table, **manual_arguments),
        "backfill": build_backfill_dag(table, **manual_arguments),
        "rollback": build_rollback_dag(table, **manual_arguments),
        "block": build_block_dag(table, **manual_arguments),
    }


def _without(arguments: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in names}
