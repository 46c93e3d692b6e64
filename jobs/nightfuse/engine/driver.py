"""Spark's driver, in a process of its own.

PySpark starts one JVM for each process, with a fixed heap and on that process's terminal. From outside, the JVM can
be given a log file, be started again with more memory, and be ended at once.
"""

import logging
import os
import shlex
import subprocess
import sys
import time
import traceback
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NamedTuple, cast

from nightfuse.config.project import Spark
from nightfuse.engine import launch
from nightfuse.engine.protocol import Engine, failure_of
from nightfuse.engine.sizing import Sizing
from nightfuse.errors import NightfuseError, OutOfMemoryError, TransientError

log = logging.getLogger("nightfuse.spark")


class Progress(NamedTuple):
    done: int
    total: int


class Driver:
    def __init__(self, settings: Spark, sizing: Sizing, log_file: Path) -> None:
        master, began = settings.master, time.monotonic()
        self.sizing, self.progress, self._log_file = sizing, Progress(0, 0), log_file
        environment = {name: value for name, value in os.environ.items() if name != "SPARK_REMOTE"}
        environment |= launch.environment(master)
        if python := (launch.defaults() | settings.conf).get("spark.pyspark.python"):
            environment["PYSPARK_PYTHON"] = python.strip()  # as spark-submit does for the applications that it starts
        address = master.partition("/;")[0]  # what follows can hold a token
        launch.require_listening(address)
        log.info("starting Spark on %s; its log is %s", address, log_file)
        log_file.parent.mkdir(parents=True, exist_ok=True)
        self._pipe, theirs = Pipe()
        with launch.properties_file(master, sizing.conf | settings.conf) as conf, log_file.open("ab") as output, theirs:
            if not launch.is_connect(master):
                arguments = ["--master", master, "--properties-file", conf, "pyspark-shell"]
                environment["PYSPARK_SUBMIT_ARGS"] = shlex.join(arguments)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches us alone
            )
            theirs.close()
            try:
                self._ask("start", settings)
            except BaseException as error:
                self.stop(gently=False)
                if isinstance(error, TransientError):
                    raise NightfuseError(f"{launch.no_start(address)} See {log_file}.") from None
                raise
        log.info("started in %.1f s", time.monotonic() - began)

    def engine(self, job: str) -> Engine:
        return cast(Engine, _Remote(self, job))

    def _ask(self, job: str, request: object) -> Any:
        try:
            self._pipe.send(request)
            while isinstance(answer := self._pipe.recv(), Progress):
                self.progress = answer
        except (EOFError, OSError):
            answer = OutOfMemoryError(f"The job `{job}` failed: Spark's driver is gone.")
        self.progress = Progress(0, 0)
        if isinstance(answer, TransientError):
            raise type(answer)(*answer.args, f"\nSee {self._log_file}.")
        if isinstance(answer, NightfuseError):
            raise answer
        return answer

    def stop(self, gently: bool = True) -> None:
        """Once its pipe closes the driver leaves, and the JVM then stops Spark and removes its scratch folders."""
        from nightfuse.engine.processes import ending  # psutil comes with Spark

        with ending(self._process, patience=10 if gently else 0):
            self._pipe.close()


@dataclass(frozen=True)
class _Remote:
    driver: Driver
    job: str

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: self.driver._ask(self.job, (self.job, method, arguments))


def _start(builder: Any, settings: Spark) -> Any:
    if not launch.is_connect(settings.master):
        return builder.getOrCreate()
    spark = builder.remote(settings.master).getOrCreate()
    for key, value in settings.conf.items():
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
        return failure_of(job, "".join(traceback.format_exception_only(error)))

    def call(job: str, method: str, arguments: tuple) -> Any:
        return getattr(SparkEngine(started, job), method)(*arguments)

    from pyspark.sql import SparkSession

    starting = pool.submit(_start, SparkSession.builder.appName("nightfuse"), settings := pipe.recv())
    # While the JVM starts. PySpark would import pandas just afterwards.
    import pandas  # noqa: F401

    from nightfuse.engine.spark import SparkEngine

    spark = started = result("start", starting)
    try:
        pipe.send(started if isinstance(started, NightfuseError) else None)
        while True:
            request = pipe.recv()
            pipe.send(result(request[0], pool.submit(partial(call, *request))))
    finally:
        # Otherwise the server would keep the session and its jobs.
        if launch.is_connect(settings.master) and not isinstance(started, NightfuseError):
            wait([ThreadPoolExecutor(1).submit(started.stop)], 3)


if __name__ == "__main__":
    from nightfuse.engine import driver  # so that what it pickles names this module, and not `__main__`

    try:
        driver._serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
