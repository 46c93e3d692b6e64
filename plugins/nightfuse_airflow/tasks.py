"""The tasks that need no JVM. Each hands over to the stage of the same name, imported only when the task runs."""

from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, BaseOperator, Context, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from nightfuse.config.loading import load, parse_night
from nightfuse.errors import NightfuseError
from nightfuse_airflow import triggering
from nightfuse_airflow.failures import no_retry_on_bad_input
from nightfuse_airflow.links import ReportLink
from nightfuse_airflow.operators import master_of

if TYPE_CHECKING:
    from nightfuse.store.runs import Run

FUSED = Asset("nightfuse_fused")


def _load(location: Any) -> "Run":
    from nightfuse.store.runs import Run

    return Run.load(location)


@task
@no_retry_on_bad_input()
def resolve_night(config: str) -> str:
    from nightfuse.stages.resolve_night import Request, resolve_night

    loaded, dag_run = load(config), get_current_context()["dag_run"]
    is_backfill = dag_run.run_type == "backfill"
    request = Request.checked(triggering.wishes(loaded, dag_run.conf or {}, is_backfill), "The run's conf")
    return resolve_night(loaded, request, dag_run.logical_date or dag_run.run_after, not is_backfill).location


@task
@no_retry_on_bad_input()
def ingest(run: Any, model: str) -> None:
    from nightfuse.stages.ingest import ingest

    ingest(_load(run), model)


@task
@no_retry_on_bad_input()
def size(run: Any, config: str) -> None:
    from nightfuse.stages.size import size

    spark = load(config).spark
    size(_load(run), master_of(spark), spark.conf)


@task
@no_retry_on_bad_input()
def audit(run: Any) -> None:
    from nightfuse.stages.audit import audit

    if not audit(_load(run)):
        raise AirflowSkipException("There is no new release.")


class Publish(BaseOperator):
    template_fields = ("run",)
    operator_extra_links = (ReportLink(),)

    def __init__(self, run: Any, **kwargs: Any) -> None:
        super().__init__(outlets=[FUSED], **kwargs)
        self.run, self.page = run, "/"

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        from nightfuse.stages.fuse import draft
        from nightfuse.stages.publish import announcement, publish

        run = _load(self.run)
        if release := draft(run):
            self.page = f"/reports/{run.night}/{release.name}"
        if publish(run) is None:
            raise AirflowSkipException("Nothing was committed.")  # a skipped task sends no Asset event
        context["outlet_events"][FUSED].extra = announcement(run.store, run.night, "publish")


@task
@no_retry_on_bad_input()
def report(run: Any) -> None:
    from nightfuse.stages.report import report

    if not (run and report(_load(run))):
        raise AirflowSkipException("There is no new release.")


@task
@no_retry_on_bad_input()
def vacuum(run: Any) -> None:
    from nightfuse.release.vacuum import vacuum

    loaded = _load(run)
    vacuum(loaded.store, loaded.retention, loaded.dry_run)


# A retry after the commit had landed would undo a second release.
@task(outlets=[FUSED], retries=0)
@no_retry_on_bad_input()
def rollback(config: str) -> None:
    from nightfuse.release.rollback import rollback
    from nightfuse.stages.publish import announcement

    context = get_current_context()
    store, night, action = (
        load(config).store,
        parse_night(context["params"]["night"]),
        context["params"]["action"],
    )
    if action != "announce":
        if context["ti"].try_number > 1:
            raise NightfuseError("Run again, this would undo one more release. If you mean that, trigger a new run.")
        rollback(store, night, withdraw=action == "withdraw")
    context["outlet_events"][FUSED].extra = announcement(store, night, action)
