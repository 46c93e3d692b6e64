"""Choosing the number of buckets and the memory of a run, from the size of the night and the available resources.

The `size` stage calls `plan_sizing`. A bucket is a group of queries with all models' hits for them, and a task holds
one bucket in memory. A larger night therefore gets more buckets, and hardly any more memory for each task. The number
of buckets is always a power of two, so that hits which an earlier run stored in fewer buckets can be reused: bucket 5
of 8 is a subset of bucket 1 of 4.

Nearly all of the memory is Python's, because the rows are in Arrow buffers there. Spark's JVM only schedules the tasks
and passes serialized batches (packets) through the shuffle, so its heap stays small.
"""

from dataclasses import dataclass
from math import ceil
from typing import Annotated, ClassVar

from nightfuse.internal.dumps.compaction.packets import choose_buffer_bytes
from nightfuse.internal.engine.resources import JVM_OVERHEAD_MIB, MIB, MIN_HEAP_MIB, Platform, Resources
from nightfuse.internal.store.records import Record, stored_as

# A bucket normally holds up to this much decoded data.
_BUCKET_MIB: float = 96
# A small night is spread over idle cores, but only as long as each task still has this much to do.
_MIN_BUCKET_MIB = 16
# Past this many buckets, the shuffle's cost for each packet would outweigh the work. The buckets grow instead, up to
# `_MAX_BUCKET_MIB`.
_MANY_BUCKETS = 1024
_MAX_BUCKET_MIB = 512
# When memory is short, the buckets are halved for as long as that saves each task more than this.
_MIN_SAVING_MIB = 16

# The figures from here on were calibrated with `make bench ARGS=memory`.
# A Python worker needs this much for itself and its libraries.
_WORKER_MIB = 200
# Numba needs this much on a machine that has not cached the compiled loops yet.
_COMPILER_MIB = 130
# At its peak, a task holds this many copies of its bucket, or of the buffer that it reads dumps into.
_COPIES_OF_BUCKET = 1.8
_COPIES_OF_READ_BUFFER = 5
# `MIN_HEAP_MIB` is enough for 2 cores and 256 buckets. Each further core adds 64 MiB. Above 256 buckets, the heap also
# grows by `buckets // 16` MiB.
_CORES_IN_MIN_HEAP = 2
_BUCKETS_IN_MIN_HEAP = 256
_HEAP_MIB_PER_CORE = 64
_BUCKETS_PER_HEAP_MIB = 16


@dataclass(frozen=True)
class Workload:
    """How much work a run has to do.

    Attributes:
        decoded_bytes: The size of all models' lists in memory.
        extra_bytes: The memory that one task needs for a reranker, or for a file that has to be read whole.
        least_buckets: The smallest acceptable number of buckets.
    """

    decoded_bytes: int
    extra_bytes: int = 0
    least_buckets: int = 1


class Sizing(Record):
    """The buckets and memory that were chosen for a run. The `size` stage saves this record for the later stages.

    Attributes:
        need: The workload that the choice was made for.
        resources: The cores and memory that were available.
        growth: The number of out-of-memory failures so far. Buckets and memory are multiplied by `2**growth`.
        buckets: The number of buckets, a power of two.
        tasks_at_once: How many tasks run concurrently in one executor, or in this process if there are no executors.
        python: The MiB of Python memory for one task.
        heap: The MiB of heap for each JVM that runs tasks. It is None for the local engine and for Spark Connect,
            where nightfuse starts no JVM.
    """

    need: Workload
    resources: Annotated[Resources, stored_as("offer")]
    growth: int
    buckets: int
    tasks_at_once: int
    python: int
    heap: int | None

    may_be_rewritten: ClassVar[bool] = False  # A sizing holds no text and names no file.

    def covers(self, other: "Sizing") -> bool:
        """Return whether a Spark application that was started with this sizing can run a job that needs `other`."""
        if (self.heap or 0) < (other.heap or 0):
            return False
        # Only a cluster reserves Python's memory when the application starts.
        reserves_python_memory = self.resources.platform in (Platform.STANDALONE, Platform.CONTAINERS)
        if reserves_python_memory and self.python < other.python:
            return False
        return self.tasks_at_once <= other.tasks_at_once

    @property
    def spark_conf(self) -> dict[str, str]:
        """The Spark settings that request these cores and this memory. The user's `spark.conf` overrides them."""
        if self.heap is None:
            return {}
        # Spark would run a task on every core, even if their buckets do not fit in memory together. A task that claims
        # several cores keeps the others from starting.
        conf = {"spark.task.cpus": str(ceil(self.resources.cores / self.tasks_at_once))}
        if self.resources.platform is Platform.LOCAL_SPARK:
            # In local mode the tasks run in the driver's JVM, and the executor's settings have no effect.
            conf["spark.driver.memory"] = f"{self.heap}m"
            return conf

        # A standalone master would otherwise give an executor all cores of a worker, with memory for only a few.
        conf["spark.executor.cores"] = str(self.resources.cores)
        conf["spark.executor.memory"] = f"{self.heap}m"
        python_mib = self.python * self.tasks_at_once
        if self.resources.platform is Platform.CONTAINERS:
            # YARN and Kubernetes kill a container that exceeds heap plus overhead, and Arrow's memory is outside the
            # heap. We avoid `spark.executor.pyspark.memory` because it also caps address space, which Arrow reserves
            # in large amounts.
            conf["spark.executor.memoryOverhead"] = f"{JVM_OVERHEAD_MIB + python_mib}m"
        elif not self.resources.heap:
            # A standalone master ignores the overhead, and would put more executors on a machine than its memory can
            # take. The executor's memory therefore includes Python's share, and -Xmx keeps the JVM from using it.
            conf["spark.executor.memory"] = f"{self.heap + python_mib}m"
            conf["spark.executorEnv._JAVA_OPTIONS"] = f"-Xmx{self.heap}m"
        return conf

    @property
    def summary_lines(self) -> list[str]:
        """The lines that explain the chosen buckets, Python memory and heap in the log."""
        night_mib = self.need.decoded_bytes / MIB
        noun = "bucket" if self.buckets == 1 else "buckets"
        if night_mib < 1:
            lines = [f"{self.buckets:,} {noun} for less than 1 MiB of lists"]
        else:
            bucket_mib = night_mib / self.buckets
            lines = [f"{self.buckets:,} {noun} of about {bucket_mib:,.1f} MiB, for {night_mib:,.1f} MiB of lists"]

        python_line = f"{self.python:,} MiB of Python memory for each task, which holds one bucket"
        if self.resources.platform != Platform.CONNECT:
            python_line += f"; {self.tasks_at_once} at a time on {self.resources.cores} cores"
        lines.append(python_line)

        if self.heap:
            settings = ", ".join(f"{key} is {value}" for key, value in self.spark_conf.items() if "memory" in key)
            lines.append(f"{self.heap:,} MiB of heap for each JVM that runs tasks; {settings}")
        return lines


