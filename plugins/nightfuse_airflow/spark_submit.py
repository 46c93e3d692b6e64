"""Hand a stage to `spark-submit`, through the provider's hook."""

import os
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

import psutil
from airflow.providers.apache.spark.hooks.spark_connect import SparkConnectHook
from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.sdk import Connection
from airflow.sdk.configuration import get_custom_secret_backend
from airflow.sdk.exceptions import AirflowException, AirflowNotFoundException

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine import process_tree
from nightfuse.internal.engine.spark import launch

if TYPE_CHECKING:
    from nightfuse.internal.store.runs import Run

_CONNECTION = "nightfuse_spark"
# An empty file in the store, written once a task has found a Spark connection.
_CONNECTION_USED = "spark-connection-used"


def _connection(run: "Run", spark: Spark) -> Connection:
    """Look up the Spark connection, or make one from `spark.master` if the table does not use a connection.

    The provider would take a missing connection to mean YARN, so it is looked up here.

    Raises:
        TransientError: The connection was not found, but it may exist.
    """
    name = spark.connection or _CONNECTION
    try:
        connection = Connection.get(name)
    except AirflowNotFoundException:
        _require_fallback_is_safe(run, spark)
        return Connection(conn_id=name, conn_type="spark", host=spark.master)
    if not run.store.exists(_CONNECTION_USED):
        run.store.write(_CONNECTION_USED, b"")
    return connection


def _require_fallback_is_safe(run: "Run", spark: Spark) -> None:
    """Check that a connection which Airflow did not find is really absent, and that the table can do without it.

    Airflow also answers "not found" when a secrets backend or its API server fails. The worker's backend can be
    asked directly. A failure on the API server is invisible here, so the store remembers that a connection was used.

    Raises:
        TransientError: Using `spark.master` could run a cluster's job on the Airflow worker.
    """
    if spark.connection:
        raise TransientError(
            f"Airflow found no connection {spark.connection!r}, which `spark.connection` names. Check that Airflow's "
            "secrets backend is up, or add the connection with the type Spark and the master, such as "
            "spark://host:7077, as its host."
        )
    try:
        backend = get_custom_secret_backend(worker_mode=True)
        is_absent = backend is None or backend.get_connection(conn_id=_CONNECTION) is None
    except Exception as error:  # Each backend has its own errors, and their text could hold a secret.
        raise TransientError(
            f"Airflow's secrets backend failed with {type(error).__name__} when it was asked for the connection "
            f"{_CONNECTION!r}, so the Spark master is unknown. Check that the backend is up and accepts this worker."
        ) from None
    if not is_absent:
        raise TransientError(f"Airflow's secrets backend briefly failed to find {_CONNECTION!r}. Run the task again.")
    if run.store.exists(_CONNECTION_USED):
        raise TransientError(
            f"Airflow found no connection {_CONNECTION!r}, although this table has used a Spark connection before. "
            "Check that Airflow's secrets backend and API server are up. To use `spark.master` from now on, delete "
            f"the file {run.store.locate(_CONNECTION_USED)}."
        )


def spark_for(run: "Run", spark: Spark) -> Spark:
    """The settings with the connection's master, where there is one and the run needs it."""
    if run.engine == "local":
        return spark
    connection = _connection(run, spark)
    if not connection.host:
        raise NightfuseError(f"The connection {connection.conn_id!r} names no master. Give the master as its host.")
    if connection.conn_type == "spark_connect":
        return spark.model_copy(update={"master": SparkConnectHook(connection.conn_id).get_connection_url()})
    launch.require_client_mode(connection.extra_dejson.get("deploy-mode"), f"The connection {connection.conn_id!r}")
    whole = connection.conn_type == "spark" and ("://" in connection.host or not connection.port)
    master = connection.host if whole else f"{connection.conn_type}://{connection.host}"
    if "k8s" in master and not _has_kubernetes():  # the provider goes by these letters, wherever they stand
        raise NightfuseError(
            "A master with k8s in it needs Airflow's Kubernetes provider. Install the extra [kubernetes]."
        )
    return spark.model_copy(update={"master": f"{master}:{connection.port}" if connection.port else master})


def _has_kubernetes() -> bool:
    with suppress(ModuleNotFoundError):
        return find_spec("airflow.providers.cncf.kubernetes") is not None
    return False


class StageHook(SparkSubmitHook):
    def __init__(self, stage: str, run: "Run", spark: Spark, properties_file: str) -> None:
        self.run, self.spark, self.job, self.killed = run, spark, run.job_name(stage), False
        arguments = [stage, run.location, spark.master]
        super().__init__(properties_file=properties_file, application_args=arguments, name=f"nightfuse {self.job}")

    def get_connection(self, conn_id: str) -> Connection:  # type: ignore[override]
        return _connection(self.run, self.spark)

    def perform(self) -> None:
        from nightfuse.internal.engine.protocol import classify_job_failure
        from nightfuse.internal.stages import submit

        failure, master = self.run.record_file(submit.Failure), self.spark.master
        failure.delete()
        launch.require_reachable_master(master)
        path = os.pathsep.join([str(launch.find_spark_home() / "bin"), os.environ.get("PATH", "")])
        try:
            self.submit(submit.__file__, env=os.environ | launch.build_environment(master) | {"PATH": path})
        except AirflowException as error:
            if self.killed:
                raise
            told = failure.find()
            raise told.error if told else classify_job_failure(self.job, str(error)) from None

    def on_kill(self) -> None:
        """The provider ends the JVM, but not the Python driver and the workers below it."""
        self.killed = True
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                if self.run.location in child.cmdline():
                    process_tree.kill_children(child.pid)
        super().on_kill()
