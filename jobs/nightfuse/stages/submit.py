"""The application that `spark-submit` starts: `submit.py STAGE RUN` runs one of the Spark stages."""

import logging
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from nightfuse.errors import NightfuseError, TransientError
from nightfuse.stages import compact, fuse, rerank
from nightfuse.store.records import Record
from nightfuse.store.runs import Run

if TYPE_CHECKING:
    from pyspark import SparkContext

# For each Spark stage: whether it has work, which is known without a JVM, and the work.
JOBS: dict[str, tuple[Callable[[Run], bool], Callable[[Run, "SparkContext"], None]]] = {
    "compact": (compact.has_work, compact.compact),
    "fuse": (fuse.has_work, fuse.fuse),
    "rerank": (rerank.has_work, rerank.rerank),
}

_OUT_OF_MEMORY = re.compile(
    r"OutOfMemory|MemoryError|ArrowCapacityError|offset overflow|OOMKilled|exceeding (physical )?memory"
    r"|worker exited unexpectedly|(exit|exited with|Error) code( is)?:? (52|137|-9)\b|Py4JNetworkError",
    re.IGNORECASE,
)


class Failure(Record):
    """Why a job stopped. Nothing but an exit code comes back from `spark-submit`."""

    message: str
    passing: bool
    memory: bool = False


def text_of(error: Exception) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:  # a Java error's text is fetched from the JVM, which may be gone
        return "Py4JNetworkError: the JVM is gone"


def summary(stage: str, said: str) -> str:
    causes = re.findall(r"^[\w.]*(?:Error|Exception): .*", said, re.MULTILINE) or [said]
    return f"Spark failed in `{stage}`: {causes[-1][:300]}"


def ran_out_of_memory(said: str) -> bool:
    """Whether an error's text points to lack of memory. A process that the kernel killed for it just disappears."""
    return bool(_OUT_OF_MEMORY.search(said))


def main(stage: str, location: str) -> int:
    from pyspark import SparkContext

    logging.basicConfig(format="%(name)s: %(message)s")
    logging.getLogger("nightfuse").setLevel(logging.INFO)
    run = Run.load(location)
    with SparkContext(appName=f"nightfuse {stage} {run.night}") as context:
        try:
            JOBS[stage][1](run, context)
        except NightfuseError as error:
            run.put("failure", Failure(message=str(error), passing=isinstance(error, TransientError)))
            return 1
        except Exception as error:
            logging.exception("the job failed")
            said = text_of(error)
            run.put("failure", Failure(message=summary(stage, said), passing=True, memory=ran_out_of_memory(said)))
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
