"""The tasks of the backfill DAG, which runs a range of nights with one set of settings.

`plan` begins a run for every night at once. That freezes their settings, so an edit of the config cannot affect the
later nights. The work itself is that of `Project.backfill`, in `nightfuse.internal.operations.runs`.
"""

from __future__ import annotations

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context, get_current_context, task

from nightfuse.errors import NightfuseError, TransientError
from nightfuse_airflow import trigger_form
from nightfuse_airflow.compat import AirflowFailException, AirflowRescheduleException
from nightfuse_airflow.operators import RunOperator
from nightfuse_airflow.outcomes import explain_failure, is_last_try, no_retry_on_bad_input, set_asset_event, skip_task
from nightfuse_airflow.spark_connection import resolve_spark_settings
from nightfuse_airflow.table import Table

if TYPE_CHECKING:
    from nightfuse.night_run import NightRun
    from nightfuse.results import RunResult

log = logging.getLogger("nightfuse.airflow")

NIGHT_TASK_ID = "night"
# By default, Airflow maps a task over at most 1,024 values.
_MAX_NIGHTS = 1000
_RESULT_KEY = "result"
_ENDED_STATES = ["success", "skipped", "failed", "upstream_failed", "removed"]
_WAIT_FOR_TURN = timedelta(seconds=10)


@task(show_return_value_in_logs=False)
@no_retry_on_bad_input()
def plan(table: Table) -> list[dict[str, str]]:
    """Check the form, log what each night needs, and begin each night's run.

    Returns:
        The arguments of a `NightOperator` for each night, oldest first. With "Plan only", the list is empty.
    """
    from nightfuse.internal.operations import runs
    from nightfuse.internal.stages import resolve_night
    from nightfuse.night_run import NightRun

    config = table.open_project().config
    dag_run = get_current_context()["dag_run"]
    options = trigger_form.parse_backfill_conf(config, dag_run.conf or {})
    first, last, plan_only = options.pop("first_night"), options.pop("last_night"), options.pop("plan_only")
    # A run's id has characters that the name of a budget must not have.
    options.setdefault("budget", f"backfill-{first}-{last}-{sha256(dag_run.run_id.encode()).hexdigest()[:8]}")
    requests = runs.plan_backfill(config, runs.parse_request("The run's conf", **options), first, last, _MAX_NIGHTS)

    for result in runs.forecast_backfill(config, requests):
        log.info("%s", _format_result(result))
    if plan_only:
        return []
    night_runs = [NightRun(config, resolve_night.plan(config, request)) for request in requests]
    for run in night_runs:
        run.begin()
    return [{"night": str(run.night), "run_location": run.location} for run in night_runs]


def alert_about_failed_plan(table: Table, context: Context) -> None:
    """Tell the webhook that the backfill could not start, unless it was only asked for a plan."""
    from nightfuse.night_run import send_start_failure_alert

    dag_run = context["dag_run"]
    conf = dag_run.conf or {}
    if not conf.get("plan_only"):
        night = trigger_form.find_requested_night({"night": conf.get("first_night")}, is_backfill=False)
        send_start_failure_alert(table.open_project().config, dag_run.run_after, explain_failure(context), night)


