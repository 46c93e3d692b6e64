"""Connects the tasks that take one night through its stages.

The nightly DAG, the preview DAG and `NightfuseTaskGroup` all get their tasks from here. Each function adds them to the
DAG or task group whose `with` block is open.
"""

from functools import partial
from typing import Any, NamedTuple

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import chain

from nightfuse_airflow import tasks
from nightfuse_airflow.operators import AuditOperator, DumpSensor, EngineStageOperator, PublishOperator
from nightfuse_airflow.outcomes import mark_announced, record_task_failure
from nightfuse_airflow.run_request import RequestSource
from nightfuse_airflow.table import Table

# A task that has nothing to do is skipped. This rule lets the next task run in spite of that.
_EVEN_AFTER_A_SKIP = "none_failed"


class NightTasks(NamedTuple):
    """The two ends of a night's tasks.

    Attributes:
        run_location: The output of the first task, `resolve_night`. The other tasks find the run in the store by it.
        last: The last task, which fails if the night is not published.
    """

    run_location: Any
    last: Any


def add_night_tasks(table: Table, source: RequestSource, night: Any = None) -> NightTasks:
    """Add the tasks that fuse, audit and publish a night.

    Args:
        table: The table to publish.
        source: Where in the DAG run the night and the options are.
        night: The night that the DAG's author has chosen, as a template or another task's output.

    Returns:
        The first and the last of the tasks.
    """
    run_location: Any = tasks.resolve_night(table, source, night=night)
    ingests, audit = _add_tasks_up_to_audit(table, run_location)
    publish = PublishOperator(
        task_id="publish",
        table=table,
        run_location=run_location,
        outlets=[table.asset],
        trigger_rule=_EVEN_AFTER_A_SKIP,
    )
    publishing: list[Any] = [publish]
    if table.config.sinks.configured:
        publishing.append(tasks.sync.override(trigger_rule=_EVEN_AFTER_A_SKIP)(table, run_location))
    # `report` also runs after a failure, because it sends the alert and because a held release needs a report too.
    report = tasks.report.override(trigger_rule="all_done")(table, run_location)
    vacuum = tasks.vacuum.override(trigger_rule=_EVEN_AFTER_A_SKIP)(table, run_location)
    chain(audit, *publishing, report, vacuum)
    # Airflow takes a run's state from its last task. Without these edges, a successful `report` would hide a failure.
    publishing >> vacuum
    # One failed `ingest` fails all later tasks at once. `report` has to wait for the others, to name every bad dump.
    ingests >> report

    # Passed as arguments, our callbacks would replace those in the user's `default_args`, so they are appended.
    first = run_location.operator
    publish.on_success_callback = [*publish.on_success_callback, partial(mark_announced, table, first.task_id)]
    record_failure = partial(record_task_failure, table, source, first.task_id)
    for task in first.task_group:
        task.on_failure_callback = [*task.on_failure_callback, record_failure]
    return NightTasks(run_location, vacuum)


def add_preview_tasks(table: Table, source: RequestSource) -> None:
    """Add the tasks that fuse and audit a night, and report on it without publishing it."""
    run_location = tasks.resolve_night(table, source)
    _, audit = _add_tasks_up_to_audit(table, run_location)
    report = tasks.report.override(trigger_rule="all_done")(table, run_location)
    audit >> report
    # This last task makes the run fail if the release is held, even though `report` succeeds.
    [audit, report] >> EmptyOperator(task_id="end", trigger_rule=_EVEN_AFTER_A_SKIP)


def _add_tasks_up_to_audit(table: Table, run_location: Any) -> tuple[list[Any], AuditOperator]:
    """Add the tasks that read, fuse and audit a night, and return the `ingest` tasks and the task `audit`."""
    # Each task names its trigger rule, because another rule in the user's `default_args` would mix up the order.
    run = {"table": table, "run_location": run_location}
    ingests = []
    for model in table.config.models:
        wait = DumpSensor(task_id=f"wait_{model}", model=model, trigger_rule="all_success", **run)
        ingest = tasks.ingest.override(task_id=f"ingest_{model}", trigger_rule="all_success")(model=model, **run)
        wait >> ingest
        ingests.append(ingest)

    size = tasks.size.override(trigger_rule="all_success")(**run)
    engine_stages = [
        EngineStageOperator(stage="compact", trigger_rule="all_success", **run),
        EngineStageOperator(stage="fuse", trigger_rule=_EVEN_AFTER_A_SKIP, **run),
    ]
    if table.config.rerank:
        engine_stages.append(EngineStageOperator(stage="rerank", trigger_rule="all_success", **run))
    audit = AuditOperator(task_id="audit", trigger_rule=_EVEN_AFTER_A_SKIP, **run)
    chain(ingests, size, *engine_stages, audit)
    return ingests, audit
