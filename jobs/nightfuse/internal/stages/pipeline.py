"""The DAG's stages in order, without a scheduler."""

from nightfuse.internal.config.schema import Config, Spark
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.stages import (
    alert,
    audit,
    engine_stages,
    fuse,
    ingest,
    publish,
    report,
    resolve_night,
    size,
    wait,
)
from nightfuse.internal.stages.ingest import Absent, Pending
from nightfuse.internal.stages.outcomes import RunResult, RunState, Skip
from nightfuse.internal.stages.resolve_night import RunRequest
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot


def run_night(config: Config, request: RunRequest, engines: EngineProvider, is_last: bool = False) -> RunResult:
    run = resolve_night.plan(config, request)
    try:
        resolve_night.work(run)
        read_dumps(run, engines.spark)
        for stage in engine_stages.STAGES:
            engine_stages.run_stage_in_process(stage, run, engines)
        if is_last:
            engines.stop_in_background()
        return _release(run)
    except Exception as error:
        alert.record(run, error, config.alerts)
        raise
    finally:
        alert.work(run, config.alerts)
        run.finish()


def read_dumps(run: Run, spark: Spark) -> None:
    """The stages before those on an engine."""
    wait.wait_for_quiet_period(run, run.models)
    for name in run.models:
        ingest.work(run, name, ingest.plan(run, name))
    size.work(run, size.plan(run, spark))


def _release(run: Run) -> RunResult:
    draft = audit.plan(run)
    if isinstance(draft, Skip):
        return _unchanged(run, draft)
    try:
        audit.work(run, draft)
        release = publish.plan(run)
        skip = release if isinstance(release, Skip) else publish.work(run, release)
    finally:
        if not isinstance(audited := report.plan(run), Skip):
            report.work(run, audited)
    if skip and skip.state is not RunState.DRY_RUN:
        return _unchanged(run, skip)
    degraded = f"; degraded, without {', '.join(draft.missing_models)}" if draft.degraded else ""
    detail = f"{draft.rows:,} rows for {draft.queries:,} queries{degraded}"
    return RunResult(run.night, skip.state if skip else RunState.PUBLISHED, draft.release_id, detail)


def _unchanged(run: Run, skip: Skip) -> RunResult:
    detail = "; ".join(filter(None, [skip.cause, "--republish would publish it again" * skip.needs_republishing]))
    return RunResult(run.night, skip.state, skip.release_id, detail)


def forecast(config: Config, request: RunRequest) -> RunResult:
    """What a run would do, and why. Nothing is written."""
    run = resolve_night.plan(config, request.model_copy(update={"no_wait": True}))
    dumps = {name: ingest.plan(run, name) for name in run.models}
    fused_lists = {name: dumps[name] for name, model in run.models.items() if model.weight}
    absent = {name: dump.reason for name, dump in fused_lists.items() if isinstance(dump, Absent)}
    if len(absent) == len(fused_lists) or any(run.models[name].is_needed_to_publish for name in absent):
        return RunResult(
            run.night, RunState.LACKS_DUMPS, None, " ".join(f"{name}: {why}" for name, why in absent.items())
        )
    degraded = f"; degraded, without {', '.join(absent)}" if absent else ""
    if fresh := [name for name, dump in fused_lists.items() if isinstance(dump, Pending)]:
        work = f"compact {', '.join(fresh)}, then fuse unless their content is known"
        return RunResult(run.night, RunState.WOULD_CHANGE, None, work + degraded)
    snapshot = Snapshot(run.store)
    identity, _ = fuse.identify_with_texts(run, dumps, snapshot)
    if skip := fuse.reason_to_skip(run, snapshot, identity):
        return _unchanged(run, skip)
    return RunResult(
        run.night, RunState.WOULD_CHANGE, identity.release_id, "fuse only, from the compacted lists" + degraded
    )
