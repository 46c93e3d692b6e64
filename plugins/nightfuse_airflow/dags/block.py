"""Takes documents out of every night and keeps them out, as for a takedown request, or brings them back.

Trigger this DAG with the documents' ids. It updates the table of rankings and its copies in sinks such as PostgreSQL,
and then tells the consumers with the same Airflow Asset event that the nightly DAG sends. To see what is blocked, run
`nightfuse block --list`.

The actions `erase` and `erase queries` also remove the texts from the store, and log a receipt. Airflow keeps what you
enter in the run's conf, so give a query by its id, or delete the run afterwards.

Read the task's log even if it succeeds, because it warns of an id that matched no hit and may be mistyped.

If the task fails, a night or a sink may still hold a blocked document, and the log says which. Fix the cause, and clear
the task. It is safe to run again, and completes whatever was left undone.
"""

from typing import Any

from airflow.sdk import DAG, Param

from nightfuse_airflow import tasks
from nightfuse_airflow.table import Table


def build_block_dag(table: Table, **dag_arguments: Any) -> DAG:
    """Build a table's block DAG. The module's docstring is what Airflow shows as the DAG's documentation."""
    with DAG(f"{table.config.prefix}_block", params=_build_form(), doc_md=__doc__, **dag_arguments) as dag:
        tasks.block.override(outlets=[table.asset])(table)
    return dag


def _build_form() -> dict[str, Param]:
    return {
        "doc_ids": Param(
            type="array", items={"type": "string"}, title="Documents", description="Enter one document id on each line."
        ),
        "prefix": Param(
            False,
            type="boolean",
            title="As prefixes",
            description="Switch this on to treat each line as a prefix, which covers every id that starts with it.",
        ),
        "reason": Param(
            None,
            type=["null", "string"],
            title="Reason",
            description="Say why you block the documents, for example with a ticket number. It is kept with the block.",
        ),
        "action": Param(
            "block",
            enum=["block", "unblock", "erase", "erase queries"],
            title="Action",
            description="Choose block to take the documents out. To bring them back, choose unblock and enter them "
            "as they were blocked. Choose erase to also remove their texts from the store for good, or erase queries "
            "to do that for query ids or questions.",
        ),
        "yes": Param(
            False,
            type="boolean",
            title="Really erase",
            description="An erasure cannot be undone. Unless this is on, the task only logs what it would remove, and "
            "then fails.",
        ),
    }
