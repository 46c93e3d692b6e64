"""The tasks that need no engine. Each hands over to the stage of the same name, imported only when the task runs."""

from typing import TYPE_CHECKING, Any, TypeVar

from airflow.sdk import Asset, BaseOperator, Context, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from nightfuse.config.loading import load, parse_night
from nightfuse.errors import NightfuseError
from nightfuse_airflow import triggering
from nightfuse_airflow.failures import no_retry_on_bad_input
from nightfuse_airflow.links import ReportLink
from nightfuse_airflow.spark_submit import with_master

if TYPE_CHECKING:
    from nightfuse.stages.outcomes import Skip
    from nightfuse.store.runs import Run

T = TypeVar("T")
FUSED = Asset("nightfuse_fused")


def _load(location: Any) -> "Run":
    from nightfuse.store.runs import Run

    return Run.at(location)


def _unless_skipped(planned: "Skip | T") -> T:
    from nightfuse.stages.outcomes import Skip

    if isinstance(planned, Skip):
        raise AirflowSkipException(str(planned))
    return planned


@task
@no_retry_on_bad_input()
def resolve_night(config: str) -> str:
    from nightfuse.stages import resolve_night

    loaded, dag_run = load(config), get_current_context()["dag_run"]
    is_backfill = dag_run.run_type == "backfill"
    wishes = triggering.wishes(loaded, dag_run.conf or {}, is_backfill)
    request = resolve_night.Request.checked(wishes, "The run's conf")
    run = resolve_night.plan(loaded, request, dag_run.logical_date or dag_run.run_after, not is_backfill)
    resolve_night.work(run)
    return run.location


@task
@no_retry_on_bad_input()
def ingest(location: Any, model: str) -> None:
    from nightfuse.stages import ingest

    run = _load(location)
    if model in run.models:  # otherwise its first night is later
        ingest.work(run, model, ingest.plan(run, model))


@task
@no_retry_on_bad_input()
def size(location: Any, config: str) -> None:
    from nightfuse.stages import size

    run, spark = _load(location), load(config).spark
    size.work(run, size.plan(run, spark if run.engine == "local" else with_master(spark)))


@task
@no_retry_on_bad_input()
def audit(location: Any) -> None:
    from nightfuse.stages import audit

    run = _load(location)
    audit.work(run, _unless_skipped(audit.plan(run)))


class Publish(BaseOperator):
    template_fields = ("run",)
    operator_extra_links = (ReportLink(),)

    def __init__(self, run: Any, **kwargs: Any) -> None:
        super().__init__(outlets=[FUSED], **kwargs)
        self.run, self.page = run, "/"

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        from nightfuse.stages import publish, report

        run = _load(self.run)
        planned = publish.plan(run)
        self.page = f"/reports/{run.night}/{_unless_skipped(report.plan(run)).name}"  # a dry run has one too
        _unless_skipped(publish.work(run, _unless_skipped(planned)))  # a skipped task sends no Asset event
        context["outlet_events"][FUSED].extra = publish.announcement(run.store, run.night, "publish")


@task
@no_retry_on_bad_input()
def report(location: Any) -> None:
    """It runs however the tasks before it ended, so it is also the one to mark the run as finished."""
    from nightfuse.stages import report

    if location is None:
        raise AirflowSkipException("The run did not start.")
    run = _load(location)
    try:
        report.work(run, _unless_skipped(report.plan(run)))
    finally:
        run.finish()


@task
@no_retry_on_bad_input()
def vacuum(location: Any) -> None:
    from nightfuse.stages import vacuum

    vacuum.work(_load(location))


# A retry after the commit had landed would undo a second release.
@task(outlets=[FUSED], retries=0)
@no_retry_on_bad_input()
def rollback(config: str) -> None:
    from nightfuse.release.rollback import rollback
    from nightfuse.stages.publish import announcement
    from nightfuse.store.store import Store

    context = get_current_context()
    store, night, action = (
        Store(load(config).store),
        parse_night(context["params"]["night"]),
        context["params"]["action"],
    )
    if action != "announce":
        if context["ti"].try_number > 1:
            raise NightfuseError("Run again, this would undo one more release. If you mean that, trigger a new run.")
        rollback(store, night, withdraw=action == "withdraw")
    context["outlet_events"][FUSED].extra = announcement(store, night, action)
