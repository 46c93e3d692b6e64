"""What a job may ask of an engine. Tasks and their results must pickle, and a task may be run more than once."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import pyarrow as pa

from nightfuse.errors import NightfuseError, OutOfMemoryError, TransientError

T = TypeVar("T")
Tasks = Sequence[Callable[[], T]]
WANTED = pa.schema({"key": pa.string(), "bucket": pa.int32()})
TEXTS = pa.schema({"key": pa.string(), "text": pa.string()})
MISMATCH = "Mismatch: "

# A process that the kernel killed for lack of memory just disappears.
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemory|MemoryError|ArrowCapacityError|offset overflow|OOMKilled|exceeding (physical )?memory"
    r"|worker exited unexpectedly|(exit|exited with|Error) code( is)?:? (52|137|-9)\b|Py4JNetworkError",
    re.IGNORECASE,
)


class Packet(NamedTuple):
    bucket: int
    tag: int
    """What the data is, as the job defines it."""
    data: pa.Buffer


class Engine(Protocol):
    """Results come in the order of the tasks or buckets. A `NightfuseError` in a task reaches the caller as it is."""

    def count_task_slots(self) -> int:
        """How many tasks run at once."""

    def map(self, tasks: Tasks[T]) -> list[T]: ...

    def shuffle(
        self, senders: Tasks[Iterable[Packet]], buckets: int, receive: Callable[[int, Iterable[Packet]], T]
    ) -> list[T]:
        """Call `receive` with each bucket's blocks, in any order. Every bucket must be sent one."""

    def join(
        self,
        wanted: Tasks[Iterable[pa.RecordBatch]],
        texts: Tasks[Iterable[pa.RecordBatch]],
        receive: Callable[[int, Iterable[pa.RecordBatch]], T],
    ) -> list[T]:
        """A left join of `WANTED` with `TEXTS`. Task n wants at least one key for bucket n, and `receive` gets them."""


def _mismatch(said: str) -> str | None:
    if ours := re.search(f"{MISMATCH}(the driver has .*)", said):
        return f"{ours[1].strip()}. Install the same version on both."
    if python := re.search(
        r"Python in worker has different version:? \(?(\d+)[., ]+(\d+)\)? than that in driver:? ([\d.]*\d)", said
    ):
        return (
            f"the driver has Python {python[3]}, but an executor {python[1]}.{python[2]}. Set `spark.pyspark.python`."
        )
    if re.search(r"InvalidClassException|local class incompatible", said):
        return "the cluster runs another version of Spark than this PySpark. Install the cluster's version of pyspark."
    if missing := re.search(r'Cannot run program "(.*?)"|ModuleNotFoundError: (No module named .*)', said):
        lack = missing[2] or f"no {missing[1]}"
        return f"an executor lacks something: {lack}. Install nightfuse there, or set `spark.pyspark.python`."
    return None


def classify_job_failure(job: str, said: str) -> NightfuseError:
    """From what Spark, Java or Arrow has said of a job's failure."""
    if mismatch := _mismatch(said):
        return NightfuseError(f"The job `{job}` failed: {mismatch}")
    causes = re.findall(r"^\s*([\w.]*(?:Error|Exception): .*)", said, re.MULTILINE) or [said]
    kind = OutOfMemoryError if _OUT_OF_MEMORY.search(said) else TransientError
    return kind(f"The job `{job}` failed: {causes[-1][:300]}")
