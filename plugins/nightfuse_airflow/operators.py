"""The sensor that waits for a dump, and the operator for a stage that runs on an engine."""

import shutil
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, BaseSensorOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.spark import launch
from nightfuse_airflow.failures import no_retry_on_bad_input
from nightfuse_airflow.spark_submit import StageHook, spark_for

if TYPE_CHECKING:
    from nightfuse.internal.engine.sizing import Sizing
    from nightfuse.internal.stages.outcomes import Skip
    from nightfuse.internal.store.runs import Run


class DumpSensor(BaseSensorOperator):
    """Holds no worker between looks. It ends at the run's own deadline, and leaves the verdict to `ingest`."""

    template_fields = ("run",)

    def __init__(self, *, run: Any, model: str, **kwargs: Any) -> None:
        super().__init__(mode="reschedule", poke_interval=30, **kwargs)
        self.run, self.model = run, model

    def poke(self, context: Context) -> bool:
        from nightfuse.internal.stages.wait import is_wait_over
        from nightfuse.internal.store.runs import Run

        return is_wait_over(Run.load(self.run), self.model)


class EngineStage(BaseOperator):
    """Runs the stage that has this task's name, as `size` has sized it. With nothing to do, it starts no JVM."""

    template_fields = ("run",)

    def __init__(self, *, run: Any, spark: Spark, **kwargs: Any) -> None:
        # Backfills ignore the DAG's limit on active runs, so the limit that keeps JVMs few is set on the task.
        kwargs.setdefault("max_active_tis_per_dag", 1)
        kwargs.setdefault("execution_timeout", timedelta(minutes=spark.timeout_minutes))
        super().__init__(**kwargs)
        self.run, self._spark = run, spark
        self._hook: StageHook | None = None

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        from nightfuse.internal.store.runs import Run

        if skip := self._attend(self.task_id, Run.load(self.run)):
            raise AirflowSkipException(str(skip))

    def _catch_up(self, run: "Run", context: Context) -> bool:
        """In a task that was cleared after a dump had been mended, redo the stages before it. Whether it did."""
        from nightfuse.internal.stages import engine_stages, ingest, pipeline

        if context["ti"].try_number == 1 or not ingest.is_outdated(run):
            return False
        self.log.info("A dump has changed since this run read it, so the night is read and fused again.")
        pipeline.read_dumps(run, spark_for(run, self._spark))
        for stage in engine_stages.STAGES:
            self._attend(stage, run)
        return True

    def _attend(self, stage: str, run: "Run") -> "Skip | None":
        from nightfuse.internal.engine.provider import EngineProvider
        from nightfuse.internal.stages import engine_stages

        spark = spark_for(run, self._spark)
        if run.engine != "local" and not launch.is_connect(spark.master):
            return engine_stages.run_stage(stage, run, lambda _, sizing: self._submit(stage, run, spark.master, sizing))
        logs = mkdtemp(prefix="nightfuse-")
        with EngineProvider(spark, Path(logs, "spark.log")) as engines:
            skip = engine_stages.run_stage_in_process(stage, run, engines)
        shutil.rmtree(logs)  # after a failure it stays, since the message names it
        return skip

    def _submit(self, stage: str, run: "Run", master: str, sizing: "Sizing") -> None:
        with launch.temporary_properties_file(master, sizing.spark_conf | self._spark.conf) as conf:
            self._hook = StageHook(stage, run, self._spark.model_copy(update={"master": master}), conf)
            self._hook.perform()

    def on_kill(self) -> None:
        if self._hook:
            self._hook.on_kill()
