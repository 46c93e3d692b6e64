"""Takes documents out of every night and keeps them out, as for a takedown request, or brings them back.

Trigger this DAG with the documents' ids. It updates the table of rankings and its copies in sinks such as PostgreSQL,
and then tells the consumers with the same Airflow Asset event that the nightly DAG sends. To see what is blocked, run
`nightfuse block --list`.

Read the task's log even if it succeeds, because it warns of an id that matched no hit and may be mistyped.

If the task fails, a night or a sink may still hold a blocked document, and the log says which. Fix the cause, and clear
the task. It is safe to run again, and completes whatever was left undone.
"""

from airflow.sdk import DAG, Param

from nightfuse_airflow import tasks
from nightfuse_airflow.dag_settings import build_dag_arguments, build_table_asset
from nightfuse_airflow.installer import load_dag_config

config_path, config = load_dag_config(__file__)

with DAG(
    f"{config.prefix}_block",
    params={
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
            enum=["block", "unblock"],
            title="Action",
            description="Choose block to take the documents out. To bring them back, choose unblock and enter them "
            "as they were blocked.",
        ),
    },
    is_paused_upon_creation=False,
    doc_md=__doc__,
    **build_dag_arguments(config),
):
    tasks.block.override(outlets=[build_table_asset(config)])(config_path)
