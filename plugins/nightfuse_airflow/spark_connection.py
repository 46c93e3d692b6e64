"""Find the Spark master that a task has to use.

An Airflow connection names the master. It is the connection in the setting `spark.connection`, or else the one called
`nightfuse_spark`. If neither exists, the task uses the config's setting `spark.master`, which by default is the Airflow
worker itself.
"""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

from airflow.providers.apache.spark.hooks.spark_connect import SparkConnectHook
from airflow.sdk import Connection

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.spark import launch
from nightfuse_airflow.compat import AirflowNotFoundException, get_custom_secret_backend

if TYPE_CHECKING:
    from nightfuse.night_run import NightRun

_DEFAULT_CONNECTION = "nightfuse_spark"
# This empty file is written to the store once a task has found a Spark connection.
_CONNECTION_USED_FILE = "spark-connection-used"


def resolve_spark_settings(run: NightRun) -> Spark:
    """Return the config's Spark settings with the connection's master. A run on the local engine needs no lookup.

    Raises:
        TransientError: The connection was not found, but it may exist.
        NightfuseError: The connection cannot be used.
    """
    spark = run.config.spark
    if run.record.engine == "local":
        return spark
    return spark.model_copy(update={"master": _read_master(find_connection(run))})


def find_connection(run: NightRun) -> Connection:
    """Look up the Spark connection, or make one from `spark.master` if the table does not use a connection.

    Raises:
        TransientError: The connection was not found, but it may exist.
    """
    spark = run.config.spark
    name = spark.connection or _DEFAULT_CONNECTION
    try:
        connection = Connection.get(name)
    except AirflowNotFoundException:
        _require_fallback_is_safe(run)
        return Connection(conn_id=name, conn_type="spark", host=spark.master)
    store = run.record.store
    if not store.exists(_CONNECTION_USED_FILE):
        store.write(_CONNECTION_USED_FILE, b"")
    return connection


def _require_fallback_is_safe(run: NightRun) -> None:
    """Check that a connection which Airflow did not find is really absent, and that the table can do without it.

    Airflow also answers "not found" when a secrets backend or its API server fails. The worker's backend can be
    asked directly. A failure on the API server is invisible here, so the store remembers that a connection was used.

    Raises:
        TransientError: Using `spark.master` could run a cluster's job on the Airflow worker.
    """
    configured_name = run.config.spark.connection
    if configured_name:
        raise TransientError(
            f"Airflow found no connection {configured_name!r}, which `spark.connection` names. Check that Airflow's "
            "secrets backend is up, or add the connection with the type Spark and the master, such as "
            "spark://host:7077, as its host."
        )
    try:
        backend = get_custom_secret_backend(worker_mode=True)
        is_absent = backend is None or backend.get_connection(conn_id=_DEFAULT_CONNECTION) is None
    except Exception as error:  # Each backend has its own errors, and their text could hold a secret.
        raise TransientError(
            f"Airflow's secrets backend failed with {type(error).__name__} when it was asked for the connection "
            f"{_DEFAULT_CONNECTION!r}, so the Spark master is unknown. Check that the backend is up and accepts this "
            "worker."
        ) from None
    if not is_absent:
        raise TransientError(
            f"Airflow's secrets backend briefly failed to find {_DEFAULT_CONNECTION!r}. Run the task again."
        )
    store = run.record.store
    if store.exists(_CONNECTION_USED_FILE):
        raise TransientError(
            f"Airflow found no connection {_DEFAULT_CONNECTION!r}, although this table has used a Spark connection "
            "before. Check that Airflow's secrets backend and API server are up. To use `spark.master` from now on, "
            f"delete the file {store.locate(_CONNECTION_USED_FILE)}."
        )


def _read_master(connection: Connection) -> str:
    """Return the master's URL, such as `spark://host:7077`, after checking that nightfuse can use the connection."""
    if not connection.host:
        raise NightfuseError(f"The connection {connection.conn_id!r} names no master. Give the master as its host.")
    if connection.conn_type == "spark_connect":
        return SparkConnectHook(connection.conn_id).get_connection_url()
    launch.require_client_mode(connection.extra_dejson.get("deploy-mode"), f"The connection {connection.conn_id!r}")

    # Airflow splits a connection that was given as a URI, such as spark://host:7077, into a type, a host and a port.
    # The scheme then has to be put back. Otherwise the host is the master as it was typed, such as `yarn`.
    host_is_master = connection.conn_type == "spark" and ("://" in connection.host or not connection.port)
    master = connection.host if host_is_master else f"{connection.conn_type}://{connection.host}"
    # The Spark provider assumes Kubernetes if "k8s" appears anywhere in the master, even inside a host's name.
    if "k8s" in master and not _has_kubernetes_provider():
        raise NightfuseError(
            "A master with k8s in it needs Airflow's Kubernetes provider. Install the extra [kubernetes]."
        )
    return f"{master}:{connection.port}" if connection.port else master


def _has_kubernetes_provider() -> bool:
    try:
        return find_spec("airflow.providers.cncf.kubernetes") is not None
    except ModuleNotFoundError:  # `find_spec` raises this if the parent package is missing too.
        return False