class NightOperator(RunOperator):
    """Takes one night from its dumps to its commit, and tells the consumers through the Asset that is its outlet.

    Airflow sends an Asset event whenever the task succeeds, so the task skips itself if it has published nothing.

    Args:
        night: The night, for the task's label.
        **kwargs: The arguments of `RunOperator`.
    """

    def __init__(self, *, night: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.night = night
        self.on_success_callback = [*self.on_success_callback, self._mark_announced]

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        """Run the night, leave its result for `summary`, and send any alert."""
        from nightfuse.internal.operations import runs

        project = self.table.open_project()
        if any(model.incremental for model in project.config.models.values()):
            _wait_for_night_before(context)
        run = project.resume_run(self.run_location)
        try:
            result = self._run_night(run)
        except NightfuseError as error:
            reworded = NightfuseError(error.format_message(trigger_form.format_remedy))
            _push_result(context, runs.describe_failure(run.night, reworded))
            will_be_retried = isinstance(error, TransientError) and not is_last_try(context)
            if not will_be_retried:
                run.record_failure(error)
                run.finish()
            raise
        run.finish()
        _push_result(context, result)

        if not result.published:
            skip_task(_format_result(result))
        if run.is_announced():
            skip_task(f"This run has already published and announced release {result.release_id}.")
        set_asset_event(context, project.describe_change(run.night, "publish"))

    def _run_night(self, run: NightRun) -> RunResult:
        from nightfuse.internal.operations import runs

        release = run.release()
        if release and not release.held and not run.has_outdated_dumps():
            # An earlier attempt may have died between its commit and its Asset event. Fusing again would only find
            # the night up to date, and the consumers would never be told.
            skip = run.publish()
            run.report()
            return runs.describe_result(run, skip)
        runs.read_and_fuse(run, resolve_spark_settings(run), partial(self._stage_runner.run_stage, run))
        return runs.audit_and_publish(run)

    def _mark_announced(self, context: Context) -> None:
        """Record that Airflow has sent the Asset event, so that the task does not send it again if it is cleared."""
        run = self.table.open_project().resume_run(self.run_location)
        run.mark_announced()
        run.finish()  # Vacuum takes a run to be in progress unless this record is its newest.


@task
@no_retry_on_bad_input()
def sync(table: Table, nights: Any) -> None:
    """Load the live release into the sinks, once all nights have ended."""
    if not nights:
        skip_task("No night has run, so no sink is changed.")
    table.open_project().sync(alert=is_last_try(get_current_context()))


@task
@no_retry_on_bad_input()
def summary(table: Table, nights: Any) -> None:
    """Log each night's result, and fail if a night has failed or is held.

    Args:
        table: The table to publish.
        nights: The output of `plan`, which is None if that task has failed.
    """
    if nights is None:
        raise AirflowFailException("The backfill did not start. See the log of the task `plan`.")
    if not nights:
        skip_task("This run only made a plan, which is in the log of the task `plan`.")

    task_instance = get_current_context()["ti"]
    failed_nights = []
    for index, arguments in enumerate(nights):
        result = task_instance.xcom_pull(task_ids=NIGHT_TASK_ID, key=_RESULT_KEY, map_indexes=index)
        if result is None:
            result = _record_crash(table, **arguments)
        log.info("%s", result["text"])
        if result["failed"]:
            failed_nights.append(arguments["night"])
    if failed_nights:
        raise NightfuseError(
            f"These nights have failed or are held: {', '.join(failed_nights)}. Fix the causes, and clear their tasks."
        )


def _wait_for_night_before(context: Context) -> None:
    """Give up the task's slot, without using up a try, unless the task of the night before has ended.

    Airflow starts later nights while an earlier one waits for a retry, and `dags test` starts them in any order. An
    incremental model's night would then fail, or carry over lists that are about to be corrected.
    """
    task_instance = context["ti"]
    if not task_instance.map_index:
        return
    has_ended = task_instance.get_ti_count(
        dag_id=task_instance.dag_id,
        map_index=task_instance.map_index - 1,
        task_ids=[task_instance.task_id],
        run_ids=[task_instance.run_id],
        states=_ENDED_STATES,
    )
    if not has_ended:
        log.info("Waiting for the task of the night before, whose lists this night carries over.")
        raise AirflowRescheduleException(datetime.now(UTC) + _WAIT_FOR_TURN)  # type: ignore[no-untyped-call]


def _push_result(context: Context, result: RunResult) -> None:
    context["ti"].xcom_push(_RESULT_KEY, {"text": _format_result(result), "failed": result.error is not None})


def _record_crash(table: Table, night: str, run_location: str) -> dict[str, Any]:
    """Send the alert for a night whose task timed out, was killed or met an unexpected error, and return its result."""
    cause = "Its task ended without a result; see the task's log."
    with suppress(NightfuseError, OSError):  # The store itself may be what has failed.
        run = table.open_project().resume_run(run_location)
        run.record_failure(cause)
        run.finish()
    return {"text": f"{night}: failed ({cause})", "failed": True}


def _format_result(result: RunResult) -> str:
    from nightfuse.internal.operations import runs

    return str(result).replace(runs.REPUBLISH_ADVICE, 'switch on "Republish" to publish it anyway')
