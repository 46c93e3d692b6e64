"""The DAG's stages in order, without a scheduler, in one Spark session."""

import time
from dataclasses import dataclass
from datetime import date

from nightfuse.config.project import Config
from nightfuse.engine.session import Session
from nightfuse.errors import DumpError, NightfuseError, TransientError
from nightfuse.stages import audit, fuse, ingest, publish, report, size, submit, wait
from nightfuse.stages.resolve_night import Request, resolve_night, settle
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

# Nobody waits here for a dump. One without a marker is watched this long, and again before the commit.
_QUIET_SECONDS = 2
_MEMORY_ATTEMPTS = 3


@dataclass(frozen=True)
class Outcome:
    night: date
    state: str
    release_id: str | None
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.night}: {self.state}, release {self.release_id}" + (f" ({self.detail})" if self.detail else "")


def _without_waiting(config: Config) -> Config:
    quiet = min(config.schedule.quiet_seconds, _QUIET_SECONDS)
    return config.model_copy(update={"schedule": config.schedule.model_copy(update={"quiet_seconds": quiet})})


def _let_settle(run: Run) -> None:
    for name in run.models:
        try:
            time.sleep(min(wait.look(run, name).settles_in, run.quiet_seconds))
        except DumpError:
            continue  # `ingest` says what it means for the night


def run_night(config: Config, request: Request, session: Session) -> Outcome:
    run = resolve_night(_without_waiting(config), request)
    try:
        _let_settle(run)
        for name in run.models:
            ingest.ingest(run, name)
        size.size(run, session.settings.master, session.settings.conf)
        for stage in submit.JOBS:
            _on_spark(stage, run, session)
        try:
            published = audit.audit(run) and publish.publish(run)
        finally:
            report.report(run)
        if (release := fuse.draft(run)) and (published or run.dry_run):
            degraded = f"; degraded, without {', '.join(release.missing)}" if release.degraded else ""
            detail = f"{release.rows:,} rows for {release.queries:,} queries{degraded}"
            return Outcome(run.night, "dry run" if run.dry_run else "published", release.release_id, detail)
        release_id, lineage = fuse.identify(run, ingest.all_ingested(run))
        return _unchanged(run, release_id, fuse.reason_to_skip(run, Snapshot(run.store), release_id, lineage))
    finally:
        run.finish()


def _unchanged(run: Run, release_id: str, reason: str | None) -> Outcome:
    detail = "--republish would publish it again" if reason == "rolled back" else ""
    return Outcome(run.night, reason or "superseded", release_id, detail)


def _on_spark(stage: str, run: Run, session: Session) -> None:
    has_work, work = submit.JOBS[stage]
    if not has_work(run):
        return
    for attempt in range(1, _MEMORY_ATTEMPTS + 1):
        context = session.context(size.planned(run))
        try:
            work(run, context)
            break
        except NightfuseError:
            raise
        except Exception as error:
            if not type(error).__module__.startswith(("py4j", "pyspark")) and not isinstance(error, ConnectionError):
                raise
            said = submit.text_of(error)
            with session.log_file.open("a") as file:
                print(said, file=file)
            session.stop()
            if attempt == _MEMORY_ATTEMPTS or not submit.ran_out_of_memory(said):
                raise TransientError(f"{submit.summary(stage, said)}\nSee {session.log_file}.") from None
            size.grow(run)


def forecast(config: Config, request: Request) -> Outcome:
    """What a run would do, and why. Nothing is written."""
    run = settle(_without_waiting(config), request)
    _let_settle(run)
    ingested = {name: ingest.inspect(run, name) for name in run.models}
    voters = {name: ingested[name] for name, model in run.models.items() if model.weight}
    absent = {name: model.absent for name, model in voters.items() if model.absent}
    if len(absent) == len(voters) or any(run.models[name].holds_up_night for name in absent):
        return Outcome(run.night, "lacks dumps", None, " ".join(f"{name}: {why}" for name, why in absent.items()))
    release, lineage = fuse.identify(run, ingested)
    if reason := fuse.reason_to_skip(run, Snapshot(run.store), release, lineage):
        return _unchanged(run, release, reason)
    fresh = [name for name, model in ingested.items() if model.pending]
    work = f"compact {', '.join(fresh)}, then fuse" if fresh else "fuse only, from the compacted lists"
    degraded = f"; degraded, without {', '.join(absent)}" if absent else ""
    return Outcome(run.night, "would change", release, work + degraded)
