"""Time a command as a whole process, and watch the memory of its whole process tree."""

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

MEMORY_CAP = min(16 << 30, int(0.75 * psutil.virtual_memory().total))


@dataclass(frozen=True)
class Measured:
    seconds: float
    start: float
    """The part of `seconds` that went to importing PySpark and starting its JVM and context."""
    peak: int
    capped: bool
    output: str

    @property
    def net(self) -> float:
        return self.seconds - self.start


def measure(*command: object, cwd: Path | None = None) -> Measured:
    os.sync()  # so that no contender pays for writing out the files of the one before
    with TemporaryFile("w+") as log:
        began, peak = time.monotonic(), 0
        with subprocess.Popen(list(map(str, command)), cwd=cwd, stdout=log, stderr=log) as process:
            root = psutil.Process(process.pid)
            while process.poll() is None and peak <= MEMORY_CAP:
                with suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(p.memory_info().rss for p in [root, *root.children(recursive=True)]))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.25)
            if peak > MEMORY_CAP:
                kill_tree(process.pid)
        seconds = time.monotonic() - began
        log.seek(0)
        output = log.read()
    if process.returncode and peak <= MEMORY_CAP:
        raise SystemExit(f"{command} failed:\n{output[-3000:]}")
    start = sum(map(float, re.findall(r"started in ([\d.]+) s", output)))
    return Measured(seconds, start, peak, peak > MEMORY_CAP, output)
