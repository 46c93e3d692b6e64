"""The cores and memory that this machine or a cluster offers."""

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
# Spark's least heap, rounded up, and its least overhead for the JVM.
MIN_HEAP_MIB, JVM_OVERHEAD_MIB = 512, 384
_SHARE_OF_MACHINE = 0.7


class Platform(StrEnum):
    THREADS = "threads"
    LOCAL_SPARK = "local Spark"
    STANDALONE = "standalone"
    CONTAINERS = "YARN or Kubernetes"
    CONNECT = "Spark Connect"


@dataclass(frozen=True)
class Resources:
    platform: Platform
    cores: int
    """The tasks that one process or JVM runs at once."""
    slots: int
    """The tasks that run at once in all, as far as is known before Spark starts."""
    memory: int | None = None
    """MiB for one JVM's Python workers together, where the machine or the user sets a limit."""
    heap: int | None = None
    """MiB, where the user has chosen."""


def detect_machine_resources() -> Resources:
    return Resources(Platform.THREADS, _cores(), _cores(), int(_SHARE_OF_MACHINE * _memory()))


def detect_spark_resources(master: str, conf: Mapping[str, str]) -> Resources:
    if launch.is_connect(master):
        return Resources(Platform.CONNECT, 1, 8)
    if local := re.fullmatch(r"local(?:\[(\*|\d+)(?:\s*,\s*\d+)?\])?", master):
        cores = _cores() if local[1] == "*" else int(local[1] or 1)
        heap = _number(conf, "spark.driver.memory")
        memory = int(_SHARE_OF_MACHINE * _memory()) - (heap or MIN_HEAP_MIB) - JVM_OVERHEAD_MIB
        return Resources(Platform.LOCAL_SPARK, cores, cores, max(memory, 0), heap)
    # The cluster's defaults say how executors are cut. Their memory is for us to size, unless `conf` names it.
    given = launch.defaults() | dict(conf)
    cores = _number(given, "spark.executor.cores") or 1  # the only size of executor that every cluster can grant
    slots = _number(given, "spark.cores.max") or cores * (_number(given, "spark.executor.instances") or 2)
    platform = Platform.STANDALONE if master.startswith(("spark://", "local-cluster")) else Platform.CONTAINERS
    overhead = _number(conf, "spark.executor.memoryOverhead")
    return Resources(
        platform, cores, slots, overhead and overhead - JVM_OVERHEAD_MIB, _number(conf, "spark.executor.memory")
    )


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
