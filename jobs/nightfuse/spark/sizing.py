"""Buckets and memory, from the night's size and the cores and memory on offer."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from nightfuse.records import Record

MIB = 1 << 20
_BUCKET_MIB = 96
_PYTHON_BASE_MIB = 300
_PYTHON_PER_BUCKET_MIB = 2.5
_LEAST_HEAP_MIB = 512

_FIXED = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


@dataclass(frozen=True)
class Offer:
    local: bool
    cores: int
    """The tasks that one JVM runs at once."""
    slots: int
    """The tasks that run at once in all, as far as is known before Spark starts."""
    memory: int | None
    """MiB for one JVM and its Python workers, where that is known."""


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
        return Offer(True, cores, cores, _memory())
    if cluster := re.fullmatch(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*\]", master):
        return Offer(False, int(cluster[2]), int(cluster[1]) * int(cluster[2]), None)
    cores = int(conf.get("spark.executor.cores", 1))
    slots = int(conf.get("spark.cores.max", cores * int(conf.get("spark.executor.instances", 2))))
    return Offer(False, cores, slots, None)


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


def plan(decoded_bytes: int, whole_file_bytes: int, offer: Offer, growth: int = 0) -> Sizing:
    night = decoded_bytes / MIB
    needed = max(ceil(night / _BUCKET_MIB), min(offer.slots, ceil(night / 16)), 1)
    buckets = 1 << (needed - 1).bit_length() + growth
    python = ceil(_PYTHON_BASE_MIB + max(_PYTHON_PER_BUCKET_MIB * night / buckets, whole_file_bytes / MIB))
    heap = max(_LEAST_HEAP_MIB, 384 + 128 * offer.cores) << growth
    conf = dict(_FIXED)
    if offer.local:
        conf["spark.driver.memory"] = f"{heap}m"
    else:
        conf["spark.executor.memory"] = f"{heap}m"
        conf["spark.executor.cores"] = str(offer.cores)
        conf["spark.executor.memoryOverhead"] = f"{384 + python * offer.cores}m"
    reasons = [f"{buckets} buckets for {night:,.0f} MiB of lists", f"{heap} MiB of heap, {python} MiB a Python worker"]
    return Sizing(buckets=buckets, heap=heap, python=python, growth=growth, conf=conf, reasons=reasons)
