"""Which of our errors Airflow retries, and how a failure is told."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.config.loading import load_config
from nightfuse_airflow.triggering import in_the_forms_words

log = logging.getLogger("nightfuse.failure")


@contextmanager
def no_retry_on_bad_input() -> Iterator[None]:
    try:
        yield
    except NightfuseError as error:
        told = type(error)(error.format_message(in_the_forms_words))
        for line in str(told).splitlines():
            log.error("%s", line)
        raise (TransientError if isinstance(error, TransientError) else AirflowFailException)(str(told)) from told


def note_failure(config: str, context: Context) -> None:
    """For a task that has failed for good. `report` sends the run's one alert, unless there is no run to note it in."""
    from nightfuse.internal.stages import alert
    from nightfuse.internal.store.runs import Run

    loaded, task, error = load_config(config), context["ti"], context.get("exception")
    cause = getattr(error, "__cause__", None)
    failure = cause if isinstance(cause, NightfuseError) else f"The task {task.task_id} failed; see its log."
    with suppress(NightfuseError, OSError):
        if location := task.xcom_pull(task_ids="resolve_night"):
            run = Run.load(location)
            alert.record(run, failure, loaded.alerts)
            if task.task_id in ("report", "vacuum"):
                alert.work(run, loaded.alerts)
            return
    if task.task_id == "resolve_night":
        night = loaded.schedule.night_at(context["dag_run"].logical_date or context["dag_run"].run_after)
        alert.send(loaded.alerts, loaded.name, alert.build_incident(night, failure))
