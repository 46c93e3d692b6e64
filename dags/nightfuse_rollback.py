"""
Undoes a night and tells the consumers, by the same Airflow Asset event that the nightly DAG sends.

| Action | Effect |
|---|---|
| `rollback` | Restores the night's previous release, or withdraws the night if it has none. |
| `withdraw` | Takes the night out of the table. |
| `announce` | Changes nothing. Use it after `nightfuse rollback` or `nightfuse run`, which send no event. |
"""

from airflow.sdk import DAG, Param

from nightfuse.config.loading import find, load
from nightfuse_airflow import tasks
from nightfuse_airflow.installer import config_of

CONFIG = str(find(config_of(__file__)))

with DAG(
    "nightfuse_rollback",
    params={
        "night": Param(type="string", format="date", title="Night"),
        "action": Param("rollback", enum=["rollback", "withdraw", "announce"], title="Action"),
    },
    default_args={"retries": 2},
    is_paused_upon_creation=False,
    doc_md=__doc__,
    tags={"nightfuse"},
):
    rollback = tasks.rollback(CONFIG)
    if load(CONFIG).sinks.configured:
        rollback >> tasks.sync(None, CONFIG)
