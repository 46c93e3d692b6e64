"""The DAG's other tasks. Each hands over to the stage of the same name, imported only when the task runs."""

import logging
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from airflow.sdk import Context, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.loading import load_config, parse_night
from nightfuse_airflow import triggering
from nightfuse_airflow.failures import no_retry_on_bad_input
from nightfuse_airflow.links import ReportLink, report_page
from nightfuse_airflow.operators import EngineStage
from nightfuse_airflow.spark_submit import spark_for

if TYPE_CHECKING:
    from nightfuse.internal.stages.outcomes import Skip
    from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.airflow")
T = TypeVar("T")


def _load(location: Any) -> "Run":
    from nightfuse.internal.store.runs import Run

    return Run.load(location)


def _unless_skipped(planned: "Skip | T") -> T:
    from nightfuse.internal.stages.outcomes import Skip

    if isinstance(planned, Skip):
        _skip(
            str(planned)
            + ' To publish it anyway, trigger a run with "Republish" switched on.' * planned.needs_republishing
        )
    return planned


def _announce(context: Context, told: dict[str, Any]) -> None:
    (asset,) = context["outlets"]
    context["outlet_events"][asset].extra = told


def _skip(reason: str) -> NoReturn:
    log.info("%s", reason)
    raise AirflowSkipException(reason)


@task
@no_retry_on_bad_input()
def resolve_night(config: str, is_preview: bool) -> str:
    from nightfuse.internal.stages import resolve_night

    loaded, dag_run = load_config(config), get_current_context()["dag_run"]
    is_backfill = dag_run.run_type == "backfill"
    wishes = triggering.wishes(loaded, dag_run.conf or {}, is_backfill) | ({"dry_run": True} if is_preview else {})
    request = resolve_night.RunRequest.parse(wishes, "The run's conf")
    run = resolve_night.plan(loaded, request, dag_run.logical_date or dag_run.run_after, not is_backfill)
    resolve_night.work(run)
    return run.location


@task
@no_retry_on_bad_input()
def ingest(location: Any, model: str) -> None:
    from nightfuse.internal.stages import ingest, wait

    run = _load(location)
    if model in run.models:  # otherwise this is none of its nights
        wait.wait_for_quiet_period(run, [model])
        ingest.work(run, model, ingest.plan(run, model))


@task
@no_retry_on_bad_input()
def size(location: Any, config: str) -> None:
    from nightfuse.internal.stages import size

    run, spark = _load(location), load_config(config).spark
    size.work(run, size.plan(run, spark_for(run, spark)))


class Audit(EngineStage):
    """It needs an engine only to catch up with a mended dump."""

    operator_extra_links = (ReportLink(),)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(max_active_tis_per_dag=None, trigger_rule="none_failed", **kwargs)
        self.page = ""

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        from nightfuse.internal.stages import audit

        run = _load(self.run)
        if not self._catch_up(run, context) and context["ti"].try_number > 1:
            self.log.info("A run keeps the settings that it started with. After changing them, trigger a new one.")
        draft = _unless_skipped(audit.plan(run))
        self.page = report_page(run, draft.name)
        self.log.info("The release's report is behind the link Report, in this task's Details.")
        audit.work(run, draft)


