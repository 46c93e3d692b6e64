"""Time a command as a whole process, and sample the memory of its process tree.

Every program is measured from outside in the same way, so its imports, its JVM and its workers all count.
"""

import os
import re
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from nightfuse.internal.engine.process_tree import kill_tree

# The suites that repeat a measurement report the median of this many rounds.
ROUNDS = 3

# A command is stopped above this limit, before it can exhaust the machine's memory.
_MEMORY_LIMIT_BYTES = min(16 << 30, int(0.75 * psutil.virtual_memory().total))
_SAMPLE_INTERVAL_SECONDS = 0.25
# Both nightfuse and the PySpark peers print this line once Spark is ready.
_SPARK_START_LINE = re.compile(r"started in ([\d.]+) s")


@dataclass(frozen=True)
class Measurement:
    """The time and memory that one command took.

    Attributes:
        seconds: The wall-clock time from the start of the process to its end.
        spark_start_seconds: The part of `seconds` spent importing PySpark and starting its JVM and context.
        peak_bytes: The highest sampled sum of the resident sizes of the process and its descendants.
        was_stopped: Whether the command was killed for exceeding the memory limit, and so did not finish.
        output: The command's standard output and standard error together.
    """

    seconds: float
    spark_start_seconds: float
    peak_bytes: int
    was_stopped: bool
    output: str

    @property
    def peak_gb(self) -> float:
        """The peak memory in decimal gigabytes."""
        return self.peak_bytes / 1e9


def measure(*command: object, cwd: Path | None = None) -> Measurement:
    """Run a command until it ends or exceeds the memory limit, and return what it took.

    Args:
        *command: The program and its arguments, each of which is converted to a string.
        cwd: The folder to run the command in.

    Raises:
        SystemExit: The command failed. Being stopped at the memory limit is a result, and not a failure.
    """
    # Without this flush, a command would pay for writing the previous command's files to disk.
    os.sync()
    with TemporaryFile("w+") as log:
        started_at = time.monotonic()
        with subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log) as process:
            peak_bytes = _watch_memory(process)
            was_stopped = peak_bytes > _MEMORY_LIMIT_BYTES
            if was_stopped:
                kill_tree(process.pid)
        seconds = time.monotonic() - started_at
        log.seek(0)
        output = log.read()

    if process.returncode and not was_stopped:
        raise SystemExit(f"{command} failed:\n{output[-3000:]}")
    spark_start_seconds = sum(map(float, _SPARK_START_LINE.findall(output)))
    return Measurement(seconds, spark_start_seconds, peak_bytes, was_stopped, output)


def pick_median(measurements: list[Measurement]) -> Measurement:
    """Return the measurement with the median time, so that all figures in a table's row come from one round."""
    by_time = sorted(measurements, key=lambda measurement: measurement.seconds)
    return by_time[len(by_time) // 2]


def _watch_memory(process: subprocess.Popen) -> int:
    """Wait until a process ends or its tree exceeds the memory limit, and return the tree's peak in bytes."""
    root = psutil.Process(process.pid)
    peak_bytes = 0
    while process.poll() is None and peak_bytes <= _MEMORY_LIMIT_BYTES:
        # A process can end between being listed and being measured. That sample is then skipped.
        with suppress(psutil.NoSuchProcess):
            tree = [root, *root.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in tree))
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SAMPLE_INTERVAL_SECONDS)
    return peak_bytes
