"""The process that holds Spark's session for a `Driver`. It imports little before the JVM is on its way."""

import os
import sys
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from nightfuse.errors import NightfuseError
from nightfuse.internal.engine.spark import launch


class Progress(NamedTuple):
    done: int
    total: int


def _start(builder: Any, master: str, conf: dict[str, str]) -> Any:
    if not launch.is_connect(master):
        return builder.getOrCreate()
    spark = builder.remote(master).getOrCreate()
    for key, value in conf.items():
        try:
            spark.conf.set(key, value)
        except Exception:  # its message would show the value
            raise NightfuseError(
                f"The Connect server does not take {key} as `spark.conf` gives it. Set it there."
            ) from None
    return spark


def _progress(spark: Any) -> Progress:
    with suppress(Exception):  # Connect has no tracker, and the JVM may be going away
        tracker = spark.sparkContext.statusTracker()
        stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
        return Progress(sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages))
    return Progress(0, 0)


def _serve(pipe: Connection) -> None:
    """Calls run on another thread, so that this one notices at once when the other end has gone."""
    pool, spark = ThreadPoolExecutor(1), None

    def result(job: str, future: Future) -> Any:
        while not wait([future], 0.25).done:
            pipe.send(_progress(spark))
        if (error := future.exception()) is None:
            return future.result()
        if isinstance(error, NightfuseError):
            return error
        traceback.print_exception(error)
        return classify_job_failure(job, "".join(traceback.format_exception_only(error)))

    def call(job: str, method: str, arguments: tuple) -> Any:
        return getattr(SparkEngine(started, job), method)(*arguments)

    from pyspark.sql import SparkSession

    master, conf = pipe.recv()
    starting = pool.submit(_start, SparkSession.builder.appName("nightfuse"), master, conf)
    # While the JVM starts. PySpark would import pandas just afterwards.
    import pandas  # noqa: F401

    from nightfuse.internal.engine.protocol import classify_job_failure
    from nightfuse.internal.engine.spark.engine import SparkEngine

    spark = started = result("start", starting)
    try:
        pipe.send(started if isinstance(started, NightfuseError) else None)
        while True:
            request = pipe.recv()
            pipe.send(result(request[0], pool.submit(partial(call, *request))))
    finally:
        # Otherwise the server would keep the session and its jobs.
        if launch.is_connect(master) and not isinstance(started, NightfuseError):
            wait([ThreadPoolExecutor(1).submit(started.stop)], 3)


if __name__ == "__main__":
    from nightfuse.internal.engine.spark import (
        driver_process,  # so that what it pickles names this module, and not `__main__`
    )

    try:
        driver_process._serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
