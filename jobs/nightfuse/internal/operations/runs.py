"""Run one night or a backfill in this process, without a scheduler.

This is the work of `Project.run` and `Project.backfill`. A run takes the models' dumps (their files of hits for one
night) through the stages that `internal.stages` describes, and publishes the fused rankings as a release.
"""

from datetime import date, timedelta
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.config.schema import Config
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.stages import ingest, resolve_night, up_to_date
from nightfuse.internal.stages.ingest import Absent, Pending
from nightfuse.internal.stages.outcomes import RunResult, RunState, Skip
from nightfuse.internal.stages.resolve_night import RunRequest
from nightfuse.internal.store.table import Snapshot
from nightfuse.night_run import ENGINE_STAGES, NightRun

# Ten years. A longer range is surely a mistyped date.
_MAX_BACKFILL_NIGHTS = 3660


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
    run = NightRun(config, resolve_night.plan(config, request))
    try:
        run.begin()
        run.ingest()
        run.size(engines.spark)
        for stage in ENGINE_STAGES:
            run.compute(stage, engines)
        if is_last:
            engines.stop_in_background()
        return _audit_and_publish(run)
    except Exception as error:
        run.record_failure(error)
        raise
    finally:
        run.finish()


def _audit_and_publish(run: NightRun) -> RunResult:
    try:
        skip = run.audit() or run.publish()
    finally:
        run.report()  # A held release gets a report too.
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
        details.append("add --republish to publish it anyway")
    return RunResult(night, skip.state, skip.release_id, "; ".join(details))


def _describe_missing(models: list[str]) -> str:
    return f"; degraded, without {', '.join(models)}" if models else ""


def plan_backfill(config: Config, request: RunRequest, first: date, last: date) -> list[RunRequest]:
    """Return a request for each night from `first` to `last`. The nights share one cap on reranking requests.

    Raises:
        NightfuseError: The range or the settings are invalid.
    """
    night_count = (last - first).days + 1
    if not 1 <= night_count <= _MAX_BACKFILL_NIGHTS:
        raise NightfuseError(
            "A backfill's first night must not be after its last, and it takes at most "
            f"{_MAX_BACKFILL_NIGHTS:,} nights."
        )
    budget = f"backfill-{first}-{last}"
    nights = [first + timedelta(days=days) for days in range(night_count)]
    requests = [request.model_copy(update={"night": night, "budget": budget}) for night in nights]
    resolve_night.plan(config, requests[-1])  # This refuses invalid settings before any work is done.
    return requests


def run_backfill(
    config: Config, requests: list[RunRequest], engines: EngineProvider, plan_only: bool
) -> list[RunResult]:
    """Run each request in turn, or with `plan_only` forecast it. A night's error becomes that night's result."""
    results = []
    for request in requests:
        assert request.night is not None
        try:
            results.append(forecast(config, request) if plan_only else run_night(config, request, engines))
        except NightfuseError as error:
            results.append(RunResult(request.night, RunState.FAILED, None, " ".join(str(error).split()), error))
    return results


def forecast(config: Config, request: RunRequest) -> RunResult:
    """Return what a run would do and why, without writing anything."""
    run = resolve_night.plan(config, request.model_copy(update={"no_wait": True}))
    dump_states = {name: ingest.plan(run, name) for name in run.models}
    weighted = {name: dump for name, dump in dump_states.items() if run.models[name].weight}

    absent = {name: dump.reason for name, dump in weighted.items() if isinstance(dump, Absent)}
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
