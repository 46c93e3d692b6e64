"""Run one night or a backfill in this process, without a scheduler.

This is the work of `Project.run` and `Project.backfill`. A run takes the models' dumps (their files of hits for one
night) through the stages that `internal.stages` describes, and publishes the fused rankings as a release. Airflow's
backfill DAG calls the same functions, but gives each night a task of its own.
"""

from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.config.schema import Config, Spark
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.release import catalog
from nightfuse.internal.stages import ingest, resolve_night, up_to_date
from nightfuse.internal.stages.ingest import Absent, Pending
from nightfuse.internal.stages.outcomes import RunResult, RunState, Skip
from nightfuse.internal.stages.resolve_night import RunRequest
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store
from nightfuse.night_run import ENGINE_STAGES, NightRun

# Ten years. A longer range is surely a mistyped date.
_MAX_BACKFILL_NIGHTS = 3660
REPUBLISH_ADVICE = "add --republish to publish it anyway"
"""What a result's `detail` says about a release that is being kept out of the table."""


def parse_request(caller: str, /, **options: Any) -> RunRequest:
    """Validate the options of a run.

    Args:
        caller: What an error message calls the source of the options.
        **options: The fields of a `RunRequest`. One that is None keeps its default.

    Returns:
        The request.
    """
    chosen = {name: value for name, value in options.items() if value is not None}
    if "night" in chosen:
        chosen["night"] = parse_night(chosen["night"])
    return RunRequest.parse(chosen, caller)


def run_night(config: Config, request: RunRequest, engines: EngineProvider, is_last: bool = False) -> RunResult:
    """Take a night through the stages of the DAG, except for `sync` and `vacuum`.

    Args:
        config: The project's settings.
        request: The night, and any settings that differ for this run.
        engines: The engines to run on, which several nights may share.
        is_last: Whether no night follows, so that Spark can stop while this one is audited and published.

    Returns:
        What the run did.

    Raises:
        NightfuseError: A stage failed, or the audit held the release.
    """
    run = NightRun(config, resolve_night.plan(config, request).kept_in_this_process())
    try:
        run.begin()
        read_and_fuse(run, engines.spark, partial(run.compute, engines=engines))
        if is_last:
            engines.stop_in_background()
        return audit_and_publish(run)
    except Exception as error:
        run.record_failure(error)
        raise
    finally:
        run.finish()


def read_and_fuse(run: NightRun, spark: Spark, run_stage: Callable[[str], object]) -> None:
    """Take a run through the stages from `ingest` to `rerank`.

    Args:
        run: A run that has begun.
        spark: The Spark settings to size the jobs for.
        run_stage: Runs the one of `ENGINE_STAGES` whose name it is given.
    """
    run.ingest()
    run.size(spark)
    for stage in ENGINE_STAGES:
        run_stage(stage)


def audit_and_publish(run: NightRun) -> RunResult:
    """Take a fused run through the stages `audit`, `publish` and `report`, and return what it did."""
    try:
        skip = run.audit() or run.publish()
    finally:
        run.report()  # A held release gets a report too.
    return describe_result(run, skip)


def describe_result(run: NightRun, skip: Skip | None) -> RunResult:
    """Return what a run did, given what its stage `publish` returned."""
    release = run.release()
    if skip and skip.state is not RunState.DRY_RUN:
        return _describe_skip(run.night, skip)
    assert release is not None
    detail = f"{release.rows:,} rows for {release.queries:,} queries" + _describe_missing(release.missing_models)
    return RunResult(run.night, skip.state if skip else RunState.PUBLISHED, release.release_id, detail)


def _describe_skip(night: date, skip: Skip) -> RunResult:
    details = []
    if skip.cause:
        details.append(skip.cause)
    if skip.needs_republishing:
        details.append(REPUBLISH_ADVICE)
    return RunResult(night, skip.state, skip.release_id, "; ".join(details))


def _describe_missing(models: list[str]) -> str:
    return f"; degraded, without {', '.join(models)}" if models else ""