def choose_bucket_count(decoded_bytes: float, slots: int, min_buckets: int = 1) -> int:
    """Return a number of buckets that keeps each bucket small and the cores busy. It is a power of two.

    Args:
        decoded_bytes: The size of all models' lists in memory.
        slots: How many tasks can run concurrently.
        min_buckets: The smallest acceptable number of buckets.

    Example:
        >>> choose_bucket_count(1024 * MIB, slots=2)
        16
        >>> choose_bucket_count(1024 * MIB, slots=32)
        32
    """
    night_mib = decoded_bytes / MIB
    bucket_mib = min(max(_BUCKET_MIB, night_mib / _MANY_BUCKETS), _MAX_BUCKET_MIB)
    buckets_for_memory = ceil(night_mib / bucket_mib)
    buckets_for_cores = min(slots, ceil(night_mib / _MIN_BUCKET_MIB))
    return _round_up_to_power_of_two(max(buckets_for_memory, buckets_for_cores, min_buckets))


def plan_sizing(workload: Workload, resources: Resources, growth: int = 0) -> Sizing:
    """Choose the buckets, the concurrency and the memory for a workload.

    If memory is short, the buckets are made smaller first. If that is not enough, fewer tasks run concurrently.

    Args:
        workload: How much work there is.
        resources: The available cores and memory.
        growth: The number of out-of-memory failures so far. Buckets and memory are multiplied by `2**growth`.

    Example:
        >>> cluster = Resources(Platform.CONTAINERS, cores=2, slots=8)
        >>> sizing = plan_sizing(Workload(decoded_bytes=1024 * MIB), cluster)
        >>> sizing.buckets, sizing.python, sizing.heap
        (16, 446, 512)
    """
    growth_factor = 2**growth
    buckets = choose_bucket_count(workload.decoded_bytes, resources.slots, workload.least_buckets)
    tasks_at_once = resources.cores
    if resources.memory is not None:
        buckets = _add_buckets_until_tasks_fit(workload, buckets, resources.cores, resources.memory)
    task_mib = _estimate_task_mib(workload, buckets) * growth_factor
    if resources.memory is not None:
        tasks_that_fit = resources.memory // task_mib
        tasks_at_once = max(1, min(resources.cores, tasks_that_fit))
    buckets *= growth_factor

    heap = None
    if resources.platform not in (Platform.THREADS, Platform.CONNECT):
        heap = resources.heap or _estimate_heap_mib(resources.cores, buckets) * growth_factor
    return Sizing(
        need=workload,
        resources=resources,
        growth=growth,
        buckets=buckets,
        tasks_at_once=tasks_at_once,
        python=task_mib,
        heap=heap,
    )


def _add_buckets_until_tasks_fit(workload: Workload, buckets: int, cores: int, memory_mib: int) -> int:
    """Double the number of buckets until a task on every core fits in memory, or until doubling stops helping."""
    while cores * _estimate_task_mib(workload, buckets) > memory_mib:
        saving_mib = _estimate_task_mib(workload, buckets) - _estimate_task_mib(workload, 2 * buckets)
        if saving_mib <= _MIN_SAVING_MIB:
            break
        buckets *= 2
    return buckets


def _estimate_task_mib(workload: Workload, buckets: int) -> int:
    """Return the peak Python memory of one task, which either reads dumps or processes a bucket."""
    night_mib = workload.decoded_bytes / MIB
    bucket_peak_mib = _COPIES_OF_BUCKET * night_mib / buckets
    reading_peak_mib = _COPIES_OF_READ_BUFFER * min(night_mib, choose_buffer_bytes(buckets) / MIB)
    working_mib = _COMPILER_MIB + max(bucket_peak_mib, reading_peak_mib)
    return ceil(_WORKER_MIB + max(working_mib, workload.extra_bytes / MIB))


def _estimate_heap_mib(cores: int, buckets: int) -> int:
    """Return the heap of one JVM, which holds the packets of its running tasks and Spark's bookkeeping."""
    heap_mib = MIN_HEAP_MIB + _HEAP_MIB_PER_CORE * max(cores - _CORES_IN_MIN_HEAP, 0)
    if buckets > _BUCKETS_IN_MIN_HEAP:
        heap_mib += buckets // _BUCKETS_PER_HEAP_MIB
    return heap_mib


def _round_up_to_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()
