"""The child process that holds the Spark application of a `driver.Driver`.

Its only argument is the file descriptor of a pipe to its parent. The parent sends one `StartRequest`, and then any
number of `EngineCall`s. The child answers each with some `Progress` messages, followed by the result or by a
`NightfuseError`. It exits when the parent closes the pipe or dies.

The module imports very little at its top, so that the JVM is launched early and the slow imports overlap with its
start.
"""

import os
import sys
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from nightfuse.errors import NightfuseError
from nightfuse.internal.connections import Handover
from nightfuse.internal.engine.spark import launch

_PROGRESS_INTERVAL_SECONDS = 0.25
# A Connect server that does not answer must not keep this process from exiting.
_CONNECT_STOP_SECONDS = 3


class StartRequest(NamedTuple):
    """A request to start Spark, with the config's `spark.master` and `spark.conf`."""

    master: str
    conf: dict[str, str]


class EngineCall(NamedTuple):
    """A request to call a method of the engine, on behalf of the named job."""

    job: str
    method: str
    arguments: tuple
    handover: Handover | None


class Progress(NamedTuple):
    """The numbers of finished tasks and of all tasks in Spark's running stages."""

    done: int
    total: int


def serve_requests(pipe: Connection) -> None:
    """Start Spark and answer the parent's requests.

    The requests run on a second thread. This thread keeps sending progress meanwhile, and so notices immediately when
    the parent has gone.

    Raises:
        EOFError: The parent has closed the pipe, which is the normal way to end.
        ConnectionError: The parent has closed the pipe during a request.
    """
    # This import must be complete before the second thread begins, because PySpark's modules import each other.
    import pyspark.sql  # noqa: F401

    pool = ThreadPoolExecutor(1)
    start_request = pipe.recv()
    starting = pool.submit(_start_spark, start_request)

    # These imports run while the JVM starts. Otherwise PySpark would import pandas just afterwards, and the first call
    # would import the jobs.
    import pandas  # noqa: F401

    from nightfuse.internal.engine.jobs import compaction, fusion  # noqa: F401
    from nightfuse.internal.engine.spark.engine import SparkEngine
    from nightfuse.internal.engine.spark.local_mode import create_engine

    spark = _wait_for_result(pipe, starting, job="start", spark=None)
    has_started = not isinstance(spark, NightfuseError)

    def call_engine(call: EngineCall) -> Any:
        create = SparkEngine if launch.is_connect(start_request.master) else create_engine
        return getattr(create(spark, call.job, call.handover), call.method)(*call.arguments)

    try:
        # After a failed start this process also waits, so that the parent can still find and kill its JVM.
        pipe.send(None if has_started else spark)
        while True:
            call = pipe.recv()
            pipe.send(_wait_for_result(pipe, pool.submit(call_engine, call), call.job, spark))
    finally:
        # A JVM ends with this process, but a Connect server would keep the session and its jobs.
        if has_started and launch.is_connect(start_request.master):
            stopping = ThreadPoolExecutor(1).submit(spark.stop)
            wait([stopping], _CONNECT_STOP_SECONDS)


def _start_spark(request: StartRequest) -> Any:
    """Return a Spark Connect session, or else a Spark context, whose master and settings are in PYSPARK_SUBMIT_ARGS."""
    if not launch.is_connect(request.master):
        from pyspark import SparkContext  # A client for Spark Connect alone does not have this class.

        return SparkContext(appName="nightfuse")
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.appName("nightfuse").remote(request.master).getOrCreate()
    for key, value in request.conf.items():
        try:
            spark.conf.set(key, value)
        except Exception:
            # Spark's own message is dropped because it shows the value, which may be a secret.
            raise NightfuseError(
                f"The Spark Connect server refused {key} from `spark.conf`. Fix its value, or set it on the server."
            ) from None
    return spark


def _wait_for_result(pipe: Connection, future: Future, job: str, spark: Any) -> Any:
    """Send progress until a request has finished, and return its result or its failure as a `NightfuseError`."""
    from nightfuse.internal.engine.protocol import classify_job_failure

    while not wait([future], _PROGRESS_INTERVAL_SECONDS).done:
        pipe.send(_read_progress(spark))
    error = future.exception()
    if error is None:
        return future.result()
    if isinstance(error, NightfuseError):
        return error
    # The traceback goes to Spark's log file, and the parent gets a short message.
    traceback.print_exception(error)
    return classify_job_failure(job, "".join(traceback.format_exception_only(error)))


def _read_progress(spark: Any) -> Progress:
    """Return the progress of the running stages, or two zeros if it is unknown."""
    try:
        tracker = spark.statusTracker()
        stage_infos = [tracker.getStageInfo(stage_id) for stage_id in tracker.getActiveStageIds()]
    except Exception:
        # There is no context yet, or it is a Connect session, which has no tracker, or the JVM is exiting.
        return Progress(0, 0)
    stages = [stage for stage in stage_infos if stage]
    return Progress(sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages))


if __name__ == "__main__":
    # The module imports itself so that pickled messages name it. The parent could not find `__main__.Progress`.
    from nightfuse.internal.engine.spark import driver_process

    try:
        driver_process.serve_requests(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        # A normal exit would wait for the thread that may still be running a job.
        os._exit(0)