def plan_backfill(
    config: Config, request: RunRequest, first: date, last: date, max_nights: int = _MAX_BACKFILL_NIGHTS
) -> list[RunRequest]:
    """Return a request for each night from `first` to `last`, oldest first.

    The nights share one cap on reranking requests. Unless the request names that budget, it belongs to the range.

    Raises:
        NightfuseError: The range or the settings are invalid.
    """
    night_count = (last - first).days + 1
    if not 1 <= night_count <= max_nights:
        raise NightfuseError(
            f"A backfill's first night must not be after its last, and it takes at most {max_nights:,} nights."
        )
    budget = request.budget or f"backfill-{first}-{last}"
    nights = [first + timedelta(days=days) for days in range(night_count)]
    requests = [request.model_copy(update={"night": night, "budget": budget}) for night in nights]
    resolve_night.plan(config, requests[-1])  # This refuses invalid settings before any work is done.
    return requests


def run_backfill(
    config: Config, requests: list[RunRequest], handle_night: Callable[[Config, RunRequest], RunResult]
) -> list[RunResult]:
    """Give each request in turn to `run_night` or `forecast`. A night's error becomes that night's result."""
    results = []
    for request in requests:
        assert request.night is not None
        try:
            results.append(handle_night(config, request))
        except NightfuseError as error:
            results.append(describe_failure(request.night, error))
    return results


def forecast_backfill(config: Config, requests: list[RunRequest]) -> list[RunResult]:
    """Return the `forecast` of each night, allowing for the changes that incremental models pass on between nights."""
    results = run_backfill(config, requests, forecast)
    if not any(model.incremental for model in config.models.values()):
        return results
    snapshot = Snapshot(open_store(config))
    for index in range(1, len(results)):
        result = results[index]
        if results[index - 1].state != RunState.WOULD_CHANGE or result.state != RunState.UP_TO_DATE:
            continue
        release = catalog.find_intact_current(snapshot, result.night)
        if release and release.list_ages:
            work = f"carry over the lists of {', '.join(release.list_ages)} again, if those of the night before change"
            results[index] = RunResult(result.night, RunState.WOULD_CHANGE, None, work)
    return results


def describe_failure(night: date, error: NightfuseError) -> RunResult:
    """Return the result of a night that failed or was held in a backfill."""
    return RunResult(night, RunState.FAILED, None, " ".join(str(error).split()), error)


def forecast(config: Config, request: RunRequest) -> RunResult:
    """Return what a run would do and why, without writing anything."""
    run = resolve_night.plan(config, request.model_copy(update={"no_wait": True}))
    dump_states = {name: ingest.plan(run, name) for name in run.models}
    weighted = {name: dump for name, dump in dump_states.items() if run.models[name].weight}

    absent = {name: dump.reason for name, dump in weighted.items() if isinstance(dump, Absent)}
    if absent and all(dump.needs_night_before for dump in weighted.values() if isinstance(dump, Absent)):
        work = f"carry over the lists of {', '.join(absent)}, but only if the night before is published first"
        return RunResult(run.night, RunState.WOULD_CHANGE, None, work)
    if len(absent) == len(weighted) or any(run.models[name].is_needed_to_publish for name in absent):
        reasons = " ".join(f"{name}: {reason}" for name, reason in absent.items())
        return RunResult(run.night, RunState.MISSING_DUMPS, None, reasons)
    degraded = _describe_missing(list(absent))

    to_compact = [name for name, dump in weighted.items() if isinstance(dump, Pending)]
    if to_compact:
        work = f"compact {', '.join(to_compact)}, then fuse if their hits have changed"
        return RunResult(run.night, RunState.WOULD_CHANGE, None, work + degraded)

    snapshot = Snapshot(run.store)
    identity, _ = up_to_date.identify_release_and_text_sources(run, dump_states, snapshot)
    skip = up_to_date.find_reason_to_skip(run, snapshot, identity)
    if skip:
        return _describe_skip(run.night, skip)
    work = "fuse only, from the compacted lists"
    return RunResult(run.night, RunState.WOULD_CHANGE, identity.release_id, work + degraded)
