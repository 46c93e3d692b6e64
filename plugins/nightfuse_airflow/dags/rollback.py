"""Undoes a published night, and tells the consumers with the same Airflow Asset event that the nightly DAG sends.

Trigger this DAG with the night and one of these actions:

- **`rollback`** restores the night's previous release, or withdraws the night if it has none. Each run goes back one
  more release.
- **`withdraw`** takes the night out of the table, even if it has a previous release.
- **`announce`** changes nothing, and only sends the event. Use it after `nightfuse rollback` or `nightfuse run`,
  because the command line sends no events.

If a task fails:

- **`rollback`**: Do not clear this task, because it refuses to undo a release twice. Read its log, and run
  `nightfuse releases` to see whether the night was rolled back. If it was, trigger a new run with `announce`. If it was
  not, fix the cause and trigger the same action again.
- **`sync`**: The table is rolled back, but a sink such as PostgreSQL is not. Bring the sink back, and clear the task.
"""

from typing import Any

from airflow.sdk import DAG, Param

from nightfuse_airflow import tasks
from nightfuse_airflow.table import Table


def build_rollback_dag(table: Table, **dag_arguments: Any) -> DAG:
    """Build a table's rollback DAG. The module's docstring is what Airflow shows as the DAG's documentation."""
    with DAG(f"{table.config.prefix}_rollback", params=_build_form(), doc_md=__doc__, **dag_arguments) as dag:
        rollback = tasks.rollback.override(outlets=[table.asset])(table)
        if table.config.sinks.configured:
            rollback >> tasks.sync_after_rollback(table)
    return dag


def _build_form() -> dict[str, Param]:
    return {
        "night": Param(
            type="string", format="date", title="Night", description="Choose the night to undo or announce."
        ),
        "action": Param(
            "rollback",
            enum=["rollback", "withdraw", "announce"],
            title="Action",
            description="Choose rollback to restore the night's previous release, withdraw to take the night out of "
            "the table, or announce to tell the consumers of a change that was made on the command line.",
        ),
    }
