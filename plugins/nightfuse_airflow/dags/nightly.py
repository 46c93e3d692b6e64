"""Fuses the models' dumps (their files of hits) for one night, checks the result, and publishes it in one commit.

If a task fails, readers keep the last good release. Find the task below, and read its log for the details.

- **`resolve_night`**: The run could not start. Fix the form's values, the config or the store, and trigger a new run.
- **`ingest_*`**, or **`compact`** with a file in its error: A required dump is missing or invalid. Run
  `nightfuse check --night YYYY-MM-DD` to see why, have the dump fixed, and clear the task.
- **`compact`**, **`fuse`** or **`rerank`**: Spark or the reranker failed on every retry. Fix the cause, and clear the
  task.
- **`audit`**: The release failed a check, so it is held. Open the link "Report" in the task's Details. If a dump is
  wrong, have it fixed and clear the task. If the release is right, trigger a new run with "Skip the audit" switched on.
- **`publish`**: A dump may have changed after it was read. Wait for its producer to finish, and clear the task.
- **`sync`**: The night is published, but a sink such as PostgreSQL does not have it. Bring the sink back, and clear
  the task.

A skipped task had nothing to do. A run keeps the settings that it started with, so after you change the config, trigger
a new run instead of clearing a task.

To try settings without publishing, trigger this table's Airflow DAG whose name ends in `_preview`. To run a range of
nights, trigger the one that ends in `_backfill`, and to undo a night, the one that ends in `_rollback`.
"""

from typing import Any

from airflow.sdk import DAG

from nightfuse_airflow import table_directory
from nightfuse_airflow.run_request import RequestSource
from nightfuse_airflow.stages import add_night_tasks
from nightfuse_airflow.table import Table
from nightfuse_airflow.trigger_form import build_form


def build_nightly_dag(table: Table, **dag_arguments: Any) -> DAG:
    """Build a table's nightly DAG. The module's docstring is what Airflow shows as the DAG's documentation."""
    defaults = {"schedule": table.schedule, "catchup": False, "max_active_runs": 4, "doc_md": __doc__}
    with DAG(f"{table.config.prefix}_nightly", params=build_form(table.config), **defaults | dag_arguments) as dag:
        add_night_tasks(table, RequestSource())
    table_directory.register(dag, table.config)
    return dag
