"""A private Airflow on SQLite, beside a project's config. It is driven through its command line, never imported."""

import json
import logging
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.loading import create_work_folder, load_config
from nightfuse_airflow import installer

log = logging.getLogger("nightfuse.airflow")

# Without --skip-serve-logs, the scheduler opens a log server on every interface.
_SERVICES = {"api-server": [], "scheduler": ["--skip-serve-logs"], "dag-processor": []}
_START_SECONDS = 180


@dataclass(frozen=True)
class Running:
    processes: dict[str, subprocess.Popen]
    logs: Path

    def require_alive(self) -> None:
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise NightfuseError(f"Airflow's {name} has stopped. See {self.logs / name}.log.")

    def watch(self) -> None:
        """Return on Ctrl-C."""
        with suppress(KeyboardInterrupt):
            while True:
                self.require_alive()
                time.sleep(0.5)


class LocalAirflow:
    def __init__(self, config: Path, port: int = 8080) -> None:
        self.require_installed()
        self.dag_id = f"{load_config(config).prefix}_nightly"
        self.config, self.port, self.url = config.absolute(), port, f"http://127.0.0.1:{port}"
        self.home, self.logs = (
            create_work_folder(self.config.parent) / "airflow",
            create_work_folder(self.config.parent) / "logs",
        )
        self.password_file = self.home / "passwords.json"
        self.home.mkdir(exist_ok=True)
        self.logs.mkdir(exist_ok=True)
        settings = {
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "CORE__PARALLELISM": "4",
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.password_file),
            "API__HOST": "127.0.0.1",
            "API__PORT": str(port),
            "API__BASE_URL": self.url,
            "API__SECRET_KEY": secrets.token_hex(32),
            "API_AUTH__JWT_SECRET": secrets.token_hex(64),
            "LOGGING__COLORED_CONSOLE_LOG": "false",
        }
        # The user's own AIRFLOW_* variables may point at a real Airflow's database, which must not be touched.
        self.environment = {
            **{name: value for name, value in os.environ.items() if not re.match("AIRFLOW_(?!CONN_)", name)},
            **{f"AIRFLOW__{name}": value for name, value in settings.items()},
            "AIRFLOW_HOME": str(self.home),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        }

    @staticmethod
    def require_installed() -> None:
        if find_spec("airflow") is None:
            raise NightfuseError("This needs Airflow. Install nightfuse with the extra [airflow].")

    @contextmanager
    def _started(self, arguments: list[str], output: IO[Any] | int) -> Iterator[subprocess.Popen]:
        from nightfuse.internal.engine import process_tree  # psutil comes with Airflow

        process = subprocess.Popen(
            [sys.executable, "-m", "airflow", *arguments],
            env=self.environment,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C reaches us alone, and we stop them in order
        )
        try:
            yield process
        finally:
            with process_tree.ensure_tree_exits(process, patience=15):
                process.terminate()

    def command(self, *arguments: str) -> None:
        path = self.logs / "airflow.log"
        with path.open("ab") as output, self._started(list(arguments), output) as process:
            if process.wait():
                raise NightfuseError(f"`airflow {' '.join(arguments[:2])}` failed. See {path}.")

    def prepare(self) -> None:
        log.info("preparing its SQLite database; its logs are in %s", self.logs)
        installer.install(self.config, self.home / "dags", self.home / "plugins", replace=True)
        self.command("db", "migrate")
        if pool := load_config(self.config).airflow.pool:
            self.command("pools", "set", "--", pool, "4", "from nightfuse's config")

    def run_once(self, conf: dict[str, Any]) -> None:
        """Run the DAG to its end, without a scheduler, passing on what its stages say."""
        self.prepare()
        log.info("running the DAG %s", self.dag_id)
        path, failure = self.logs / "airflow.log", ""
        arguments = ["dags", "test", self.dag_id, "--conf", json.dumps(conf)]
        with path.open("ab") as output, self._started(arguments, subprocess.PIPE) as process:
            for raw in process.stdout or []:
                output.write(raw)
                line = raw.decode(errors="replace").rstrip()
                if "nightfuse.failure" in line:  # told once, at the end
                    continue
                if said := re.search(r"\] (?P<text>.*?) +\[nightfuse\.(?P<stage>\w+)\]", line) or re.search(
                    r"\] nightfuse\.(?P<stage>\w+): (?P<text>.*?) +\[airflow", line
                ):
                    logging.getLogger(f"nightfuse.{said['stage']}").info("%s", said["text"])
                elif failed := re.search(r"(?:AirflowFailException|TransientError): (.*)", line):
                    failure = failed[1]
            if process.wait():
                raise NightfuseError(f"The DAG failed. {failure}\nSee {path}.")

    @contextmanager
    def serving(self) -> Iterator[Running]:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", self.port))
            except OSError:
                raise NightfuseError(f"Port {self.port} is taken. Choose another with --port.") from None
        if not self.password_file.exists():
            self.password_file.touch(0o600)
            self.password_file.write_text(json.dumps({"admin": secrets.token_urlsafe(16)}) + "\n")
        self.prepare()
        self.command("dags", "reserialize")
        log.info("starting %s", ", ".join(_SERVICES))
        with ExitStack() as stack:
            running = Running({}, self.logs)
            for name, flags in _SERVICES.items():
                output = stack.enter_context((self.logs / f"{name}.log").open("ab"))
                running.processes[name] = stack.enter_context(self._started([name, *flags], output))
                # Tasks report to the API server, so it is up before any is scheduled.
                self._await(running, "metadatabase" if name == "api-server" else name.replace("-", "_"))
            yield running
            log.info("stopping")

    def _await(self, running: Running, part: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            running.require_alive()
            with suppress(OSError, ValueError), closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as server:
                server.request("GET", "/api/v2/monitor/health")
                if json.load(server.getresponse())[part]["status"] == "healthy":
                    return
            time.sleep(0.5)
        raise NightfuseError(f"Airflow did not start within {_START_SECONDS} seconds. See the logs in {self.logs}.")
