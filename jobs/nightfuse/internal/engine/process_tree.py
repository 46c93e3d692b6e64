"""Ending a child process together with all of its descendants.

Spark and Airflow each run as a tree of processes, and killing only the root is not enough. For example, if the JVM of
`spark-submit` is killed, the Python driver that it started goes on writing to the store.
"""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

_POLL_SECONDS = 0.01


def kill_children(pid: int) -> None:
    """Kill all descendants of a process, and leave the process itself suspended. The caller must kill it next."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        # A suspended process cannot start new children before it is killed too.
        root.suspend()
        for descendant in root.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                descendant.kill()


def kill_tree(pid: int) -> None:
    """Kill a process and all of its descendants. A process that has already exited is ignored."""
    kill_children(pid)
    with suppress(psutil.NoSuchProcess):
        psutil.Process(pid).kill()


def kill_session(leader_pid: int) -> None:
    """Kill what is left of a child that was started with `start_new_session=True`.

    This also finds the descendants of a child that has already exited, because they stay in its session.
    """
    for pid in psutil.pids():
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(pid) == leader_pid:
                kill_tree(pid)


@contextmanager
def ensure_tree_exits(process: subprocess.Popen, timeout_seconds: float) -> Iterator[None]:
    """Wait for a process and its descendants to exit after the `with` body, and kill those that do not.

    The body should ask the process to exit, for example with `process.terminate()`. The descendants are listed before
    the body runs, because they can no longer be found once their parent has exited.

    Args:
        process: The root of the tree.
        timeout_seconds: How long to wait before killing.
    """
    tree = _list_tree(process)
    yield
    deadline = time.monotonic() + timeout_seconds
    while any(_is_alive(tree_process) for tree_process in tree) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    for tree_process in tree:
        if _is_alive(tree_process):
            kill_tree(tree_process.pid)
    process.wait()


def _list_tree(process: subprocess.Popen) -> list[psutil.Process]:
    """Return a process and its descendants, or nothing if it has exited."""
    if process.poll() is not None:
        return []
    try:
        root = psutil.Process(process.pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
