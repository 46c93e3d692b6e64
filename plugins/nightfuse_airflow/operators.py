"""The nightly DAG's tasks that need a class: those that wait, may start Spark, or link to a report.

The DAG's other tasks are plain functions in `tasks`. Like them, each operator resumes the run that the task
`resolve_night` began, and calls a method of `NightRun`. A run turns the models' dumps (their files of hits for one
night) into a release, one version of that night's rankings.
"""

from __future__ import annotations

import logging
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Context

from nightfuse_airflow import links
from nightfuse_airflow.compat import AirflowSkipException
from nightfuse_airflow.outcomes import no_retry_on_bad_input, resume_run, set_asset_event, skip_task, skip_task_if
from nightfuse_airflow.stage_runner import StageRunner
from nightfuse_airflow.table import Table

if TYPE_CHECKING:
    from nightfuse.night_run import NightRun

log = logging.getLogger("nightfuse.airflow")

_SECONDS_BETWEEN_POKES = 30


class DumpSensor(BaseSensorOperator):
    """Waits for one model's dump, without occupying a worker between pokes.

    The sensor also succeeds when the run's deadline passes. The task `ingest_<model>` then decides whether the night
    can do without the dump.

    Args:
        table: The table that the run belongs to.
        run_location: The output of the task `resolve_night`.
        model: The model's name.
        **kwargs: The arguments of `BaseSensorOperator`.
    """

    template_fields = ("run_location",)

    def __init__(self, *, table: Table, run_location: Any, model: str, **kwargs: Any) -> None:
        super().__init__(mode="reschedule", poke_interval=_SECONDS_BETWEEN_POKES, **kwargs)
        self.table = table
        self.run_location = run_location
        self.model = model

    def poke(self, context: Context) -> bool:
        """Return whether the dump is complete or the deadline has passed."""
        return resume_run(self.table, self.run_location).is_wait_over(self.model)


class RunOperator(BaseOperator):
    """The base of the operators that may start a Spark job. It gives them a timeout, and kills the job with the task.

    `EngineStageOperator` exists to run such a job. `AuditOperator` and `PublishOperator` normally run none. They need
    an engine only to catch up, which means fusing the night again when they are cleared after a dump was fixed.

    Args:
        table: The table that the run belongs to.
        run_location: The output of the task `resolve_night`.
        **kwargs: The arguments of `BaseOperator`.
    """

    template_fields = ("run_location",)

    def __init__(self, *, table: Table, run_location: Any, **kwargs: Any) -> None:
        kwargs.setdefault("execution_timeout", timedelta(minutes=table.config.spark.timeout_minutes))
        super().__init__(**kwargs)
        self.table = table
        self.run_location = run_location
        self._stage_runner = StageRunner()

    def on_kill(self) -> None:
        """Kill the task's Spark job. Airflow calls this when the task times out or is stopped."""
        self._stage_runner.kill()


class EngineStageOperator(RunOperator):
    """Runs one of the stages `compact`, `fuse` and `rerank`, which also gives the task its id."""

    def __init__(self, *, stage: str, **kwargs: Any) -> None:
        # Backfills ignore the DAG's `max_active_runs`, so only a limit on the task keeps the number of JVMs low.
        kwargs.setdefault("max_active_tis_per_dag", 1)
        super().__init__(task_id=stage, **kwargs)
        self.stage = stage

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        """Run the stage, or skip the task if the stage has nothing to do."""
        run = resume_run(self.table, self.run_location)
        skip = self._stage_runner.run_stage(run, self.stage)
        if skip:
            raise AirflowSkipException(str(skip))


class AuditOperator(RunOperator):
    """Checks the fused night. The task fails if the release fails a check, and is therefore held back.

    Attributes:
        report_path: The page that the task's "Report" link leads to, once the task has run.
    """

    operator_extra_links = (links.ReportLink(),)
    report_path: str | None = None

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        """Audit the release, or skip the task if nothing was fused and there is no preview to show."""
        run = resume_run(self.table, self.run_location)
        if _is_repeated(context):
            has_caught_up = self._stage_runner.catch_up(run)
            if not has_caught_up:
                self.log.info("A run keeps the settings that it started with. After changing them, trigger a new one.")
        try:
            published = run.find_up_to_date_release()
            if published and run.record.dry_run:
                log.info(
                    "These settings give release %s, which is already published for the night %s.",
                    published.release_id,
                    run.night,
                )
            else:
                skip_task_if(run.audit(), run.record.dry_run)
        finally:
            # A held release raises an error, and its report is the one that people need most.
            self.report_path = _find_report_path(run)
            if self.report_path:
                self.log.info('To read the report on this release, follow the link "Report" in this task\'s Details.')


class PublishOperator(RunOperator):
    """Commits the audited release, and tells the consumers through the Asset that is the task's outlet.

    Airflow sends an Asset event whenever the task succeeds. The task therefore skips itself if there is nothing new to
    tell, as in a dry run.

    Attributes:
        report_path: The page that the task's "Report" link leads to, once the task has run.
    """

    operator_extra_links = (links.ReportLink(),)
    report_path: str | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._lineage_inputs: list[str] = []
        self._lineage_outputs: list[str] = []

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        """Publish the release, and describe it in the Asset event."""
        run = resume_run(self.table, self.run_location)
        try:
            if _is_repeated(context):
                has_caught_up = self._stage_runner.catch_up(run)
                if has_caught_up:
                    skip_task_if(run.audit())  # The task `audit` saw only the earlier rankings.
        finally:
            self.report_path = _find_report_path(run)

        release = run.release()
        if release and run.is_announced():
            skip_task(f"This run has already published and announced release {release.release_id}.")
        skip_task_if(run.publish())
        set_asset_event(context, self.table.open_project().describe_change(run.night, "publish"))

        assert release is not None
        self._lineage_inputs = [lists_record.inputs.path for lists_record in release.input_lists.values()]
        self._lineage_outputs = [run.record.store.table]

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Return the fused dumps as inputs and the table as the output, or neither if nothing was published.

        Airflow's OpenLineage provider calls this. The provider is optional, so it is imported only here.
        """
        from airflow.providers.openlineage.extractors import OperatorLineage

        return OperatorLineage(
            inputs=[_to_lineage_dataset(location) for location in self._lineage_inputs],
            outputs=[_to_lineage_dataset(location) for location in self._lineage_outputs],
        )


def _is_repeated(context: Context) -> bool:
    """Return whether the task has run before in this DAG run, and is now being retried or was cleared."""
    return context["ti"].try_number > 1


def _find_report_path(run: NightRun) -> str | None:
    """Return the path of the report on the release that the run has audited or found up to date, if there is one."""
    release = run.release() or run.find_up_to_date_release()
    return links.report_path(run.record.table, run.night, release.report_name) if release else None


def _to_lineage_dataset(location: str) -> Any:
    """Name a location as OpenLineage does: `s3://team/dumps` has the namespace `s3://team` and the name `dumps`."""
    from airflow.providers.common.compat.openlineage.facet import Dataset

    if "://" not in location:
        return Dataset("file", location)
    scheme, _, bucket_and_path = location.partition("://")
    bucket, _, path = bucket_and_path.partition("/")
    return Dataset(f"{scheme}://{bucket}", path)
