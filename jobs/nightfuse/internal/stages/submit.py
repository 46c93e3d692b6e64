"""The script that `spark-submit` starts to do the work of `compact`, `fuse` or `rerank`.

    spark-submit submit.py STAGE RUN_LOCATION MASTER HANDOVER_FILE

Only an exit code comes back from `spark-submit`. The script therefore saves its error in the store as a `Failure`, and
the Airflow task that submitted it raises that error again.
"""

import atexit
import gc
import logging
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nightfuse.errors import DumpError, NightfuseError, OutOfMemoryError, Remedy, TransientError
from nightfuse.internal import connections
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.resources import is_local_mode
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.spark import launch
from nightfuse.internal.engine.spark.installed_pyspark import prefer_installed_pyspark
from nightfuse.internal.engine.spark.local_mode import create_engine
from nightfuse.internal.stages.engine_stages import STAGES
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.records import Record
from nightfuse.internal.store.runs import Run

# The Airflow task adds memory after an OutOfMemoryError, retries a TransientError, and fails on any other error.
# The alert treats a DumpError differently too. A subclass must come before its base class.
_ERROR_TYPES = {kind.__name__: kind for kind in (OutOfMemoryError, TransientError, DumpError, NightfuseError)}


class Failure(Record):
    """A run record of the error that stopped a submitted job.

    Attributes:
        kind: The name of the error's class, or of its closest base class that the task treats differently.
        parts: The parts of the error's message.
    """

    kind: str
    parts: list[Remedy | str]

    @classmethod
    def from_error(cls, error: NightfuseError) -> "Failure":
        """Return the record of an error."""
        kind = next(name for name, error_type in _ERROR_TYPES.items() if isinstance(error, error_type))
        return cls(kind=kind, parts=list(error.args))

    @property
    def error(self) -> NightfuseError:
        """The recorded error, ready to be raised again."""
        return _ERROR_TYPES[self.kind](*self.parts)


@contextmanager
def temporary_handover_file(run: Run, table: connections.TableConnections) -> Iterator[str]:
    """Write the run and the connections that its job needs to a private file, and yield its path.

    An argument or an environment variable would show in `ps`. The script deletes the file as soon as it has read it.
    """
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        file = Path(folder, "handover")
        file.write_bytes(pickle.dumps((run, connections.prepare_handover(table))))
        yield str(file)


def main(stage: str, location: str, master: str, handover_file: str) -> int:
    """Start Spark, and do one stage's work on it.

    Args:
        stage: The stage's name.
        location: The location of the run's record. The task recognizes its job's process by it.
        master: The Spark master that the job was submitted to.
        handover_file: The path from `temporary_handover_file`.

    Returns:
        The exit code, which is 1 if a `Failure` was saved and otherwise 0.
    """
    prefer_installed_pyspark()
    from pyspark import SparkContext  # The Airflow task imports this module too, and has no use for PySpark.

    logging.basicConfig(format="%(name)s: %(message)s")
    logging.getLogger("nightfuse").setLevel(logging.INFO)
    run, handover = pickle.loads(Path(handover_file).read_bytes())
    Path(handover_file).unlink()
    connections.accept(handover)
    job_name = run.job_name(stage)

    # This failure is saved in advance, so that it is there however the process ends if Spark does not start.
    failure_file = run.record_file(Failure)
    start_error = TransientError(f"{launch.describe_start_failure(master)} See the task's log.")
    failure_file.save(Failure.from_error(start_error))
    context = SparkContext(appName=f"nightfuse {job_name}")
    try:
        failure_file.delete()
        _plan_and_work(stage, run, create_engine(context, job_name, handover))
    except NightfuseError as error:
        failure_file.save(Failure.from_error(error))
        return 1
    finally:
        # PySpark takes a second to stop. Local mode has no cluster to tell, and the JVM stops Spark as it exits.
        if not is_local_mode(master):
            context.stop()
    return 0


def _plan_and_work(stage: str, run: Run, engine: Engine) -> None:
    # The task has planned the stage too, but a plan does not pass between processes.
    planned = STAGES[stage].plan(run)
    if isinstance(planned, Skip):  # Another run has done the work since the task planned it.
        run.record_file(Skip, stage).save(planned)
    else:
        STAGES[stage].work(run, planned, run.record_file(Sizing).load(), engine)


if __name__ == "__main__":
    # Python would search all imported objects for garbage several times as it exits.
    atexit.register(gc.freeze)
    sys.exit(main(*sys.argv[1:]))
