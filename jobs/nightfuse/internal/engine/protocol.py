"""The interface between jobs and engines: what a job may ask for, and which errors it gets back.

The jobs are in `engine.jobs`, and the engines are `engine.local` and `engine.spark`. A bucket is one numbered partition
of a job's data, usually a group of queries. A job describes its work as tasks, which are functions without arguments.
Spark sends tasks to other processes and retries those that fail. A task and its result must therefore be picklable, and
a task must be safe to run twice.
"""

import pickle
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from nightfuse.errors import NightfuseError, OutOfMemoryError, TransientError

T = TypeVar("T")
Tasks = Sequence[Callable[[], T]]
Batches = Iterable[pa.RecordBatch]
# A progress callback is given the number of finished tasks and the number of all tasks.
ProgressCallback = Callable[[int, int], None]

# These are the two sides of `Engine.join`: the keys whose texts each bucket wants, and the text of each key.
WANTED_SCHEMA = pa.schema({"key": pa.string(), "bucket": pa.int32()})
TEXTS_SCHEMA = pa.schema({"key": pa.string(), "text": pa.string()})

# A Spark task starts its error with this prefix if the executor does not have the driver's version of nightfuse.
VERSION_MISMATCH_PREFIX = "Mismatch: "

# A process that the OOM killer ends just disappears, so a lost worker or JVM counts as out of memory too.
# Exit codes 137 and -9 mean SIGKILL, and 52 is Spark's own code for a JVM that is out of memory.
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemory|MemoryError|ArrowCapacityError|offset overflow|OOMKilled|exceeding (physical )?memory"
    r"|worker exited unexpectedly|(exit|exited with|Error) code( is)?:? (52|137|-9)\b|Py4JNetworkError",
    re.IGNORECASE,
)
_MAX_CAUSE_CHARACTERS = 300
_ARROW_ALIGNMENT_BYTES = 8


class Packet(NamedTuple):
    """A piece of data that a shuffle carries from a task to a bucket.

    Attributes:
        bucket: The number of the bucket that receives the packet.
        tag: A number that says what kind of data this is. Each job defines its own tags.
        data: The payload. Its size must be a multiple of 8 bytes, because Spark delivers packets end to end in one
            buffer and Arrow needs aligned data. Serialized record batches and `pickle_aligned` meet this rule.
    """

    bucket: int
    tag: int
    data: pa.Buffer


@dataclass(frozen=True)
class GilBoundTask:
    """A sending task that holds the GIL for much of its time, so that the local engine may give it to another process.

    Attributes:
        send: The task itself. It must not need the cloud credentials of this process.
        seconds: A rough estimate of its duration.
    """

    send: Callable[[], Iterable[Packet]]
    seconds: float

    def __call__(self) -> Iterable[Packet]:
        """Run the task."""
        return self.send()


class Engine(Protocol):
    """Something that runs tasks in parallel: the threads of this process, or Spark.

    Results come back in the order of the tasks or buckets. A `NightfuseError` that is raised by a task of `map`, or by
    a `receive` function, reaches the caller unchanged.
    """

    def count_task_slots(self) -> int:
        """Return how many tasks can run concurrently."""

    def map(self, tasks: Tasks[T]) -> list[T]:
        """Run the tasks and return their results."""

    def shuffle(
        self, senders: Tasks[Iterable[Packet]], buckets: int, receive: Callable[[int, Iterable[Packet]], T]
    ) -> list[T]:
        """Group the packets that some tasks produce by bucket, and process each bucket in a task of its own.

        Args:
            senders: The tasks that produce packets. Together they must send at least one packet to every bucket,
                because Spark does not call `receive` for an empty one.
            buckets: The number of buckets.
            receive: Is called with a bucket's number and its packets, which come in no particular order.

        Returns:
            What `receive` returned for each bucket.

        Raises:
            TransientError: A packet was damaged on its way. The engine checks this, so jobs do not have to.
        """

    def join(self, wanted: Tasks[Batches], texts: Tasks[Batches], receive: Callable[[int, Batches], T]) -> list[T]:
        """Look up the texts that each bucket wants, with a left join on `key`.

        Args:
            wanted: One task for each bucket. Task n produces at least one row of `WANTED_SCHEMA`, all with bucket n.
            texts: The tasks that produce rows of `TEXTS_SCHEMA`.
            receive: Is called with a bucket's number and its joined rows. The rows have at least the columns of
                `TEXTS_SCHEMA`, and `text` is null where a key has no text.

        Returns:
            What `receive` returned for each bucket.
        """


def ignore_progress(done: int, total: int) -> None:
    """Do nothing. This is the progress callback of callers that show no progress."""


def pickle_aligned(value: Any) -> pa.Buffer:
    """Pickle a value as the payload of a `Packet`. The result is padded with zeros, which `pickle.loads` ignores."""
    data = pickle.dumps(value)
    padding = bytes(-len(data) % _ARROW_ALIGNMENT_BYTES)
    return pa.py_buffer(data + padding)


def classify_job_failure(job: str, error_text: str) -> NightfuseError:
    """Turn the error text of Spark, Java or Arrow into a short error whose type says whether a retry can help.

    Args:
        job: The name of the job that failed.
        error_text: The error text, which may contain whole stack traces.

    Returns:
        A plain `NightfuseError` if the cluster's installation has to be fixed, an `OutOfMemoryError` if more memory may
        help, and a `TransientError` otherwise.

    Example:
        >>> error = classify_job_failure("fuse", "java.lang.OutOfMemoryError: Java heap space")
        >>> print(type(error).__name__, error)
        OutOfMemoryError The job `fuse` failed: java.lang.OutOfMemoryError: Java heap space
    """
    problem = _describe_installation_problem(error_text)
    if problem:
        return NightfuseError(f"The job `{job}` failed: {problem}")
    exception_lines = re.findall(r"^\s*([\w.]*(?:Error|Exception): .*)", error_text, re.MULTILINE)
    cause = exception_lines[-1] if exception_lines else error_text
    error_type = OutOfMemoryError if _OUT_OF_MEMORY.search(error_text) else TransientError
    return error_type(f"The job `{job}` failed: {cause[:_MAX_CAUSE_CHARACTERS]}")


def _describe_installation_problem(error_text: str) -> str | None:
    """Return an explanation with advice if the error shows that the executors' software differs from the driver's."""
    match = re.search(f"{VERSION_MISMATCH_PREFIX}(the driver has .*)", error_text)
    if match:
        return f"{match[1].strip()}. Install the same version on both."

    match = re.search(
        r"Python in worker has different version:? \(?(\d+)[., ]+(\d+)\)? than that in driver:? ([\d.]*\d)", error_text
    )
    if match:
        major, minor, driver_version = match.groups()
        return (
            f"the driver has Python {driver_version}, but an executor has {major}.{minor}. "
            "Set `spark.pyspark.python` to a Python of the driver's version."
        )

    if re.search(r"InvalidClassException|local class incompatible", error_text):
        return "the cluster runs another version of Spark than this PySpark. Install the cluster's version of pyspark."

    match = re.search(r'Cannot run program "(.*?)"|ModuleNotFoundError: (No module named .*)', error_text)
    if match:
        program, import_error = match.groups()
        missing = import_error or f"no {program}"
        return (
            f"something is missing on an executor: {missing}. Install nightfuse there, or set `spark.pyspark.python`."
        )
    return None
