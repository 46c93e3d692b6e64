"""nightfuse for the authors of Airflow DAGs, who use `create_dags` or `NightfuseTaskGroup`.

Each config defines one table, a Delta table of fused rankings. The modules here only connect tasks. Each task in turn
calls `nightfuse.Project` or `nightfuse.night_run.NightRun`, which do the work.

| Module | Holds |
|---|---|
| `dags`, `task_group` | A table's own DAGs, and the task group for a user's DAG |
| `stages` | The order of a night's tasks, which those two share |
| `table`, `trigger_form` | What the tasks take from a table's config, and the form that starts a run |
| `tasks`, `operators` | The tasks. Those that need more than a plain function are operators. |
| `backfill_tasks`, `backfill_guard` | The backfill DAG's tasks, and the check on Airflow's own backfill form |
| `run_request`, `asset_events` | How a DAG run chooses its night and options |
| `outcomes` | How a task reports a skip, a failure or a change to the table |
| `stage_runner`, `spark_submit`, `spark_connection` | How a stage reaches Spark, and which master it uses |
| `provider`, `plugin` | How Airflow finds this package |
| `compat` | The imports that differ between versions of Airflow |
| `web`, `table_directory`, `links` | The pages in Airflow's UI, the tables that they show, and their addresses |
| `installer`, `local` | The code behind `nightfuse airflow install`, `nightfuse airflow up` and `nightfuse demo` |
| `airflow_command` | How `local` starts Airflow's own commands |

Airflow parses DAG files again and again. A module that they import must therefore not load Arrow, Delta Lake, PySpark
or the Spark provider at its top, which is why some imports are inside functions.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nightfuse_airflow.dags import create_dags
    from nightfuse_airflow.task_group import NightfuseTaskGroup

__all__ = ["NightfuseTaskGroup", "create_dags"]

_MODULE_BY_NAME = {"NightfuseTaskGroup": "nightfuse_airflow.task_group", "create_dags": "nightfuse_airflow.dags"}


def __getattr__(name: str) -> object:
    """Import a public name when it is first used, so that `installer` and `local` do not import Airflow."""
    if name in _MODULE_BY_NAME:
        return getattr(import_module(_MODULE_BY_NAME[name]), name)
    raise AttributeError(f"module 'nightfuse_airflow' has no attribute {name!r}")
