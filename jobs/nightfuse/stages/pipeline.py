"""The DAG's stages in order, without a scheduler."""

from nightfuse.config.project import Config, Spark
from nightfuse.engine.engines import Engines
from nightfuse.stages import alert, audit, fuse, ingest, on_engine, publish, report, resolve_night, size, wait
from nightfuse.stages.ingest import Absent, Pending
from nightfuse.stages.outcomes import Outcome, Skip, State
from nightfuse.stages.resolve_night import Request
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot


def run_night(config: Config, request: Request, engines: Engines, is_last: bool = False) -> Outcome:
    run = resolve_night.plan(config, request)
    try:
        resolve_night.work(run)
        read_dumps(run, engines.spark)
        for stage in on_engine.STAGES:
            on_engine.attend_here(stage, run, engines)
        if is_last:
            engines.dismiss()
        return _release(run)
    except Exception as error:
        alert.record(run, error, config.alerts)
        raise
    finally:
        alert.work(run, config.alerts)
        run.finish()


def read_dumps(run: Run, spark: Spark) -> None:
    """The stages before those on an engine."""
    wait.settle(run, run.models)
    for name in run.models:
        ingest.work(run, name, ingest.plan(run, name))
    size.work(run, size.plan(run, spark))


def _release(run: Run) -> Outcome:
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
    if skip and skip.state is not State.DRY_RUN:
        return _unchanged(run, skip)
    degraded = f"; degraded, without {', '.join(draft.missing)}" if draft.degraded else ""
    detail = f"{draft.rows:,} rows for {draft.queries:,} queries{degraded}"
    return Outcome(run.night, skip.state if skip else State.PUBLISHED, draft.release_id, detail)


def _unchanged(run: Run, skip: Skip) -> Outcome:
    detail = "; ".join(filter(None, [skip.cause, "--republish would publish it again" * skip.needs_republishing]))
    return Outcome(run.night, skip.state, skip.release_id, detail)


def forecast(config: Config, request: Request) -> Outcome:
    """What a run would do, and why. Nothing is written."""
    run = resolve_night.plan(config, request.model_copy(update={"no_wait": True}))
    dumps = {name: ingest.plan(run, name) for name in run.models}
    voters = {name: dumps[name] for name, model in run.models.items() if model.weight}
    absent = {name: dump.reason for name, dump in voters.items() if isinstance(dump, Absent)}
    if len(absent) == len(voters) or any(run.models[name].holds_up_night for name in absent):
        return Outcome(run.night, State.LACKS_DUMPS, None, " ".join(f"{name}: {why}" for name, why in absent.items()))
    degraded = f"; degraded, without {', '.join(absent)}" if absent else ""
    if fresh := [name for name, dump in voters.items() if isinstance(dump, Pending)]:
        work = f"compact {', '.join(fresh)}, then fuse unless their content is known"
        return Outcome(run.night, State.WOULD_CHANGE, None, work + degraded)
    snapshot = Snapshot(run.store)
    identity, _ = fuse.with_texts(run, dumps, snapshot)
    if skip := fuse.reason_to_skip(run, snapshot, identity):
        return _unchanged(run, skip)
    return Outcome(run.night, State.WOULD_CHANGE, identity.release_id, "fuse only, from the compacted lists" + degraded)
