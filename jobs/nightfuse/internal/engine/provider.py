"""The engines of one command. Spark is started when a job first needs it, and kept for the next."""

from collections.abc import Callable
from pathlib import Path
from threading import Thread
from typing import Self

from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine.local import LocalEngine
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.resources import Platform
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.spark.driver import Driver


class EngineProvider:
    def __init__(
        self, spark: Spark, log_file: Path, on_progress: Callable[[int, int], None] = lambda done, total: None
    ) -> None:
        self.spark, self.log_file = spark, log_file
        self._driver: Driver | None = None
        self._on_progress = on_progress
        self._leaving: Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.stop(gently=kind is not KeyboardInterrupt)
        if self._leaving:
            self._leaving.join()

    def get(self, sizing: Sizing, job: str) -> Engine:
        if sizing.resources.platform is Platform.THREADS:
            return LocalEngine(sizing.tasks_at_once, job, self._on_progress)
        if self._driver and not self._driver.sizing.covers(sizing):
            self.stop()  # memory is fixed once the JVM has started
        self._driver = self._driver or Driver(self.spark, sizing, self.log_file, self._on_progress)
        return self._driver.engine(job)

    def stop_in_background(self) -> None:
        """No job will follow, so Spark can give its executors back while the caller goes on."""
        self._leaving = Thread(target=self.stop)
        self._leaving.start()

    def stop(self, gently: bool = True) -> None:
        driver, self._driver = self._driver, None
        if driver:
            driver.stop(patience=10 if gently else 0)
