"""Finding out which cores and memory a job can use, on this machine or on a Spark cluster.

`engine.sizing` plans a run's concurrency and memory from the answer. It is needed before Spark starts, so for a cluster
it comes from the settings alone.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from math import ceil
from pathlib import Path

from nightfuse.errors import NightfuseError
from nightfuse.internal.engine.spark import launch

MIB = 1 << 20
# This is the smallest heap that Spark starts with, rounded up.
MIN_HEAP_MIB = 512
# This is the least memory that Spark reserves for a JVM beyond its heap.
JVM_OVERHEAD_MIB = 384
# A Spark Connect server does not tell its clients how many tasks it can run concurrently.
ASSUMED_CONNECT_SLOTS = 8

# The rest of a machine's memory is left for the operating system and other programs.
_USABLE_SHARE_OF_MEMORY = 0.7
# Spark starts this many executors on YARN and Kubernetes unless it is told otherwise.
_DEFAULT_EXECUTORS = 2
_MIB_PER_UNIT = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024 * 1024}
# This matches `local`, `local[4]`, `local[*]` and `local[4, 2]`, whose second number is the attempts for each task.
_LOCAL_MASTER = re.compile(r"local(?:\[(?P<threads>\*|\d+)(?:\s*,\s*\d+)?\])?")


class Platform(StrEnum):
    """Where tasks run, which decides how memory has to be requested. `THREADS` is the local engine."""

    THREADS = "threads"
    LOCAL_SPARK = "local Spark"
    STANDALONE = "standalone"
    CONTAINERS = "YARN or Kubernetes"
    CONNECT = "Spark Connect"


@dataclass(frozen=True)
class Resources:
    """The cores and memory that are available to a job.

    Attributes:
        platform: Where the tasks run.
        cores: The cores of one executor, or of this process if there are no executors.
        slots: The cores of all executors together, as far as that is known before Spark starts.
        memory: The MiB that the Python tasks on those `cores` may use together, or None if no limit is known.
        heap: The MiB of heap that the user has set for a JVM, or None if nightfuse is to choose.
    """

    platform: Platform
    cores: int
    slots: int
    memory: int | None = None
    heap: int | None = None


def detect_machine_resources() -> Resources:
    """Return what the local engine may use of this machine, or of the container that this process runs in."""
    cores = _count_cores()
    return Resources(Platform.THREADS, cores=cores, slots=cores, memory=_detect_usable_memory_mib())


def detect_spark_resources(master: str, conf: Mapping[str, str]) -> Resources:
    """Return what a Spark application may use, without starting Spark.

    Args:
        master: Spark's master URL, such as `local[*]`, `yarn` or `sc://host`.
        conf: The config's `spark.conf`.

    Raises:
        NightfuseError: A setting for cores or memory is not a valid number.
    """
    if launch.is_connect(master):
        return Resources(Platform.CONNECT, cores=1, slots=ASSUMED_CONNECT_SLOTS)
    local_master = _LOCAL_MASTER.fullmatch(master)
    if local_master:
        threads = local_master["threads"] or "1"
        cores = _count_cores() if threads == "*" else int(threads)
        return _detect_local_spark_resources(cores, conf)
    return _detect_cluster_resources(master, conf)


def is_local_mode(master: str) -> bool:
    """Return whether a master URL runs the tasks in the driver's own JVM, as `local[*]` does."""
    return _LOCAL_MASTER.fullmatch(master) is not None


def _detect_local_spark_resources(cores: int, conf: Mapping[str, str]) -> Resources:
    """Return the resources of Spark's local mode, where the Python workers share this machine with one JVM."""
    heap = _parse_number(conf, "spark.driver.memory")
    jvm_mib = (heap or MIN_HEAP_MIB) + JVM_OVERHEAD_MIB
    python_mib = max(_detect_usable_memory_mib() - jvm_mib, 0)
    return Resources(Platform.LOCAL_SPARK, cores=cores, slots=cores, memory=python_mib, heap=heap)


def _detect_cluster_resources(master: str, conf: Mapping[str, str]) -> Resources:
    """Return the resources of a cluster.

    The cluster's `spark-defaults.conf` counts for the number of executors and their cores, but not for their memory.
    nightfuse sizes the memory itself unless `conf` sets it.
    """
    conf_with_defaults = launch.read_spark_defaults() | dict(conf)
    # One core is the only size of executor that every cluster can grant.
    cores = _parse_number(conf_with_defaults, "spark.executor.cores") or 1
    slots = _parse_number(conf_with_defaults, "spark.cores.max")
    if not slots:
        executors = _parse_number(conf_with_defaults, "spark.executor.instances") or _DEFAULT_EXECUTORS
        slots = cores * executors

    python_mib = _parse_number(conf, "spark.executor.memoryOverhead")
    if python_mib:
        python_mib -= JVM_OVERHEAD_MIB
    heap = _parse_number(conf, "spark.executor.memory")

    platform = Platform.STANDALONE if master.startswith(("spark://", "local-cluster")) else Platform.CONTAINERS
    return Resources(platform, cores=cores, slots=slots, memory=python_mib, heap=heap)


def _parse_number(conf: Mapping[str, str], key: str) -> int | None:
    """Return a Spark setting as a number, or None if it is not set. A size such as `4g` is converted to MiB."""
    if key not in conf:
        return None
    match = re.fullmatch(r"(\d+)(?:([kmgt])b?)?", conf[key].strip().lower())
    if not match:
        raise NightfuseError(f"spark.conf: {key} must be a whole number, with a unit for memory, as in 2 or 4g.")
    number, unit = match.groups()
    return ceil(int(number) * _MIB_PER_UNIT[unit]) if unit else int(number)


def _count_cores() -> int:
    """Return how many cores this process may use, given its CPU affinity and its container's quota."""
    # macOS has no CPU affinity.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cpu_limit = _read_cgroup_limit("cpu.max")
    if not cpu_limit:
        return cores
    quota, period = cpu_limit
    return min(cores, ceil(quota / period))


def _detect_usable_memory_mib() -> int:
    """Return the part of the machine's memory, or of the container's if that is less, that a job may plan to use."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    total_mib = min([physical_bytes, *_read_cgroup_limit("memory.max")]) // MIB
    return int(_USABLE_SHARE_OF_MEMORY * total_mib)


def _read_cgroup_limit(file_name: str) -> list[int]:
    """Return the numbers in one of the container's cgroup v2 files, or an empty list if there is no limit."""
    path = Path("/sys/fs/cgroup", file_name)
    if not path.is_file():
        return []
    fields = path.read_text().split()
    if "max" in fields:
        return []
    return [int(field) for field in fields]
