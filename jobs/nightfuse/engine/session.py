"""One Spark context for a command, started when first needed, with its logs in a file."""

import logging
import os
import shlex
import signal
import subprocess
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from nightfuse.config.project import Spark
from nightfuse.engine import launch
from nightfuse.engine.sizing import Sizing
from nightfuse.errors import NightfuseError

if TYPE_CHECKING:
    from pyspark import SparkContext

log = logging.getLogger("nightfuse.spark")


class Session:
    def __init__(self, settings: Spark, log_file: Path) -> None:
        self.settings, self.log_file = settings, log_file
        self._context: SparkContext | None = None
        self._jvm: subprocess.Popen | None = None
        self._sizing: Sizing | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.stop(gently=kind is not KeyboardInterrupt)

    def context(self, sizing: Sizing) -> "SparkContext":
        """The running context, unless its memory, which is fixed once the JVM has started, is too small."""
        if self._sizing and not self._sizing.covers(sizing):
            self.stop()
        if self._context is None:
            began = time.monotonic()
            self._context, self._sizing = self._start(sizing), sizing
            log.info("started in %.1f s", time.monotonic() - began)
        return self._context

    def _start(self, sizing: Sizing) -> "SparkContext":
        os.environ.update(launch.environment(self.settings.master))
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # the jobs do not use pandas
        from pyspark import SparkContext
        from pyspark.java_gateway import launch_gateway

        log.info("starting Spark on %s; its log is %s", self.settings.master, self.log_file)
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        with launch.properties_file(sizing.conf | self.settings.conf) as conf, self.log_file.open("ab") as output:
            arguments = ["--master", self.settings.master, "--properties-file", conf, "--load-spark-defaults"]
            os.environ["PYSPARK_SUBMIT_ARGS"] = shlex.join([*arguments, "pyspark-shell"])
            on_interrupt = signal.getsignal(signal.SIGINT)
            try:
                gateway = launch_gateway(popen_kwargs={"stdout": output, "stderr": output})  # type: ignore[no-untyped-call]
                self._jvm = gateway.proc
                return SparkContext(appName="nightfuse", gateway=gateway)
            except Exception:
                self.stop()
                raise NightfuseError(
                    f"Spark did not start on {self.settings.master}. Check its settings, and see {self.log_file}."
                ) from None
            finally:
                del os.environ["PYSPARK_SUBMIT_ARGS"]
                # PySpark's own handler calls the JVM from inside the call that it interrupts, and fails.
                signal.signal(signal.SIGINT, on_interrupt)

    def progress(self) -> tuple[int, int]:
        """The finished tasks and all tasks of the stages that are running."""
        with suppress(Exception):  # asked from another thread, while the JVM may be going away
            if self._context:
                tracker = self._context.statusTracker()
                stages = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
                return sum(stage.numCompletedTasks for stage in stages), sum(stage.numTasks for stage in stages)
        return 0, 0

    def stop(self, gently: bool = True) -> None:
        context, jvm = self._context, self._jvm
        self._context = self._jvm = self._sizing = None
        if jvm is None:
            return
        from pyspark import SparkContext

        if context:
            # `context.stop()` would spend a second waiting for this server, which complains when the JVM hangs up.
            context._accumulatorServer.handle_error = lambda *_: None  # type: ignore[method-assign]
        if jvm.stdin and gently:
            jvm.stdin.close()  # the JVM's signal to stop Spark, remove its scratch folders and leave
            with suppress(subprocess.TimeoutExpired):
                jvm.wait(10)
        if jvm.poll() is None:
            launch.kill_tree(jvm.pid)
            jvm.wait()
        # PySpark would otherwise try to reuse the dead JVM for the next context.
        SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
