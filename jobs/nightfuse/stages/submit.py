"""The application that `spark-submit` starts: `submit.py STAGE RUN MASTER` does the work of a stage on an engine."""

import logging
import sys

from nightfuse.engine import launch
from nightfuse.engine.sizing import Sizing
from nightfuse.engine.spark import SparkEngine
from nightfuse.errors import NightfuseError, OutOfMemoryError, Remedy, TransientError
from nightfuse.stages.on_engine import STAGES
from nightfuse.stages.outcomes import Skip
from nightfuse.store.records import Record
from nightfuse.store.runs import Run

_KINDS = (OutOfMemoryError, TransientError, NightfuseError)


class Failure(Record):
    """Why a job stopped. Nothing but an exit code comes back from `spark-submit`."""

    kind: str
    parts: list[Remedy | str]

    @classmethod
    def of(cls, error: NightfuseError) -> "Failure":
        return cls(kind=next(kind.__name__ for kind in _KINDS if isinstance(error, kind)), parts=list(error.args))

    @property
    def error(self) -> NightfuseError:
        return next(kind for kind in _KINDS if kind.__name__ == self.kind)(*self.parts)


def main(stage: str, location: str, master: str) -> int:
    from pyspark.sql import SparkSession

    logging.basicConfig(format="%(name)s: %(message)s")
    logging.getLogger("nightfuse").setLevel(logging.INFO)
    run = Run.at(location)
    job = run.job(stage)
    # It stands until Spark has started.
    run.note(Failure).save(Failure.of(TransientError(f"{launch.no_start(master)} See the task's log.")))
    with SparkSession.builder.appName(f"nightfuse {job}").getOrCreate() as spark:
        run.note(Failure).delete()
        try:
            if isinstance(planned := STAGES[stage].plan(run), Skip):  # another run has done it meanwhile
                run.note(Skip, stage).save(planned)
            else:
                STAGES[stage].work(run, planned, run.note(Sizing).load(), SparkEngine(spark, job))
        except NightfuseError as error:
            run.note(Failure).save(Failure.of(error))
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
