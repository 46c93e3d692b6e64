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
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, cast

from nightfuse.errors import NightfuseError, OutOfMemoryError, TransientError
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.spark import driver_process, launch
from nightfuse.internal.engine.spark.driver_process import Progress

log = logging.getLogger("nightfuse.spark")


class Driver:
    def __init__(
        self,
        settings: Spark,
        sizing: Sizing,
        log_file: Path,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> None:
        master, began = settings.master, time.monotonic()
        self.sizing, self._on_progress, self._log_file = sizing, on_progress, log_file
        environment = {name: value for name, value in os.environ.items() if name != "SPARK_REMOTE"}
        environment |= launch.build_environment(master)
        if python := (launch.defaults() | settings.conf).get("spark.pyspark.python"):
            environment["PYSPARK_PYTHON"] = python.strip()  # as spark-submit does for the applications that it starts
        address = master.partition("/;")[0]  # what follows can hold a token
        launch.require_reachable_master(address)
        log.info("starting Spark on %s; its log is %s", address, log_file)
        log_file.parent.mkdir(parents=True, exist_ok=True)
        self._pipe, theirs = Pipe()
        with (
            launch.temporary_properties_file(master, sizing.spark_conf | settings.conf) as conf,
            log_file.open("ab") as output,
            theirs,
        ):
            if not launch.is_connect(master):
                arguments = ["--master", master, "--properties-file", conf, "pyspark-shell"]
                environment["PYSPARK_SUBMIT_ARGS"] = shlex.join(arguments)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", driver_process.__name__, str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches us alone
            )
            theirs.close()
            try:
                self._ask("start", (master, settings.conf))
            except BaseException as error:
                self.stop(patience=0)
                if isinstance(error, TransientError):
                    raise NightfuseError(f"{launch.describe_start_failure(address)} See {log_file}.") from None
                raise
        log.info("started in %.1f s", time.monotonic() - began)

    def engine(self, job: str) -> Engine:
        return cast(Engine, _Remote(self, job))

    def _ask(self, job: str, request: object) -> Any:
        try:
            self._pipe.send(request)
            while isinstance(answer := self._pipe.recv(), Progress):
                self._on_progress(*answer)
        except (EOFError, OSError):
            answer = OutOfMemoryError(f"The job `{job}` failed: Spark's driver is gone.")
        self._on_progress(0, 0)
        if isinstance(answer, TransientError):
            raise type(answer)(*answer.args, f"\nSee {self._log_file}.")
        if isinstance(answer, NightfuseError):
            raise answer
        return answer

    def stop(self, patience: float) -> None:
        """Once its pipe closes the driver leaves, and the JVM then stops Spark and removes its scratch folders."""
        from nightfuse.internal.engine.process_tree import ensure_tree_exits  # psutil comes with Spark

        with ensure_tree_exits(self._process, patience):
            self._pipe.close()


@dataclass(frozen=True)
class _Remote:
    driver: Driver
    job: str

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: self.driver._ask(self.job, (self.job, method, arguments))
