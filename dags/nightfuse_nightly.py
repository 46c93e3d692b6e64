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

To try settings without publishing, trigger this table's Airflow DAG whose name ends in `_preview`. To undo a night,
trigger the one that ends in `_rollback`.
"""

from functools import partial
from typing import Any

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, chain

from nightfuse_airflow import tasks
from nightfuse_airflow.dag_settings import build_dag_arguments, build_table_asset, build_timetable
from nightfuse_airflow.installer import load_dag_config
from nightfuse_airflow.operators import AuditOperator, DumpSensor, EngineStageOperator, PublishOperator
from nightfuse_airflow.outcomes import record_task_failure
from nightfuse_airflow.trigger_form import build_form, build_preview_form

PREVIEW_DOC = """\
Fuses and audits a night with the settings in the form, and publishes nothing.

To see the result, open the link "Report" in the Details of the task `audit`. If that task has failed because the
release is held, the nightly DAG would not publish these settings either. This DAG sends no alerts.

If the settings give the release that is already published, nothing is fused. The log of `audit` says so, and its link
leads to the published release's report.
"""

config_path, config = load_dag_config(__file__)


def build_operator_arguments(run_location: Any) -> dict[str, Any]:
    """Return the arguments that are common to the operators that may start Spark."""
    return {"config_path": config_path, "run_location": run_location, "timeout_minutes": config.spark.timeout_minutes}


def add_tasks_up_to_audit(run_location: Any) -> AuditOperator:
    """Add the tasks that read, fuse and audit a night to the current DAG.

    Args:
        run_location: The output of the task `resolve_night`, by which the other tasks find the run in the store.

    Returns:
        The last of the tasks, `audit`.
    """
    size = tasks.size(config_path, run_location)
    for model in config.models:
        wait = DumpSensor(task_id=f"wait_{model}", config_path=config_path, run_location=run_location, model=model)
        ingest = tasks.ingest.override(task_id=f"ingest_{model}")(config_path, run_location, model)
        wait >> ingest >> size

    # A task that has nothing to do is skipped. The rule `none_failed` lets the next task run in spite of that.
    arguments = build_operator_arguments(run_location)
    engine_stages = [
        EngineStageOperator(task_id="compact", **arguments),
        EngineStageOperator(task_id="fuse", trigger_rule="none_failed", **arguments),
    ]
    if config.rerank:
        engine_stages.append(EngineStageOperator(task_id="rerank", **arguments))
    audit = AuditOperator(task_id="audit", trigger_rule="none_failed", **arguments)
    chain(size, *engine_stages, audit)
    return audit


with DAG(
    f"{config.prefix}_nightly",
    schedule=build_timetable(config.schedule),
    params=build_form(config),
    catchup=False,
    max_active_runs=4,
    doc_md=__doc__,
    **build_dag_arguments(config, on_failure_callback=partial(record_task_failure, config_path)),
) as nightly_dag:
    run_location = tasks.resolve_night(config_path, is_preview=False)
    audit = add_tasks_up_to_audit(run_location)
    publish = PublishOperator(
        task_id="publish",
        trigger_rule="none_failed",
        outlets=[build_table_asset(config)],
        **build_operator_arguments(run_location),
    )
    publishing: list[Any] = [publish]
    if config.sinks.configured:
        publishing.append(tasks.sync.override(trigger_rule="none_failed")(config_path, run_location))
    # `report` also runs after a failure, because it sends the alert and because a held release needs a report too.
    report = tasks.report.override(trigger_rule="all_done")(config_path, run_location)
    vacuum = tasks.vacuum.override(trigger_rule="none_failed")(config_path, run_location)
    chain(audit, *publishing, report, vacuum)
    # Airflow takes a run's state from its last task. Without these edges, a successful `report` would hide a failure.
    publishing >> vacuum
    # One failed `ingest` fails all later tasks at once. `report` has to wait for the others, to name every bad dump.
    for model in config.models:
        nightly_dag.get_task(f"ingest_{model}") >> report

with DAG(
    f"{config.prefix}_preview",
    params=build_preview_form(config),
    max_active_runs=1,
    is_paused_upon_creation=False,
    doc_md=PREVIEW_DOC,
    **build_dag_arguments(config),
):
    run_location = tasks.resolve_night(config_path, is_preview=True)
    audit = add_tasks_up_to_audit(run_location)
    report = tasks.report.override(trigger_rule="all_done")(config_path, run_location)
    audit >> report
    # This last task makes the run fail if the release is held, even though `report` succeeds.
    [audit, report] >> EmptyOperator(task_id="end", trigger_rule="none_failed")
