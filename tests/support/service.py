"""Run `nightfuse serve` in a process of its own."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

import httpx


@contextmanager
def serving(project, *arguments, **environment):
    """Yield an HTTP client of a new server, and afterwards assert that the server stopped cleanly."""
    command = [sys.executable, "-m", "nightfuse", "serve", "--port", "0", *arguments]
    with subprocess.Popen(
        command, cwd=project.root, env=os.environ | environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            said = ""
            while not (found := re.search(r"listening on \S+:(\d+)", said)):
                said += (line := server.stderr.readline())
                assert line, said
            with httpx.Client(base_url=f"http://127.0.0.1:{found[1]}", trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.terminate()
            said = server.stderr.read()
    assert server.returncode == 0 and "Traceback" not in said, said
