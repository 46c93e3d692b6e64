"""Buckets and memory, from the night's size and what is on offer."""

from dataclasses import dataclass
from math import ceil
from typing import Annotated

from nightfuse.internal.dumps.compaction.packets import choose_buffer_bytes
from nightfuse.internal.engine.resources import JVM_OVERHEAD_MIB, MIB, MIN_HEAP_MIB, Platform, Resources
from nightfuse.internal.store.records import Record, stored_as

_BUCKET_MIB: float = 96
_LEAST_BUCKET_MIB, _MOST_BUCKET_MIB = 16, 512
# Past this many buckets, they grow instead: the shuffle's cost per block would outweigh the work.
_MANY_BUCKETS = 1024
# Calibrated with `make bench ARGS=memory`.
# A worker with its libraries, Numba on a first night, and the copies that it holds.
_WORKER_MIB, _COMPILER_MIB = 200, 130
_COPIES_OF_BUCKET, _COPIES_OF_BUFFER = 1.8, 5
_HEAP_MIB_PER_TASK = 64


@dataclass(frozen=True)
class Workload:
    decoded_bytes: int
    extra_bytes: int = 0
    """What a task needs for a file that cannot be streamed, or for a reranker."""
    least_buckets: int = 1


class Sizing(Record):
    need: Workload
    resources: Annotated[Resources, stored_as("offer")]
    growth: int
    """How often the night has run out of memory. Each time doubles the buckets and the memory."""
    buckets: int
    tasks_at_once: int
    python: int
    """MiB for one task."""
    heap: int | None
    """MiB, where we start the JVM."""

    def covers(self, other: "Sizing") -> bool:
        """Whether a Spark that was started for this will do for the other."""
        reserves_python = self.resources.platform in (Platform.STANDALONE, Platform.CONTAINERS)
        enough = (self.heap or 0) >= (other.heap or 0) and (self.python >= other.python or not reserves_python)
        return enough and self.tasks_at_once <= other.tasks_at_once

    @property
    def spark_conf(self) -> dict[str, str]:
        if self.heap is None:
            return {}
        conf = {"spark.task.cpus": str(ceil(self.resources.cores / self.tasks_at_once))}
        if self.resources.platform is Platform.LOCAL_SPARK:
            return conf | {"spark.driver.memory": f"{self.heap}m"}
        conf |= {"spark.executor.cores": str(self.resources.cores), "spark.executor.memory": f"{self.heap}m"}
        workers = self.python * self.tasks_at_once
        if self.resources.platform is Platform.CONTAINERS:
            # Arrow's memory lies outside the heap, and a container that passes its total is killed. It is asked for
            # as overhead: spark.executor.pyspark.memory would also cap address space, which Arrow reserves.
            return conf | {"spark.executor.memoryOverhead": f"{JVM_OVERHEAD_MIB + workers}m"}
        if self.resources.heap:
            return conf
        # A standalone master counts executor memory alone. So that holds Python's share, and the JVM is kept out of it.
        total = f"{self.heap + workers}m"
        return conf | {"spark.executor.memory": total, "spark.executorEnv._JAVA_OPTIONS": f"-Xmx{self.heap}m"}

    @property
    def summary_lines(self) -> list[str]:
        night, plural = self.need.decoded_bytes / MIB, "s" * (self.buckets > 1)
        at_once = f"; {self.tasks_at_once} at once on {self.resources.cores} cores" * (
            self.resources.platform != Platform.CONNECT
        )
        memory = ", ".join(f"{key} is {value}" for key, value in self.spark_conf.items() if "memory" in key)
        return [
            f"{self.buckets:,} bucket{plural} of about {night / self.buckets:,.1f} MiB, for {night:,.1f} MiB of lists",
            f"{self.python:,} MiB of Python's memory for each task, which holds one bucket{at_once}",
            *([f"{self.heap:,} MiB of heap for each JVM that runs tasks; {memory}"] if self.heap else []),
        ]


def choose_bucket_count(decoded_bytes: float, slots: int, least: int = 1) -> int:
    night = decoded_bytes / MIB
    size = min(max(_BUCKET_MIB, night / _MANY_BUCKETS), _MOST_BUCKET_MIB)
    wanted = max(ceil(night / size), min(slots, ceil(night / _LEAST_BUCKET_MIB)), least)
    return 1 << (wanted - 1).bit_length()


def plan_sizing(need: Workload, resources: Resources, growth: int = 0) -> Sizing:
    night = need.decoded_bytes / MIB

    def worker(buckets: int) -> int:
        held = _COPIES_OF_BUCKET * night / buckets, _COPIES_OF_BUFFER * min(night, choose_buffer_bytes(buckets) / MIB)
        return ceil(_WORKER_MIB + max(_COMPILER_MIB + max(held), need.extra_bytes / MIB))

    buckets, at_once = choose_bucket_count(need.decoded_bytes, resources.slots, need.least_buckets), resources.cores
    if resources.memory is not None:
        while (
            at_once * worker(buckets) > resources.memory and worker(2 * buckets) < worker(buckets) - _LEAST_BUCKET_MIB
        ):
            buckets *= 2
        at_once = max(1, min(at_once, resources.memory // (worker(buckets) << growth)))
    python, buckets = worker(buckets) << growth, buckets << growth
    # The JVM holds no rows: only blocks on their way through the shuffle, and its bookkeeping.
    heap = MIN_HEAP_MIB + _HEAP_MIB_PER_TASK * max(resources.cores - 2, 0) + (buckets // 16 if buckets > 256 else 0)
    return Sizing(
        need=need,
        resources=resources,
        growth=growth,
        buckets=buckets,
        tasks_at_once=at_once,
        python=python,
        heap=None if resources.platform in (Platform.THREADS, Platform.CONNECT) else resources.heap or heap << growth,
    )
