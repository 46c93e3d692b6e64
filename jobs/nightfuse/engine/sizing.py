"""Buckets and memory, from the night's size and the cores and memory on offer."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from nightfuse.dumps.scatter import buffer_bytes
from nightfuse.errors import NightfuseError
from nightfuse.store.records import Record

MIB = 1 << 20
_BUCKET_MIB: float = 96
_LEAST_BUCKET_MIB, _MOST_BUCKET_MIB = 16, 512
# Past this many buckets, they grow instead: the shuffle's cost per block would outweigh the work.
_MANY_BUCKETS = 1024
# Calibrated with `make bench ARGS=memory`. An idle worker with its libraries, then the copies that it holds.
_WORKER_MIB = 160
_COPIES_OF_BUCKET, _COPIES_OF_BUFFER = 3.2, 5
# Spark's own least heap, rounded up, and its least overhead for the JVM.
LEAST_HEAP_MIB, _JVM_OVERHEAD_MIB = 512, 384
_SHARE_OF_MACHINE = 0.7

_FIXED = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.python.daemon.module": "nightfuse.engine.daemon",
    # Otherwise glibc hands NumPy's temporaries back to the kernel after every batch, and faults them in again.
    "spark.executorEnv.MALLOC_TOP_PAD_": str(16 * MIB),
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(4 * MIB),
    "spark.executor.metrics.pollingInterval": "250ms",
    # A task has one core.
    "spark.executorEnv.OMP_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Offer:
    local: bool
    cores: int
    """The tasks that one JVM runs at once."""
    slots: int
    """The tasks that run at once in all, as far as is known before Spark starts."""
    memory: int | None
    """MiB for one JVM's Python workers together, where the machine or the user sets a limit."""
    heap: int | None
    """MiB, where the user has chosen."""


class Sizing(Record):
    buckets: int
    heap: int
    python: int
    """MiB for one Python worker."""
    growth: int
    conf: dict[str, str]
    reasons: list[str]

    def covers(self, other: "Sizing") -> bool:
        return self.heap >= other.heap and (self.python >= other.python or "spark.executor.memory" not in self.conf)


def offer_of(master: str, conf: Mapping[str, str]) -> Offer:
    if local := re.fullmatch(r"local(?:\[(\*|\d+)(?:\s*,\s*\d+)?\])?", master):
        cores = _cores() if local[1] == "*" else int(local[1] or 1)
        heap = _number(conf, "spark.driver.memory")
        memory = int(_SHARE_OF_MACHINE * _memory()) - (heap or LEAST_HEAP_MIB) - _JVM_OVERHEAD_MIB
        return Offer(True, cores, cores, max(memory, 0), heap)
    # One core is the only size of executor that every cluster can grant.
    cores = _number(conf, "spark.executor.cores") or 1
    slots = _number(conf, "spark.cores.max") or cores * (_number(conf, "spark.executor.instances") or 2)
    overhead = _number(conf, "spark.executor.memoryOverhead")
    return Offer(False, cores, slots, overhead and overhead - _JVM_OVERHEAD_MIB, _number(conf, "spark.executor.memory"))


def _number(conf: Mapping[str, str], key: str) -> int | None:
    """A count, or an amount of memory in MiB."""
    if key not in conf:
        return None
    match = re.fullmatch(r"(\d+)(?:([kmgt])b?)?", conf[key].strip().lower())
    if not match:
        raise NightfuseError(f"spark.conf: {key} must be a whole number, with a unit for memory, as in 2 or 4g.")
    return ceil(int(match[1]) * 1024.0 ** ("kmgt".index(match[2] or "m") - 1))


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _container_limit("cpu.max")
    return min(cores, ceil(quota[0] / quota[1])) if quota else cores


def _memory() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_container_limit("memory.max")]) // MIB


def _container_limit(name: str) -> list[int]:
    path = Path("/sys/fs/cgroup", name)
    fields = path.read_text().split() if path.is_file() else ["max"]
    return [] if "max" in fields else [int(field) for field in fields]


def plan(decoded_bytes: int, extra_bytes: int, offer: Offer, growth: int = 0, least_buckets: int = 1) -> Sizing:
    """`extra_bytes` is what a worker needs for a file that cannot be streamed, or for a reranker.

    `growth` counts how often the night has run out of memory. Each time doubles the buckets and the memory.
    """
    night, extra = decoded_bytes / MIB, extra_bytes / MIB

    def worker(buckets: int) -> int:
        held = _COPIES_OF_BUCKET * night / buckets, _COPIES_OF_BUFFER * min(night, buffer_bytes(buckets) / MIB)
        return ceil(_WORKER_MIB + max(*held, extra))

    size = min(max(_BUCKET_MIB, night / _MANY_BUCKETS), _MOST_BUCKET_MIB)
    buckets = (
        1
        << (max(ceil(night / size), min(offer.slots, ceil(night / _LEAST_BUCKET_MIB)), least_buckets) - 1).bit_length()
    )
    at_once = offer.cores
    if offer.memory is not None:
        while at_once * worker(buckets) > offer.memory and worker(2 * buckets) < worker(buckets) - _LEAST_BUCKET_MIB:
            buckets *= 2
        at_once = max(1, min(at_once, offer.memory // (worker(buckets) << growth)))
    python, buckets = worker(buckets) << growth, buckets << growth
    # The JVM holds no rows: only blocks on their way between machines, and the shuffle's bookkeeping.
    per_task = 8 if offer.local else 64
    heap = (
        offer.heap or (LEAST_HEAP_MIB + per_task * max(offer.cores - 2, 0) + buckets // 16 * (buckets > 256)) << growth
    )

    conf = _FIXED | {"spark.task.cpus": str(ceil(offer.cores / at_once))}
    reasons = [
        f"{buckets:,} bucket{'s' * (buckets > 1)} of about {night / buckets:,.1f} MiB, for {night:,.1f} MiB of lists",
        f"{python:,} MiB for each Python worker, which holds one bucket; {at_once} at once on {offer.cores} cores",
    ]
    if offer.local:
        conf["spark.driver.memory"] = f"{heap}m"
        # Optimising this JVM's code, or collecting its garbage in parallel, would only take cores from the workers.
        conf["spark.driver.defaultJavaOptions"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        reasons.append(f"{heap:,} MiB of heap for the driver, the only JVM in local mode")
    else:
        # Arrow's memory lies outside the heap, and YARN and Kubernetes kill a container that passes its total. It is
        # asked for as overhead: spark.executor.pyspark.memory would also cap address space, which Arrow reserves.
        overhead = _JVM_OVERHEAD_MIB + python * at_once
        conf |= {
            "spark.executor.cores": str(offer.cores),
            "spark.executor.memory": f"{heap}m",
            "spark.executor.memoryOverhead": f"{overhead}m",
            "spark.python.worker.memory": f"{python}m",
        }
        reasons.append(f"{heap:,} MiB of heap and {overhead:,} MiB of overhead, Python's included, for each executor")
    return Sizing(buckets=buckets, heap=heap, python=python, growth=growth, conf=conf, reasons=reasons)
