"""
Takes documents out of every night and keeps them out, or brings them back. It then tells the consumers, by the same
Airflow Asset event that the nightly DAG sends. `nightfuse block --list` shows what is blocked.
"""

from airflow.sdk import DAG, Param

from nightfuse_airflow import tasks
from nightfuse_airflow.installer import config_of
from nightfuse_airflow.triggering import asset_of, dag_arguments

CONFIG, config = config_of(__file__)

with DAG(
    f"{config.prefix}_block",
    params={
        "doc_ids": Param(type="array", items={"type": "string"}, title="Documents", description="One id a line."),
        "prefix": Param(False, type="boolean", title="As prefixes", description="All ids that start so."),
        "reason": Param(None, type=["null", "string"], title="Reason"),
        "action": Param("block", enum=["block", "unblock"], title="Action"),
    },
    is_paused_upon_creation=False,
    doc_md=__doc__,
    **dag_arguments(config),
):
    tasks.block.override(outlets=[asset_of(config)])(CONFIG)
