"""
Fuses each model's nightly dump and publishes the night in one commit. If a task fails, readers keep the last good
release.

| Failed task | Cause | What to do |
|---|---|---|
| `ingest_*`, `compact` | A required dump is missing or bad. | `nightfuse check --night N`, mend, trigger again. |
| `audit` | The release looks wrong and is held. | Read the log. If it is fine, trigger with *Skip the audit*. |
| `compact`, `fuse`, `rerank` | The engine or an endpoint failed on every retry. | Read the log, then clear the task. |

To undo a published night, trigger the Airflow DAG `nightfuse_rollback`.
"""

from datetime import timedelta

from airflow.sdk import DAG, chain

from nightfuse.config.loading import find, load
from nightfuse_airflow import tasks
from nightfuse_airflow.installer import config_of
from nightfuse_airflow.operators import DumpSensor, EngineStage
from nightfuse_airflow.triggering import form, timetable

CONFIG = str(find(config_of(__file__)))
config = load(CONFIG)

with DAG(
    "nightfuse_nightly",
    schedule=timetable(config.schedule),
    params=form(config),
    catchup=False,
    max_active_runs=4,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    doc_md=__doc__,
    tags={"nightfuse"},
):
    run = tasks.resolve_night(CONFIG)
    size = tasks.size(run, CONFIG)
    for model in config.models:
        wait = DumpSensor(task_id=f"wait_{model}", run=run, model=model)
        wait >> tasks.ingest.override(task_id=f"ingest_{model}")(run, model) >> size
    # A task with nothing to do is skipped, so those that must go on after one have the rule `none_failed`.
    compact = EngineStage(task_id="compact", run=run, spark=config.spark)
    fuse = EngineStage(task_id="fuse", run=run, spark=config.spark, trigger_rule="none_failed")
    rerank = [EngineStage(task_id="rerank", run=run, spark=config.spark)] if config.rerank else []
    audit = tasks.audit.override(trigger_rule="none_failed")(run)
    publish = tasks.Publish(task_id="publish", run=run)
    report = tasks.report.override(trigger_rule="all_done")(run)  # a held release gets one too
    vacuum = tasks.vacuum.override(trigger_rule="none_failed")(run)
    chain(size, compact, fuse, *rerank, audit, publish, report, vacuum)
    publish >> vacuum  # so that a failure before the report still fails the run
