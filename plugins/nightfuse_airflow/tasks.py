"""The tasks of nightfuse's DAGs that are plain functions. The others are classes in `operators`.

Every task takes `table`, which stands for the config file, and calls `Project` or `NightRun`. In the nightly DAG,
`resolve_night` begins a run and returns the location of its record in the store. The later tasks receive that as
`run_location`. It is all that passes between them, because each stage leaves its results in the store.
"""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from airflow.sdk import get_current_context, task

from nightfuse.errors import IncompleteError, NightfuseError
from nightfuse_airflow.outcomes import (
    is_last_try,
    no_retry_on_bad_input,
    resume_run,
    set_asset_event,
    skip_task,
    skip_task_if,
)
from nightfuse_airflow.run_request import RequestSource
from nightfuse_airflow.spark_connection import resolve_spark_settings
from nightfuse_airflow.table import Table

if TYPE_CHECKING:
    from nightfuse import Project
    from nightfuse.results import BlockResult, ErasureReceipt

log = logging.getLogger("nightfuse.airflow")

_BLOCK_FORM_FIELDS = {"doc_ids", "prefix", "reason", "action", "yes"}


@task
@no_retry_on_bad_input()
def resolve_night(table: Table, source: RequestSource, night: Any = None) -> str:
    """Begin a run: choose its night, and freeze the config's settings together with the trigger form's.

    Args:
        table: The table to publish.
        source: Where in the DAG run the night and the options are.
        night: The night that the DAG's author has chosen, if any.

    Returns:
        The run's location.
    """
    project = table.open_project()
    context = get_current_context()
    dag_run = context["dag_run"]
    options = source.read_options(project.config, context, night)
    scheduled_for = dag_run.logical_date or dag_run.run_after  # A triggered run may have no logical date.
    return project.start_run(options, scheduled_for=scheduled_for, may_wait=dag_run.run_type != "backfill").location


@task
@no_retry_on_bad_input()
def ingest(table: Table, run_location: Any, model: str) -> None:
    """List one model's dump (its files of hits for the night), and check a sample of it."""
    resume_run(table, run_location).ingest([model])


@task
@no_retry_on_bad_input()
def size(table: Table, run_location: Any) -> None:
    """Choose the number of buckets (groups of queries) and the memory, from the dumps' size and the resources."""
    run = resume_run(table, run_location)
    run.size(resolve_spark_settings(run))


@task
@no_retry_on_bad_input()
def sync(table: Table, run_location: Any) -> None:
    """Load the live release into the sinks, such as PostgreSQL. If that fails, the task `report` sends the alert."""
    if resume_run(table, run_location).record.dry_run:
        skip_task("A dry run changes no sink.")
    table.open_project().sync(alert=False)


@task
@no_retry_on_bad_input()
def report(table: Table, run_location: Any) -> None:
    """Write the release's report, send any alert, and mark the run as ended.

    This task sends the alert and ends the run because its trigger rule is `all_done`, so it also runs after a failure.
    """
    run = resume_run(table, run_location)
    try:
        skip_task_if(run.report())
    finally:
        run.finish()


@task
@no_retry_on_bad_input()
def vacuum(table: Table, run_location: Any) -> None:
    """Delete expired files from the store."""
    resume_run(table, run_location).vacuum()


@task(multiple_outputs=True)
@no_retry_on_bad_input()
def result(table: Table, run_location: Any) -> dict[str, Any]:
    """Tell the tasks after a `NightfuseTaskGroup` which release the night has now. They are skipped if it has none."""
    run = resume_run(table, run_location)
    if run.record.dry_run:
        skip_task("A dry run publishes nothing.")
    change = table.open_project().describe_change(run.night, "publish")
    if change["release_id"] is None:
        skip_task(f"The night {run.night} was withdrawn, and is not published again unless you ask for it.")
    return change


# If the commit had already succeeded, a retry would roll back a second release.
@task(retries=0)
@no_retry_on_bad_input()
def rollback(table: Table) -> None:
    """Roll back, withdraw or only announce the night in the rollback DAG's form, and tell the consumers."""
    project = table.open_project()
    context = get_current_context()
    night = context["params"]["night"]
    action = context["params"]["action"]
    if action != "announce":
        if context["ti"].try_number > 1:
            raise NightfuseError(
                "This task has run before, and running it again could undo one more release. If you want that, "
                "trigger a new run."
            )
        # The sinks are left to `sync_after_rollback`, which can safely be retried.
        project.rollback(night, withdraw=action == "withdraw", sync=False)
    set_asset_event(context, project.describe_change(night, action))


@task(task_id="sync")
@no_retry_on_bad_input()
def sync_after_rollback(table: Table) -> None:
    """Load the live release into the sinks. The rollback DAG has no `report`, so this task sends its own alert."""
    table.open_project().sync(alert=is_last_try(get_current_context()))


@task
@no_retry_on_bad_input()
def block(table: Table) -> None:
    """Block, unblock or erase what the block DAG's form names, update the sinks, and tell the consumers."""
    project = table.open_project()
    context = get_current_context()
    params = context["params"]
    # Airflow accepts any key, so with a misspelt `action` the task would block what it was meant to unblock.
    unknown_keys = params.keys() - _BLOCK_FORM_FIELDS
    if unknown_keys:
        raise NightfuseError(
            f"The run's conf has the unknown key {min(unknown_keys)!r}, so nothing was changed. "
            f"Use only these keys: {', '.join(sorted(_BLOCK_FORM_FIELDS))}."
        )

    doc_ids = [doc_id for doc_id in params["doc_ids"] if doc_id.strip()]  # The form may have blank lines.
    alert = is_last_try(context)
    if params["action"].startswith("erase"):
        _erase(project, doc_ids, params, alert)
        set_asset_event(context, project.describe_change(None, "erase"))
        return
    try:
        if params["action"] == "block":
            result = project.block(doc_ids, prefix=params["prefix"], reason=params["reason"], alert=alert)
        else:
            result = project.unblock(doc_ids, prefix=params["prefix"], alert=alert)
    except IncompleteError as error:
        _log_warnings(error.result)
        raise
    _log_warnings(result)
    log.info("The number of nights that were rewritten is %s.", len(result.nights))
    # A block can change many nights, but the event describes only the live one.
    set_asset_event(context, project.describe_change(None, params["action"]))


def _erase(project: Project, ids: list[str], params: Mapping[str, Any], alert: bool) -> None:
    is_query = params["action"] == "erase queries"
    try:
        receipt = project.erase(
            ids, yes=params["yes"], query=is_query, prefix=params["prefix"], reason=params["reason"], alert=alert
        )
    except IncompleteError as error:
        _log_receipt(error.result)
        raise
    _log_receipt(receipt)
    if params["yes"] and not receipt.found:
        raise NightfuseError("Nothing was erased, because the store holds no such text. Check the spelling.")
    if not receipt.erased:  # A green run would be taken for proof of the erasure.
        raise NightfuseError("Nothing was erased. To erase what the receipt lists, switch on Really erase (`yes`).")


def _log_receipt(receipt: ErasureReceipt) -> None:
    # Airflow keeps the log, and a preview lists the questions.
    without_questions = asdict(replace(receipt, queries=[]))
    log.info("The receipt: %s", json.dumps(without_questions, default=str, indent=1))
    _log_warnings(receipt)


def _log_warnings(result: BlockResult | ErasureReceipt) -> None:
    for warning in result.warnings:
        log.warning("%s", warning)
