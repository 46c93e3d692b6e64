"""
Undoes a night and tells the consumers, by the same Airflow Asset event that the nightly DAG sends.

| Action | Effect |
|---|---|
| `rollback` | Restores the night's previous release, or withdraws the night if it has none. |
| `withdraw` | Takes the night out of the table. |
| `announce` | Changes nothing. Use it after `nightfuse rollback` or `nightfuse run`, which send no event. |
"""

from airflow.sdk import DAG, Param

from nightfuse_airflow import tasks
from nightfuse_airflow.installer import config_of
from nightfuse_airflow.triggering import asset_of, dag_arguments

CONFIG, config = config_of(__file__)

with DAG(
    f"{config.prefix}_rollback",
    params={
        "night": Param(type="string", format="date", title="Night"),
        "action": Param("rollback", enum=["rollback", "withdraw", "announce"], title="Action"),
    },
    is_paused_upon_creation=False,
    doc_md=__doc__,
    **dag_arguments(config),
):
    rollback = tasks.rollback.override(outlets=[asset_of(config)])(CONFIG)
    if config.sinks.configured:
        rollback >> tasks.sync(None, CONFIG)
