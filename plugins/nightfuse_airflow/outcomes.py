"""How a task reports its outcome: as a skip, as a failure with or without retries, or as an event for consumers.

The modules `tasks` and `operators` use these helpers. Consumers are the user's DAGs that are scheduled on the Airflow
Asset of the table of rankings.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import Context

from nightfuse.errors import NightfuseError, TransientError
from nightfuse_airflow.compat import AirflowFailException, AirflowSkipException
from nightfuse_airflow.trigger_form import PREVIEW_REPUBLISH_TITLE, format_remedy

if TYPE_CHECKING:
    from nightfuse.night_run import NightRun
    from nightfuse.results import Skip
    from nightfuse_airflow.run_request import RequestSource
    from nightfuse_airflow.table import Table

log = logging.getLogger("nightfuse.airflow")
failure_log = logging.getLogger("nightfuse.failure")


def skip_task(reason: str) -> NoReturn:
    """End the running task as skipped, and write the reason to its log."""
    log.info("%s", reason)
    raise AirflowSkipException(reason)


def resume_run(table: Table, run_location: str | None) -> NightRun:
    """Return the run that the task `resolve_night` began, or skip the running task if that task began none."""
    if run_location is None:
        skip_task("No run was started, because `resolve_night` failed or was skipped.")
    return table.open_project().resume_run(run_location)


def skip_task_if(skip: Skip | None, is_dry_run: bool = False) -> None:
    """End the running task as skipped if its stage had nothing to do.

    Args:
        skip: What a stage of `NightRun` returned, which is None if the stage did its work.
        is_dry_run: Whether the run publishes nothing, which changes the advice in the log.
    """
    if skip is None:
        return
    reason = str(skip)
    if skip.needs_republishing and is_dry_run:
        reason += f' To preview it anyway, trigger the preview with "{PREVIEW_REPUBLISH_TITLE}" switched on.'
    elif skip.needs_republishing:
        reason += ' To publish it anyway, trigger a run with "Republish" switched on.'
    skip_task(reason)


def set_asset_event(context: Context, change: dict[str, Any]) -> None:
    """Fill in the Asset event that Airflow sends to the table's consumers if the task succeeds.

    Args:
        context: The context of a task whose only outlet is the table's Asset.
        change: The result of `Project.describe_change`.
    """
    (asset,) = context["outlets"]
    context["outlet_events"][asset].extra = change


@contextmanager
def no_retry_on_bad_input() -> Iterator[None]:
    """Wrap a task so that it fails without retries on an error that a person has to fix, such as an invalid dump.

    The message of any `NightfuseError` is also logged, with its advice in the words of the trigger form. Errors of
    other libraries pass through, so Airflow retries them.

    Raises:
        TransientError: Another attempt may succeed, so Airflow retries the task.
        AirflowFailException: The task raised any other `NightfuseError`.
    """
    try:
        yield
    except NightfuseError as error:
        message = error.format_message(format_remedy)
        for line in message.splitlines():
            failure_log.error("%s", line)
        # `explain_failure` reads this cause, whose type decides the kind of alert.
        reworded = type(error)(message)
        if isinstance(error, TransientError):
            raise TransientError(message) from reworded
        raise AirflowFailException(message) from reworded


def is_last_try(context: Context) -> bool:
    """Return whether Airflow will not retry the task. An alert waits until then, since a retry may still succeed."""
    task_instance = context["ti"]
    return task_instance.try_number > task_instance.max_tries


def explain_failure(context: Context) -> NightfuseError | str:
    """Return what an alert may say about why a task failed, given the context of its failure callback."""
    cause = getattr(context.get("exception"), "__cause__", None)
    # The text of another library's error could hold a secret, so it stays out of the alert.
    return cause if isinstance(cause, NightfuseError) else f"The task {context['ti'].task_id} failed; see its log."


def mark_announced(table: Table, first_task_id: str, context: Context) -> None:
    """Record that the Asset event was sent, so that a cleared `publish` does not send it again.

    This is a success callback because Airflow sends the event only after `execute` has returned. If a worker dies in
    between, the retry must still send it.

    Args:
        table: The table that was published.
        first_task_id: The id of the task `resolve_night`, which has a prefix in a task group.
        context: The context of the task `publish`.
    """
    resume_run(table, context["ti"].xcom_pull(task_ids=first_task_id)).mark_announced()


def record_task_failure(table: Table, source: RequestSource, first_task_id: str, context: Context) -> None:
    """Record why one of a night's tasks failed. Airflow calls this once the task has no retries left.

    A run sends one alert, however many of its tasks fail. The task `report` normally sends it, so this callback does
    so only if `report` cannot.

    Args:
        table: The table that the task belongs to.
        source: Where in the DAG run the requested night is.
        first_task_id: The id of the task `resolve_night`, which has a prefix in a task group.
        context: The failed task's context.
    """
    from nightfuse.night_run import send_start_failure_alert

    project = table.open_project()
    task_instance = context["ti"]
    failure = explain_failure(context)
    is_last_chance = task_instance.task_id.rpartition(".")[2] in ("report", "vacuum")

    with suppress(NightfuseError, OSError):  # The store itself may be what has failed.
        run_location = task_instance.xcom_pull(task_ids=first_task_id)
        if run_location:
            run = project.resume_run(run_location)
            run.record_failure(failure)
            if is_last_chance:
                run.send_alert()
            return
    # The failure could not be recorded, so the alert is sent without the store, unless `report` is still to come.
    if task_instance.task_id == first_task_id or is_last_chance:
        dag_run = context["dag_run"]
        night = source.find_requested_night(context)
        send_start_failure_alert(project.config, dag_run.logical_date or dag_run.run_after, failure, night)
