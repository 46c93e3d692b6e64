"""`NightRun`, which takes one night through the pipeline a stage at a time.

A run turns the models' dumps (their files of hits for one night) into a release, which is one version of that night's
rankings. `Project.run` calls the stages one after another, in one process. The Airflow DAG calls each from a task of
its own. The stages leave their results in the store, so only the run's `location` has to pass between the tasks.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from tempfile import mkdtemp

from nightfuse.internal.config.schema import Config, Spark
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.erasure import runs as erasure_runs
from nightfuse.internal.stages import alert, audit, engine_stages, ingest, publish, report, resolve_night, size, wait
from nightfuse.internal.stages import vacuum as vacuum_stage
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.manifest import Draft, Manifest
from nightfuse.internal.store.runs import Run

ENGINE_STAGES = tuple(engine_stages.STAGES)
"""The stages that run on an engine (Spark or local threads): `compact`, `fuse` and `rerank`, in that order."""


class NightRun:
    """One run of one night. Get it from `Project.start_run` or `Project.resume_run`.

    The order of the stages is `ingest`, `size`, each of `ENGINE_STAGES`, `audit`, `publish`, `report` and `finish`.
    Any of them may be repeated after a failure. A stage that has nothing to do returns a `Skip`, which says why.

    Attributes:
        record: The run's night, store and settings, which were frozen when it began.
        config: The project's present settings. The run takes only `spark`, `alerts` and `connections` from them.

    Example:
        >>> from nightfuse.night_run import ENGINE_STAGES
        >>> run = nightfuse.Project("nightfuse.yaml").start_run({"night": "2026-12-30"})
        >>> run.ingest()
        >>> run.size()
        >>> with run.open_engines() as engines:
        ...     skips = [run.compute(stage, engines) for stage in ENGINE_STAGES]
        >>> run.audit()
        >>> run.publish()
        >>> run.report()
        >>> run.finish()
        >>> run.release().queries
        2
    """

    def __init__(self, config: Config, record: Run) -> None:
        self.config = config
        self.record = record

    @property
    def location(self) -> str:
        """The address of the run's record, from which `Project.resume_run` continues it."""
        return self.record.location

    @property
    def night(self) -> date:
        """The night that the run is for."""
        return self.record.night

    def begin(self) -> None:
        """Check that the store can take a commit, and save the run's record there."""
        resolve_night.work(self.record)
        erasure_runs.record_known_erasures(self.record)

    def is_wait_over(self, model: str) -> bool:
        """Return whether a model's dump is complete, or the time to wait for it has passed."""
        return wait.is_wait_over(self.record, model)

    def ingest(self, models: Iterable[str] | None = None) -> None:
        """List the dumps and check a sample of each.

        Args:
            models: The models whose dumps to read. The default is all. A model that has no part in this night,
                because of its `first_night` or `last_night`, is skipped.

        Raises:
            DumpError: The dump of a required model is missing or invalid. The message names every such model.
        """
        requested = self.record.models if models is None else models
        names = [name for name in requested if name in self.record.models]
        statuses = wait.wait_for_quiet_period(self.record, names)

        def ingest_dump(name: str) -> None:
            ingest.work(self.record, name, ingest.plan(self.record, name, status=statuses.get(name)))

        ingest.raise_together(ingest.process_each_model(self.record, ingest_dump, names))

    def has_outdated_dumps(self) -> bool:
        """Return whether a dump has arrived or changed since `ingest` read it."""
        return ingest.is_outdated(self.record)

    def size(self, spark: Spark | None = None) -> None:
        """Choose the number of buckets (groups of queries) and the memory from the size of the dumps.

        Args:
            spark: Spark settings in place of the config's, such as those with a connection's master.
        """
        size.work(self.record, size.plan(self.record, spark or self.config.spark))

    @contextmanager
    def open_engines(self, spark: Spark | None = None) -> Iterator[EngineProvider]:
        """Provide the engines for `compute`. Spark starts only if a stage needs it, and stops with the `with` block.

        Spark's log goes to a temporary folder. The folder is kept after a failure, since the error may refer to it.

        Args:
            spark: Spark settings in place of the config's.

        Yields:
            The engines, which several stages may share.
        """
        log_folder = Path(mkdtemp(prefix="nightfuse-"))
        connections = self.config.table_connections
        with EngineProvider(spark or self.config.spark, log_folder / "spark.log", connections=connections) as engines:
            yield engines
        shutil.rmtree(log_folder)

    def compute(self, stage: str, engines: EngineProvider) -> Skip | None:
        """Run one of `ENGINE_STAGES` from this process. After a shortage of memory, it is tried again with more.

        Args:
            stage: The stage's name.
            engines: What `open_engines` yields.

        Returns:
            A `Skip` if the stage had nothing to do.
        """
        return engine_stages.run_stage_in_process(stage, self.record, engines)

    def submit(self, stage: str, submit_job: Callable[[dict[str, str]], None]) -> Skip | None:
        """Run one of `ENGINE_STAGES` as a `spark-submit` job.

        Args:
            stage: The stage's name.
            submit_job: Submits the job with the given memory settings, and waits for it. It is not called if the
                stage has nothing to do, and it is called again with larger settings after a shortage of memory.

        Returns:
            A `Skip` if the stage had nothing to do.
        """
        return engine_stages.run_stage(stage, self.record, lambda _, sizing: submit_job(sizing.spark_conf))

    def audit(self) -> Skip | None:
        """Check the fused night and write its manifest, the record of its inputs, settings and checks.

        Returns:
            A `Skip` if nothing was fused.

        Raises:
            HeldError: The release failed a check.
        """
        draft = audit.plan(self.record)
        if isinstance(draft, Skip):
            return draft
        audit.work(self.record, draft)
        return None

    def release(self) -> Manifest | None:
        """Return the release that `audit` has passed or held, or None if the run has not got that far."""
        release = report.plan(self.record)
        return None if isinstance(release, Skip) else release

    def find_up_to_date_release(self) -> Manifest | None:
        """Return the published release if the run fused nothing because the night is up to date, or else None."""
        return report.find_up_to_date_release(self.record)

    def publish(self) -> Skip | None:
        """Make the audited release the night's current one, in one commit.

        Returns:
            A `Skip` if nothing was committed, as in a dry run.

        Raises:
            NightfuseError: The release has not passed the audit, or a dump has changed since it was read.
        """
        erasure_runs.catch_up(self.record, self.config)
        release = publish.plan(self.record)
        if isinstance(release, Skip):
            return release
        return publish.work(self.record, release)

    def is_announced(self) -> bool:
        """Return whether `mark_announced` was called for the run's present release."""
        announced = self.record.record_file(publish.Announced).find()
        release = self.release()
        return bool(announced and release and announced.manifest == release.name)

    def mark_announced(self) -> None:
        """Record that consumers were told of the release, so that a repeated task does not tell them twice."""
        draft = self.record.record_file(Draft).load()
        self.record.record_file(publish.Announced).save(publish.Announced(manifest=draft.name))

    def report(self) -> Skip | None:
        """Write the release's HTML report, whether the release was published or held.

        Returns:
            A `Skip` if the run has no release.
        """
        release = self.release()
        if release is None:
            return Skip()
        report.work(self.record, release)
        return None

    def record_failure(self, error: BaseException | str) -> None:
        """Record why the run failed, for `Project.status` and for the alert that `finish` sends."""
        alert.record_failure(self.record, error, self.config.alerts)

    def send_alert(self) -> None:
        """Tell the webhook of a recorded failure, unless it has been told already."""
        alert.work(self.record, self.config.alerts)

    def finish(self) -> None:
        """Send any alert and mark the run as ended. Call this however the other stages went."""
        try:
            self.send_alert()
            erasure_runs.catch_up(self.record, self.config)
        finally:
            self.record.finish()

    def vacuum(self) -> None:
        """Delete expired files from the store, by the retention settings that the run began with."""
        vacuum_stage.work(self.record)


def send_start_failure_alert(
    config: Config, scheduled_for: datetime, error: BaseException | str, night: date | None = None
) -> None:
    """Tell the webhook that `Project.start_run` failed, in which case there is no `NightRun` to do so.

    Args:
        config: The project's settings.
        scheduled_for: The time that the run stood for. It gives the night that the alert names if `night` is None.
        error: Why the run did not start.
        night: The night that the run was asked for, if it was given one.
    """
    night = night or config.schedule.night_at(scheduled_for)
    alert.send(config.alerts, config.name, alert.build_incident(night, error))
