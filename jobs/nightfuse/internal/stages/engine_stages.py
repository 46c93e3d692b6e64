"""Run the stages that need an engine, which are `compact`, `fuse` and `rerank`.

An engine is Spark or a pool of threads, and `NightRun` is the caller. A stage is planned before any engine starts, so
one that has nothing to do costs no JVM. If its work runs out of memory, it is tried again with twice the memory and
twice the buckets (groups of queries, one for each task). The later stages keep that larger sizing.
"""

import logging
from collections.abc import Callable
from typing import Any, Protocol

from nightfuse.errors import OutOfMemoryError, TransientError
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.engine.sizing import Sizing, plan_sizing
from nightfuse.internal.stages import alert, compact, fuse, rerank, size
from nightfuse.internal.stages.outcomes import RunState, Skip
from nightfuse.internal.store.runs import Run

# A night that does not fit in four times its estimated memory needs a person to look at it.
_MAX_MEMORY_DOUBLINGS = 2


class EngineStage(Protocol):
    """The two functions that the module of such a stage has."""

    def plan(self, run: Run, /) -> Any:
        """Return a `Skip`, or a description of the work, whose type each stage chooses for itself."""

    def work(self, run: Run, planned: Any, sizing: Sizing, engine: Engine, /) -> None:
        """Do what `plan` returned, on the engine."""


STAGES: dict[str, EngineStage] = {"compact": compact, "fuse": fuse, "rerank": rerank}
"""The module of each stage that needs an engine, in the order in which they run."""


def run_stage(stage: str, run: Run, perform: Callable[[Any, Sizing], None]) -> Skip | None:
    """Plan a stage and have its work done, with more memory after each shortage.

    Args:
        stage: A key of `STAGES`.
        run: The run that the stage belongs to.
        perform: Does the stage's work, in this process or through `spark-submit`. It receives what the stage's `plan`
            returned, and the sizing for this attempt.

    Returns:
        A `Skip` if the stage had nothing to do. The skip is also saved as a run record, for the later stages.

    Raises:
        OutOfMemoryError: The work ran out of memory even with the largest sizing.
    """
    skip_file = run.record_file(Skip, stage)
    while True:
        planned = STAGES[stage].plan(run)
        if isinstance(planned, Skip):
            skip_file.save(planned)
            if stage == "fuse" and planned.state is RunState.UP_TO_DATE:
                alert.record_up_to_date(run)
            return planned
        skip_file.delete()  # An earlier attempt may have skipped the stage.
        sizing = run.record_file(Sizing).load()
        try:
            perform(planned, sizing)
            return None
        except OutOfMemoryError:
            if sizing.growth == _MAX_MEMORY_DOUBLINGS:
                raise
            logging.getLogger(f"nightfuse.{stage}").warning("out of memory; trying again with twice as much")
            size.work(run, plan_sizing(sizing.need, sizing.resources, sizing.growth + 1))


def run_stage_in_process(stage: str, run: Run, engines: EngineProvider) -> Skip | None:
    """Do what `run_stage` does, on an engine that this process drives, and so without `spark-submit`."""

    def perform(planned: Any, sizing: Sizing) -> None:
        try:
            STAGES[stage].work(run, planned, sizing, engines.get(sizing, run.job_name(stage)))
        except TransientError:
            engines.stop()  # A Spark session that has failed may be broken, so the next job starts a new one.
            raise

    return run_stage(stage, run, perform)
