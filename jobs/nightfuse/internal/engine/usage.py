"""Measuring the time and memory that a job took, so that a release's manifest can show them next to the plan.

The plan is the `Sizing` that `engine.sizing` chose, and the manifest is the JSON record of a night's rankings.
"""

import re
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

from nightfuse.internal.engine.resources import MIB, Platform
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.store.manifest import JobUsage

_KIB_PER_MIB = 1024
# Writing this code to /proc/self/clear_refs makes Linux reset the process's peak resident memory.
_RESET_PEAK_CODE = "5"


def reset_peak_memory() -> None:
    """Start a new measurement of this process's peak memory. This only has an effect on Linux.

    Spark reuses its Python workers, so without a reset a job would report the peak of an earlier one.
    """
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text(_RESET_PEAK_CODE)


def read_peak_memory_mib() -> int:
    """Return this process's peak resident memory since `reset_peak_memory`, or else since the process started."""
    with suppress(OSError):
        peak_kib = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        if peak_kib:
            return int(peak_kib[1]) // _KIB_PER_MIB
    # macOS reports this figure in bytes, and other systems in KiB.
    units_per_mib = MIB if sys.platform == "darwin" else _KIB_PER_MIB
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // units_per_mib


class UsageMeter:
    """A stopwatch for one job, which starts when it is created.

    Args:
        sizing: The plan that the job runs with.
    """

    def __init__(self, sizing: Sizing) -> None:
        self._sizing = sizing
        self._started_at = time.monotonic()

    def measure_usage(self, bucket_rows: list[int], peak_python_mib: int) -> JobUsage:
        """Return what the finished job took, together with what was planned.

        Args:
            bucket_rows: The number of rows in each bucket (one task's queries). The skew is their max / mean.
            peak_python_mib: The highest peak memory, in MiB, of any Python process that ran a task.
        """
        planned_python = self._sizing.python
        if self._sizing.resources.platform is Platform.THREADS:
            # Threads share one process, so the measured peak covers all concurrent tasks.
            planned_python *= self._sizing.tasks_at_once
        skew = max(bucket_rows) * len(bucket_rows) / max(sum(bucket_rows), 1)
        return JobUsage(
            seconds=round(time.monotonic() - self._started_at, 2),
            buckets=len(bucket_rows),
            skew=round(skew, 3),
            planned_heap=self._sizing.heap,
            planned_python=planned_python,
            peak_python=peak_python_mib,
        )
