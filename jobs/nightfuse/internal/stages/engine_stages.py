"""The stages that run on an engine, and their retry after a shortage of memory."""

import logging
from collections.abc import Callable
from typing import Any, Protocol

from nightfuse.errors import OutOfMemoryError, TransientError
from nightfuse.internal.engine import sizing
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.stages import compact, fuse, rerank, size
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.runs import Run

_MOST_GROWTH = 2


class EngineStage(Protocol):
    def plan(self, run: Run, /) -> Any: ...

    def work(self, run: Run, planned: Any, sizing: Sizing, engine: Engine, /) -> None: ...


STAGES: dict[str, EngineStage] = {"compact": compact, "fuse": fuse, "rerank": rerank}


def run_stage(stage: str, run: Run, perform: Callable[[Any, Sizing], None]) -> Skip | None:
    """Plan the stage, and have `perform` do its work. Later stages find a skip among the run's notes."""
    while not isinstance(planned := STAGES[stage].plan(run), Skip):
        run.record_file(Skip, stage).delete()
        sized = run.record_file(Sizing).load()
        try:
            perform(planned, sized)
            return None
        except OutOfMemoryError:
            if sized.growth == _MOST_GROWTH:
                raise
            logging.getLogger(f"nightfuse.{stage}").warning("out of memory; trying again with twice as much")
            size.work(run, sizing.plan_sizing(sized.need, sized.resources, sized.growth + 1))
    run.record_file(Skip, stage).save(planned)
    return planned


def run_stage_in_process(stage: str, run: Run, engines: EngineProvider) -> Skip | None:
    """With this process in charge, and not one that `spark-submit` starts."""

    def perform(planned: Any, sized: Sizing) -> None:
        try:
            STAGES[stage].work(run, planned, sized, engines.get(sized, run.job_name(stage)))
        except TransientError:
            engines.stop()  # a Spark that has failed is not trusted with the next job
            raise

    return run_stage(stage, run, perform)
