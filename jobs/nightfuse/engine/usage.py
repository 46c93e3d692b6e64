"""What a Spark job took, as measured."""

import re
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from nightfuse.engine.sizing import MIB, Sizing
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
        self._group = uuid4().hex
        context.setJobGroup(self._group, "nightfuse")

    def usage(self, bucket_rows: list[int], peak_python: int) -> Usage:
        seconds = time.monotonic() - self._start
        peak_heap, spilled = self._from_jvm()
        return Usage(
            seconds=round(seconds, 2),
            buckets=len(bucket_rows),
            skew=round(max(bucket_rows) * len(bucket_rows) / max(sum(bucket_rows), 1), 3),
            planned_heap=self._sizing.heap,
            peak_heap=peak_heap,
            planned_python=self._sizing.python,
            peak_python=peak_python,
            spilled=spilled,
        )

    def _from_jvm(self) -> tuple[int | None, int]:
        """The highest heap of any executor since Spark started, and this job's spill. PySpark has no API for them."""
        scala, tracker = self._context._jsc.sc(), self._context.statusTracker()
        scala.listenerBus().waitUntilEmpty()
        store = scala.statusStore()
        executors, peaks = store.executorList(False), []
        for index in range(executors.size()):
            executor = executors.apply(index)
            if executor.totalTasks() and executor.peakMemoryMetrics().isDefined():
                peaks.append(executor.peakMemoryMetrics().get().getMetricValue("JVMHeapMemory") // MIB)
        jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(self._group)))
        stages = {stage for job in jobs for stage in job.stageIds if tracker.getStageInfo(stage)}
        return max(peaks, default=0) or None, sum(store.lastStageAttempt(id).diskBytesSpilled() for id in stages) // MIB
