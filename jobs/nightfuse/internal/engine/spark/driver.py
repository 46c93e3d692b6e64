"""Starting Spark's driver in a child process, and using it as an engine from this one.

PySpark starts one JVM for each Python process, with a fixed heap and with its output on that process's terminal. With
the driver in a child process, nightfuse can send the output to a log file, start Spark again with more memory, and end
it immediately.

The child runs `driver_process`, which describes the messages that pass between it and this process. `engine.provider`
creates the `Driver` when a job first needs Spark.
"""

import logging
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from nightfuse.errors import NightfuseError, OutOfMemoryError, TransientError
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.connections import TableConnections, prepare_handover
from nightfuse.internal.engine.protocol import Batches, Engine, Packet, ProgressCallback, T, Tasks, ignore_progress
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.spark import driver_process, launch
from nightfuse.internal.engine.spark.driver_process import EngineCall, Progress, StartRequest

log = logging.getLogger("nightfuse.spark")


class Driver:
    """A running Spark driver. Creating one starts Spark and waits until it is ready, and `stop` ends it.

    Args:
        settings: The config's `spark` section.
        sizing: The cores and memory to request. It stays available as an attribute.
        log_file: The file that Spark's output is appended to.
        on_progress: Is called with the numbers of finished tasks and of all tasks while a call runs, and with two
            zeros when the call is over.

    Raises:
        TransientError: The master is unreachable.
        NightfuseError: Spark did not start for another reason.
    """

    def __init__(
        self, settings: Spark, sizing: Sizing, log_file: Path, on_progress: ProgressCallback = ignore_progress
    ) -> None:
        self.sizing = sizing
        self._log_file = log_file
        self._on_progress = on_progress

        started_at = time.monotonic()
        environment = _build_child_environment(settings)
        address = launch.strip_connect_parameters(settings.master)
        launch.require_reachable_master(address)
        log.info("starting Spark on %s; its log is %s", address, log_file)
        with launch.temporary_properties_file(settings.master, sizing.spark_conf | settings.conf) as properties_file:
            if not launch.is_connect(settings.master):
                # PySpark passes these arguments to `spark-submit` when it starts the JVM.
                arguments = ["--master", settings.master, "--properties-file", properties_file, "pyspark-shell"]
                environment["PYSPARK_SUBMIT_ARGS"] = shlex.join(arguments)
            self._process, self._pipe = _start_child(environment, log_file)
            self._start_session(settings, address)
        log.info("started in %.1f s", time.monotonic() - started_at)

    def create_engine(self, job: str, connections: TableConnections | None = None) -> Engine:
        """Return an engine that runs on this driver. The job's name appears in error messages and in Spark's UI."""
        return _RemoteEngine(self, job, connections)

    def send_request(self, job: str, request: StartRequest | EngineCall) -> Any:
        """Send a request to the child process, report its progress, and return its result.

        Raises:
            OutOfMemoryError: The child process has disappeared, which is what a kill for lack of memory looks like.
            NightfuseError: The request failed in the child process.
        """
        try:
            self._pipe.send(request)
            reply = self._pipe.recv()
            while isinstance(reply, Progress):
                self._on_progress(reply.done, reply.total)
                reply = self._pipe.recv()
        except (EOFError, OSError):
            reply = OutOfMemoryError(f"The job `{job}` failed: Spark's driver exited unexpectedly.")
        self._on_progress(0, 0)
        if isinstance(reply, TransientError):
            raise type(reply)(*reply.args, f"\nSee {self._log_file}.")
        if isinstance(reply, NightfuseError):
            raise reply
        return reply

    def stop(self, timeout_seconds: float) -> None:
        """Stop Spark, and kill whatever is still running after `timeout_seconds`."""
        # The import is here because psutil is only installed with the extra [spark].
        from nightfuse.internal.engine.process_tree import ensure_tree_exits

        with ensure_tree_exits(self._process, timeout_seconds):
            # The child exits when its pipe closes. The JVM then stops Spark and removes its scratch folders.
            self._pipe.close()

    def _start_session(self, settings: Spark, address: str) -> None:
        """Have the child process start Spark, and kill it if that fails or is interrupted."""
        try:
            self.send_request("start", StartRequest(settings.master, settings.conf))
        except BaseException as error:
            self.stop(timeout_seconds=0)
            if isinstance(error, TransientError):
                # The master is reachable, so the cause is most likely a setting, and a retry would not help.
                raise NightfuseError(f"{launch.describe_start_failure(address)} See {self._log_file}.") from None
            raise


@dataclass(frozen=True)
class _RemoteEngine:
    """An implementation of `protocol.Engine` that forwards every call to the engine in the child process."""

    driver: Driver
    job: str
    connections: TableConnections | None

    def count_task_slots(self) -> int:
        return self._call("count_task_slots")

    def map(self, tasks: Tasks[T]) -> list[T]:
        return self._call("map", tasks)

    def shuffle(
        self, senders: Tasks[Iterable[Packet]], buckets: int, receive: Callable[[int, Iterable[Packet]], T]
    ) -> list[T]:
        return self._call("shuffle", senders, buckets, receive)

    def join(self, wanted: Tasks[Batches], texts: Tasks[Batches], receive: Callable[[int, Batches], T]) -> list[T]:
        return self._call("join", wanted, texts, receive)

    def _call(self, method: str, *arguments: Any) -> Any:
        handover = prepare_handover(self.connections) if self.connections else None
        return self.driver.send_request(self.job, EngineCall(self.job, method, arguments, handover))


def _build_child_environment(settings: Spark) -> dict[str, str]:
    """Return this process's environment, changed so that PySpark starts as the settings say."""
    environment = dict(os.environ)
    # SPARK_REMOTE would make PySpark use that Connect server instead of `spark.master`.
    environment.pop("SPARK_REMOTE", None)
    environment |= launch.build_environment(settings.master)
    # `spark-submit` turns this setting into the variable for the applications that it starts. Here the application
    # starts `spark-submit`, so the setting would be ignored.
    worker_python = (launch.read_spark_defaults() | settings.conf).get("spark.pyspark.python")
    if worker_python:
        environment["PYSPARK_PYTHON"] = worker_python.strip()
    return environment


def _start_child(environment: dict[str, str], log_file: Path) -> tuple[subprocess.Popen, Connection]:
    """Start `driver_process`, and return the process and this side's end of a pipe to it."""
    log_file.parent.mkdir(parents=True, exist_ok=True)
    parent_end, child_end = Pipe()
    # This process must close its copy of the child's end, or it would never notice that the child has died.
    with child_end, log_file.open("ab") as output:
        process = subprocess.Popen(
            # -P keeps files in the working directory from shadowing installed modules.
            [sys.executable, "-P", "-m", driver_process.__name__, str(child_end.fileno())],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[child_end.fileno()],
            # In a session of its own, the child does not get the terminal's Ctrl-C. This process stops it instead.
            start_new_session=True,
        )
    return process, parent_end
