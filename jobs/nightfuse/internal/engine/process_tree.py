"""End the processes that we started, with all that they have started."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


def kill_children(pid: int) -> None:
    """End all that a process of ours has started: left alone, a killed JVM's Python driver would write on."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        root.suspend()  # so that it starts nothing new before it is killed too
        for process in root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()


def kill_tree(pid: int) -> None:
    kill_children(pid)
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).kill()


@contextmanager
def ensure_tree_exits(process: subprocess.Popen, patience: float) -> Iterator[None]:
    """Inside, ask the process to leave. What is left of its family after `patience` seconds is killed."""
    family = []
    with suppress(psutil.NoSuchProcess):
        family = [root := psutil.Process(process.pid), *root.children(recursive=True)] if process.poll() is None else []
    yield
    deadline = time.monotonic() + patience
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for member in filter(_is_alive, family):
        kill_tree(member.pid)
    process.wait()


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
