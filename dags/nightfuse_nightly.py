"""
Fuses each model's nightly dump and publishes the night in one commit. If a task fails, readers keep the last good
release.

| Failed task | Cause | What to do |
|---|---|---|
| `ingest_*`, `compact` | A required dump is missing or bad. | `nightfuse check --night N`, mend, clear the task. |
| `audit` | The release looks wrong and is held. | Mend the dump and clear the task, or trigger with *Skip the audit*. |
| `compact`, `fuse`, `rerank` | The engine or an endpoint failed on every retry. | Read the log, then clear the task. |
| `sync` | The night is published, but a sink lacks it. | Bring the sink back, then clear the task. |

To try settings without publishing, trigger this table's Airflow DAG `*_preview`. To undo a night, `*_rollback`.
"""

from functools import partial
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, chain

from nightfuse_airflow import tasks
from nightfuse_airflow.failures import note_failure
from nightfuse_airflow.installer import config_of
from nightfuse_airflow.operators import DumpSensor, EngineStage
from nightfuse_airflow.triggering import asset_of, dag_arguments, form, timetable

CONFIG, config = config_of(__file__)


def fuse_and_audit(is_preview: bool) -> tuple[Any, tasks.Audit, Any]:
    run = tasks.resolve_night(CONFIG, is_preview)
    size = tasks.size(run, CONFIG)
    for model in config.models:
        wait = DumpSensor(task_id=f"wait_{model}", run=run, model=model)
        wait >> tasks.ingest.override(task_id=f"ingest_{model}")(run, model) >> size
    # A task with nothing to do is skipped, so those that must go on after one have the rule `none_failed`.
    compact = EngineStage(task_id="compact", run=run, spark=config.spark)
    fuse = EngineStage(task_id="fuse", run=run, spark=config.spark, trigger_rule="none_failed")
    rerank = [EngineStage(task_id="rerank", run=run, spark=config.spark)] if config.rerank else []
    audit = tasks.Audit(task_id="audit", run=run, spark=config.spark)
    chain(size, compact, fuse, *rerank, audit)
    return run, audit, tasks.report.override(trigger_rule="all_done")(run, CONFIG)  # a held release gets one too


with DAG(
    f"{config.prefix}_nightly",
    schedule=timetable(config.schedule),
    params=form(config),
    catchup=False,
    max_active_runs=4,
    doc_md=__doc__,
    **dag_arguments(config, on_failure_callback=partial(note_failure, CONFIG)),
):
    run, audit, report = fuse_and_audit(is_preview=False)
    publish = tasks.Publish(task_id="publish", run=run, spark=config.spark, outlets=[asset_of(config)])
    vacuum = tasks.vacuum.override(trigger_rule="none_failed")(run)
    sync = [tasks.sync.override(trigger_rule="none_failed")(run, CONFIG)] if config.sinks.configured else []
    chain(audit, publish, *sync, report, vacuum)
    [publish, *sync] >> vacuum  # so that a failure before the report still fails the run

with DAG(
    f"{config.prefix}_preview",
    params=form(config),
    max_active_runs=1,
    is_paused_upon_creation=False,
    doc_md="Fuses and audits a night, and publishes nothing. The result is behind the Report link of `audit`.",
    **dag_arguments(config),
):
    _, audit, report = fuse_and_audit(is_preview=True)
    audit >> report
    [audit, report] >> EmptyOperator(task_id="end", trigger_rule="none_failed")  # a held release fails the run
