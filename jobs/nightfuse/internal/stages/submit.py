"""The application that `spark-submit` starts: `submit.py STAGE RUN MASTER` does the work of a stage on an engine."""

import logging
import sys

from nightfuse.errors import NightfuseError, OutOfMemoryError, Remedy, TransientError
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.spark import launch
from nightfuse.internal.engine.spark.engine import SparkEngine
from nightfuse.internal.stages.engine_stages import STAGES
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Run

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
    run = Run.load(location)
    job = run.job_name(stage)
    # It stands until Spark has started.
    run.record_file(Failure).save(
        Failure.of(TransientError(f"{launch.describe_start_failure(master)} See the task's log."))
    )
    with SparkSession.builder.appName(f"nightfuse {job}").getOrCreate() as spark:
        run.record_file(Failure).delete()
        try:
            if isinstance(planned := STAGES[stage].plan(run), Skip):  # another run has done it meanwhile
                run.record_file(Skip, stage).save(planned)
            else:
                STAGES[stage].work(run, planned, run.record_file(Sizing).load(), SparkEngine(spark, job))
        except NightfuseError as error:
            run.record_file(Failure).save(Failure.of(error))
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
