"""What a Spark job took, as measured."""

import re
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from nightfuse.spark.sizing import MIB, Sizing
from nightfuse.store.manifest import Usage

if TYPE_CHECKING:
    from pyspark import SparkContext


def start_task() -> None:
    """Measure this worker's memory afresh, where Linux allows: Spark reuses workers from job to job."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def task_peak() -> int:
    """This worker's peak resident memory in MiB."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(peak[1]) >> 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


class Meter:
    def __init__(self, context: "SparkContext", sizing: Sizing) -> None:
        self._context, self._sizing, self._start = context, sizing, time.monotonic()

    def usage(self, bucket_rows: list[int], peak_python: int) -> Usage:
        return Usage(
            seconds=round(time.monotonic() - self._start, 2),
            buckets=len(bucket_rows),
            skew=round(max(bucket_rows) * len(bucket_rows) / max(sum(bucket_rows), 1), 3),
            planned_heap=self._sizing.heap,
            peak_heap=None,
            planned_python=self._sizing.python,
            peak_python=peak_python,
            spilled=0 // MIB,
        )
