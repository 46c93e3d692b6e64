"""The sensor that waits for a dump, and the operator that submits a Spark stage."""

import os
from datetime import timedelta
from typing import Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import BaseSensorOperator, Connection, Context
from airflow.sdk.exceptions import AirflowException, AirflowNotFoundException, AirflowSkipException

from nightfuse.config.project import Spark
from nightfuse.engine import launch
from nightfuse.errors import NightfuseError, TransientError
from nightfuse_airflow.failures import no_retry_on_bad_input

_CONNECTION = "nightfuse_spark"


class DumpSensor(BaseSensorOperator):
    """Holds no worker between looks. It ends at the run's own deadline, and leaves the verdict to `ingest`."""

    template_fields = ("run",)

    def __init__(self, *, run: Any, model: str, **kwargs: Any) -> None:
        super().__init__(mode="reschedule", poke_interval=30, **kwargs)
        self.run, self.model = run, model

    def poke(self, context: Context) -> bool:
        from nightfuse.stages.wait import wait
        from nightfuse.store.runs import Run

        return wait(Run.load(self.run), self.model)


class _Hook(SparkSubmitHook):
    def __init__(self, spark: Spark, **kwargs: Any) -> None:
        # The provider takes a missing connection to mean YARN, so the connection is looked up here.
        name = spark.connection or _CONNECTION
        try:
            self._given = Connection.get(name)
        except AirflowNotFoundException:
            if spark.connection:
                raise NightfuseError(
                    f"Airflow has no connection {name!r}, which `spark.connection` names. Add it with the type Spark "
                    "and the master, such as spark://host:7077, as its host."
                ) from None
            self._given = Connection(conn_id=name, conn_type="spark", host=spark.master)
        super().__init__(**kwargs)
        if not self._given.host:
            raise NightfuseError(f"The connection {name!r} names no master. Give the master as its host.")

    @property
    def master(self) -> str:
        return self._connection["master"]

    def get_connection(self, conn_id: str) -> Connection:  # type: ignore[override]
        return self._given

    def _get_spark_binary_path(self) -> list[str]:
        # With a properties file, Spark reads the cluster's spark-defaults.conf only when told to.
        return [str(launch.spark_home() / "bin/spark-submit"), "--load-spark-defaults"]

    def submit(self, application: str = "", **kwargs: Any) -> str | None:
        return super().submit(application, env=os.environ | launch.environment(self.master), **kwargs)

    def on_kill(self) -> None:
        if self._submit_sp and self._submit_sp.poll() is None:
            launch.kill_children(self._submit_sp.pid)
        super().on_kill()


def master_of(spark: Spark) -> str:
    return _Hook(spark).master


class SparkStage(SparkSubmitOperator):
    """Submits the stage that has this task's name, sized by `size`. Starts no JVM if the stage has nothing to do."""

    template_fields = (*SparkSubmitOperator.template_fields, "run")

    def __init__(self, *, run: Any, spark: Spark, **kwargs: Any) -> None:
        # Backfills ignore the DAG's limit on active runs, so the limit that keeps JVMs few is set on the task.
        kwargs.setdefault("max_active_tis_per_dag", 1)
        kwargs.setdefault("execution_timeout", timedelta(minutes=spark.timeout_minutes))
        super().__init__(durable=False, **kwargs)
        self.run, self._spark = run, spark

    def _get_hook(self) -> SparkSubmitHook:
        return _Hook(
            self._spark,
            conf=self.conf,
            properties_file=self.properties_file,
            application_args=self.application_args,
            name=f"nightfuse-{self.task_id}",
        )

    @no_retry_on_bad_input()
    def execute(self, context: Context) -> None:
        from nightfuse.stages import size, submit
        from nightfuse.store.runs import Run

        run = Run.load(self.run)
        has_work, _ = submit.JOBS[self.task_id]
        if not has_work(run):
            raise AirflowSkipException("There is nothing to do.")
        run.drop("failure")
        self.application, self.application_args = submit.__file__, [self.task_id, run.location]
        self.conf = {key: value for key, value in size.planned(run).conf.items() if key not in self._spark.conf}
        with launch.properties_file(self._spark.conf) as self.properties_file:
            try:
                super().execute(context)
            except AirflowException as error:
                failure = run.peek("failure", submit.Failure)
                if failure.memory if failure else submit.ran_out_of_memory(str(error)):
                    size.grow(run)
                if failure:
                    raise (TransientError if failure.passing else NightfuseError)(failure.message) from None
                raise