class Publish(Audit):
    """A skipped task sends no Asset event."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(on_success_callback=self._note_announced, **kwargs)
        self._dumps, self._table = list[str](), ""

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        from nightfuse.internal.stages import audit, publish, report
        from nightfuse.internal.store.manifest import Manifest

        run = _load(self.run)
        if self._catch_up(run, context):
            audit.work(run, _unless_skipped(audit.plan(run)))
        planned = publish.plan(run)
        if isinstance(audited := report.plan(run), Manifest):  # a dry run has a report too
            self.page = report_page(run, audited.name)
        release = _unless_skipped(planned)
        if (told := run.record_file(publish.Announced).find()) and told.manifest == release.name:
            _skip(f"This run has published and announced release {release.release_id} already.")
        _unless_skipped(publish.work(run, release))
        _announce(context, publish.announcement(run.store, run.night, "publish"))
        self._dumps, self._table = [lists.inputs.path for lists in release.fused_lists.values()], run.store.table

    def get_openlineage_facets_on_complete(self, _: Any) -> Any:
        """Airflow's OpenLineage provider calls this, where it is installed."""
        from nightfuse_airflow.lineage import lineage

        return lineage(self._dumps, self._table)

    @staticmethod
    def _note_announced(context: Context) -> None:
        from nightfuse.internal.stages.publish import Announced
        from nightfuse.internal.store.manifest import Draft

        run = _load(context["ti"].xcom_pull(task_ids="resolve_night"))
        run.record_file(Announced).save(Announced(manifest=run.record_file(Draft).load().name))


@task
@no_retry_on_bad_input()
def sync(location: Any, config: str) -> None:
    from nightfuse.internal.stages import sync

    if location is None:
        _sync_alone(config)
    elif _load(location).dry_run:
        _skip("A dry run changes no sink.")
    else:
        sync.work(load_config(config))


def _sync_alone(config: str) -> None:
    """Without a nightly run, whose `report` would send it, the last try sends the alert."""
    from nightfuse.internal.stages import sync

    task = get_current_context()["ti"]
    (sync.after_command if task.try_number > task.max_tries else sync.work)(load_config(config))


@task
@no_retry_on_bad_input()
def report(location: Any, config: str) -> None:
    """It runs however the tasks before it ended, so it is also the one to send an alert and end the run."""
    from nightfuse.internal.stages import alert, report

    if location is None:
        raise AirflowSkipException("The run did not start.")
    run = _load(location)
    try:
        report.work(run, _unless_skipped(report.plan(run)))
    finally:
        alert.work(run, load_config(config).alerts)
        run.finish()


@task
@no_retry_on_bad_input()
def vacuum(location: Any) -> None:
    from nightfuse.internal.stages import vacuum

    vacuum.work(_load(location))


# A retry after the commit had landed would undo a second release.
@task(retries=0)
@no_retry_on_bad_input()
def rollback(config: str) -> None:
    from nightfuse.internal.release.rollback import rollback
    from nightfuse.internal.stages.publish import announcement
    from nightfuse.internal.store.table_name import open_store

    context = get_current_context()
    store, params = open_store(load_config(config)), context["params"]
    night, action = parse_night(params["night"]), params["action"]
    if action != "announce":
        if context["ti"].try_number > 1:
            raise NightfuseError("Run again, this would undo one more release. If you mean that, trigger a new run.")
        rollback(store, night, withdraw=action == "withdraw")
    _announce(context, announcement(store, night, action))


@task
@no_retry_on_bad_input()
def block(config: str) -> None:
    from nightfuse.internal.stages.publish import announcement
    from nightfuse.internal.store.table import Snapshot
    from nightfuse.internal.store.table_name import open_store
    from nightfuse.internal.takedowns import enforcement

    context, loaded = get_current_context(), load_config(config)
    store, params = open_store(loaded), context["params"]
    if strange := params.keys() - {"doc_ids", "prefix", "reason", "action"}:
        raise NightfuseError(f"The conf has the unknown key {min(strange)!r}, so nothing is changed.")
    ids = [doc_id for doc_id in params["doc_ids"] if doc_id.strip()]
    if params["action"] == "block":
        done = enforcement.block(store, ids, params["prefix"], params["reason"], loaded.fusion.document)
    else:
        done = enforcement.unblock(store, ids, params["prefix"])
    for warning in done.warnings:
        log.warning("%s", warning)
    try:
        _sync_alone(config)
    finally:
        done.require_complete()
    log.info("%s nights were written again", len(done.nights))
    live = Snapshot(store).live_night
    told = announcement(store, live, params["action"]) if live else {"action": params["action"]}
    _announce(context, told)
