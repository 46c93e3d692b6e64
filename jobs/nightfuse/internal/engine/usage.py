"""What a job took, as measured."""

import re
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

from nightfuse.internal.engine.resources import Platform
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.store.manifest import JobUsage


def forget_peak() -> None:
    """Measure this process's memory afresh, where Linux allows: Spark reuses workers from job to job."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak() -> int:
    """This process's peak resident memory in MiB."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text()):
            return int(found[1]) >> 10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


class UsageMeter:
    def __init__(self, sizing: Sizing) -> None:
        self._sizing, self._start = sizing, time.monotonic()

    def measure_usage(self, bucket_rows: list[int], peak_python: int) -> JobUsage:
        sizing = self._sizing
        return JobUsage(
            seconds=round(time.monotonic() - self._start, 2),
            buckets=len(bucket_rows),
            skew=round(max(bucket_rows) * len(bucket_rows) / max(sum(bucket_rows), 1), 3),
            planned_heap=sizing.heap,
            planned_python=sizing.python
            * (sizing.tasks_at_once if sizing.resources.platform is Platform.THREADS else 1),
            peak_python=peak_python,
        )
