"""The engines of one command. Spark is started when a job first needs it, and kept for the next."""

from pathlib import Path
from threading import Thread
from typing import Self

from nightfuse.config.project import Spark
from nightfuse.engine.driver import Driver
from nightfuse.engine.local import LocalEngine
from nightfuse.engine.offer import Platform
from nightfuse.engine.protocol import Engine
from nightfuse.engine.sizing import Sizing


class Engines:
    def __init__(self, spark: Spark, log_file: Path) -> None:
        self.spark, self.log_file = spark, log_file
        self._driver: Driver | None = None
        self._progress = (0, 0)
        self._leaving: Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.stop(gently=kind is not KeyboardInterrupt)
        if self._leaving:
            self._leaving.join()

    def get(self, sizing: Sizing, job: str) -> Engine:
        if sizing.offer.platform is Platform.THREADS:
            return LocalEngine(sizing.tasks_at_once, job, self._advance)
        if self._driver and not self._driver.sizing.covers(sizing):
            self.stop()  # memory is fixed once the JVM has started
        self._driver = self._driver or Driver(self.spark, sizing, self.log_file)
        return self._driver.engine(job)

    def _advance(self, done: int, total: int) -> None:
        self._progress = (done, total)

    def progress(self) -> tuple[int, int]:
        """The finished tasks and all tasks of the step that is running."""
        driver = self._driver
        return driver.progress if driver else self._progress

    def dismiss(self) -> None:
        """No job will follow, so Spark can give its executors back while the caller goes on."""
        self._leaving = Thread(target=self.stop)
        self._leaving.start()

    def stop(self, gently: bool = True) -> None:
        driver, self._driver = self._driver, None
        if driver:
            driver.stop(patience=10 if gently else 0)
