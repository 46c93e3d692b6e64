"""What a job may ask of an engine. Tasks and their results must pickle, and a task may be run more than once."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import pyarrow as pa

from nightfuse.errors import OutOfMemoryError, TransientError

T = TypeVar("T")
Tasks = Sequence[Callable[[], T]]
WANTED = pa.schema({"key": pa.string(), "bucket": pa.int32()})
TEXTS = pa.schema({"key": pa.string(), "text": pa.string()})

# A process that the kernel killed for lack of memory just disappears.
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemory|MemoryError|ArrowCapacityError|offset overflow|OOMKilled|exceeding (physical )?memory"
    r"|worker exited unexpectedly|(exit|exited with|Error) code( is)?:? (52|137|-9)\b|Py4JNetworkError",
    re.IGNORECASE,
)


class Block(NamedTuple):
    bucket: int
    tag: int
    """What the data is, as the job defines it."""
    data: pa.Buffer


class Engine(Protocol):
    """Results come in the order of the tasks or buckets. A `NightfuseError` in a task reaches the caller as it is."""

    def slots(self) -> int:
        """How many tasks run at once."""

    def map(self, tasks: Tasks[T]) -> list[T]: ...

    def shuffle(
        self, senders: Tasks[Iterable[Block]], buckets: int, receive: Callable[[int, Iterable[Block]], T]
    ) -> list[T]:
        """Call `receive` with each bucket's blocks, in any order. Every bucket must be sent one."""

    def join(
        self,
        wanted: Tasks[Iterable[pa.RecordBatch]],
        texts: Tasks[Iterable[pa.RecordBatch]],
        receive: Callable[[int, Iterable[pa.RecordBatch]], T],
    ) -> list[T]:
        """A left join of `WANTED` with `TEXTS`. Task n wants at least one key for bucket n, and `receive` gets them."""


def failure_of(job: str, said: str) -> TransientError:
    """From what Spark, Java or Arrow has said of a job's failure."""
    causes = re.findall(r"^\s*([\w.]*(?:Error|Exception): .*)", said, re.MULTILINE) or [said]
    kind = OutOfMemoryError if _OUT_OF_MEMORY.search(said) else TransientError
    return kind(f"The job `{job}` failed: {causes[-1][:300]}")
