"""The supervisor of `nightfuse airflow up`, with small processes in place of Airflow's services."""

import subprocess
import sys

import pytest

from nightfuse import NightfuseError
from nightfuse_airflow.supervisor import Supervisor


def test_a_service_that_keeps_dying_is_given_up(tmp_path):
    started = []

    def start():
        started.append(subprocess.Popen([sys.executable, "-c", "raise SystemExit(1)"]))
        return started[-1]

    with pytest.raises(NightfuseError, match=r"stopped 4 times .*scheduler\.log"), Supervisor(tmp_path) as supervisor:
        supervisor.start("scheduler", start)
        supervisor.watch()
    assert [process.returncode for process in started] == [1, 1, 1, 1]
