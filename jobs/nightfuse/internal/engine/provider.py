"""Handing out an engine for each job of a command.

An engine (`protocol.Engine`) runs the tasks of a job, such as fusion, on threads or on Spark. Spark takes seconds to
start. It is therefore started only when a job needs it, and kept for the jobs that follow.
"""

from pathlib import Path
from threading import Thread
from typing import Self

from nightfuse.internal.config.schema import Spark
from nightfuse.internal.connections import TableConnections
from nightfuse.internal.engine.local import LocalEngine
from nightfuse.internal.engine.protocol import Engine, ProgressCallback, ignore_progress
from nightfuse.internal.engine.resources import Platform
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.spark.driver import Driver

# Spark gets this long to release its executors and remove its scratch folders before it is killed.
_SHUTDOWN_SECONDS = 10


class EngineProvider:
    """A source of engines that owns the Spark driver. Use it in a `with` statement, which stops Spark at the end.

    Args:
        spark: The config's `spark` section.
        log_file: The file that Spark's output is appended to.
        on_progress: Is called with the numbers of finished tasks and of all tasks while a job runs.
        connections: The Airflow Connections that Spark's executors get, if the jobs belong to a config.
    """

    def __init__(
        self,
        spark: Spark,
        log_file: Path,
        on_progress: ProgressCallback = ignore_progress,
        connections: TableConnections | None = None,
    ) -> None:
        self._connections = connections
        self.spark = spark
        self.log_file = log_file
        self._on_progress = on_progress
        self._driver: Driver | None = None
        self._shutdown_thread: Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        self.stop(gently=error_type is not KeyboardInterrupt)
        if self._shutdown_thread:
            self._shutdown_thread.join()

    def get(self, sizing: Sizing, job: str) -> Engine:
        """Return an engine for a job, starting or restarting Spark if necessary.

        Args:
            sizing: Says whether the job runs on threads or on Spark, and how much memory it needs.
            job: The job's name, for error messages and Spark's UI.

        Raises:
            NightfuseError: Spark cannot be started.
        """
        if sizing.resources.platform is Platform.THREADS:
            return LocalEngine(sizing.tasks_at_once, job, self._on_progress)
        # Spark's memory is fixed once the JVM has started, so a job that needs more also needs a new JVM.
        if self._driver and not self._driver.sizing.covers(sizing):
            self.stop()
        if self._driver is None:
            self._driver = Driver(self.spark, sizing, self.log_file, self._on_progress)
        return self._driver.create_engine(job, self._connections)

    def stop_in_background(self) -> None:
        """Stop Spark on another thread after the last job, so that it frees its executors while the caller goes on."""
        self._shutdown_thread = Thread(target=self.stop)
        self._shutdown_thread.start()

    def stop(self, gently: bool = True) -> None:
        """Stop Spark if it is running. A later call of `get` starts it again.

        Args:
            gently: Whether Spark gets time to clean up. Otherwise it is killed immediately.
        """
        driver = self._driver
        self._driver = None
        if driver:
            driver.stop(timeout_seconds=_SHUTDOWN_SECONDS if gently else 0)
