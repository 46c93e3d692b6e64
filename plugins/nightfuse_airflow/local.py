"""A private Airflow on this machine, which `nightfuse airflow up` and `nightfuse demo` use.

Its home, with a SQLite database, is the folder `.nightfuse/airflow` beside the first config. Airflow reads its settings
from the environment when it is imported, so this module never imports it, and runs its command line in subprocesses.
"""

import json
import logging
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, NamedTuple

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.loading import create_work_folder, load_config
from nightfuse_airflow import airflow_command, installer
from nightfuse_airflow.supervisor import Supervisor

log = logging.getLogger("nightfuse.airflow")


class _Service(NamedTuple):
    """A long-running Airflow command, and the entry of Airflow's health report that shows when it is ready."""

    command: str
    health_entry: str
    flags: tuple[str, ...] = ()


# Tasks report to the API server, so it has to be ready before the scheduler starts.
_SERVICES = (
    _Service("api-server", "metadatabase"),
    # Without this flag, the scheduler opens a log server on every network interface.
    _Service("scheduler", "scheduler", ("--skip-serve-logs",)),
    _Service("dag-processor", "dag_processor"),
)
_START_TIMEOUT_SECONDS = 180
_STOP_TIMEOUT_SECONDS = 15
_POLL_SECONDS = 0.5
# SQLite waits only 5 seconds for another writer by default, and the scheduler exits if such a wait fails.
_DATABASE_LOCK_TIMEOUT_SECONDS = 60
# All tasks share this machine and one SQLite file, so only a few may run concurrently.
_MAX_CONCURRENT_TASKS = 4

# These match nightfuse's lines in the output of `airflow dags test`: first a line that a task logged, and then a line
# that the Spark provider relayed from a `spark-submit` job.
_TASK_LOG_LINE = re.compile(r"\] (?P<message>.*?) +\[nightfuse\.(?P<stage>\w+)\]")
_SPARK_LOG_LINE = re.compile(r"\] nightfuse\.(?P<stage>\w+): (?P<message>.*?) +\[airflow")


class LocalAirflow:
    """An Airflow that has the DAGs of one or more tables, and that only this machine can reach.

    Use `run_once` to run the nightly DAG without a scheduler, or `start_services` to start the scheduler and the UI.

    Args:
        config: The config file of the main table. Airflow's home is beside it.
        port: The port of the UI and the API.
        other_configs: The config files of any further tables.

    Attributes:
        dag_id: The id of the main table's nightly DAG.
        url: The address of the UI.
        home: Airflow's home folder.
        logs: The folder for the output of Airflow's commands and services.
        password_file: The file with the password of the user `admin`.
        environment: The environment variables under which an `airflow` command works on this Airflow.

    Raises:
        NightfuseError: Airflow is not installed, a config is invalid, or two tables have the same name.
    """

    def __init__(self, config: Path, port: int = 8080, other_configs: Sequence[Path] = ()) -> None:
        self.require_installed()
        self.dag_id = f"{load_config(config).prefix}_nightly"
        self._config_by_name = _index_by_table_name([config, *other_configs])
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        work_folder = create_work_folder(config.absolute().parent)
        self.home = work_folder / "airflow"
        self.home.mkdir(exist_ok=True)
        self.logs = work_folder / "logs"
        self.logs.mkdir(exist_ok=True)
        self.password_file = self.home / "passwords.json"
        self.environment = self._build_environment()

    @staticmethod
    def require_installed() -> None:
        """Raise a `NightfuseError` if the Airflow package is not installed."""
        if find_spec("airflow") is None:
            raise NightfuseError("This needs Airflow. Install nightfuse with the extra [airflow].")

    def prepare(self) -> None:
        """Install the DAGs, create or upgrade the database, and create the pools that the configs name."""
        log.info("preparing Airflow's SQLite database; the logs are in %s", self.logs)
        for config in self._config_by_name.values():
            installer.install(config, self.home / "dags", self.home / "plugins", replace=True)
        self.run_command("db", "migrate")
        for config in self._config_by_name.values():
            pool = load_config(config).airflow.pool
            if pool:
                self.run_command("pools", "set", "--", pool, str(_MAX_CONCURRENT_TASKS), "from nightfuse's config")

    def run_command(self, *arguments: str) -> None:
        """Run `airflow` with these arguments, and append its output to `airflow.log`.

        Raises:
            NightfuseError: The command failed.
        """
        log_file = self.logs / "airflow.log"
        with log_file.open("ab") as output, self._start_process(list(arguments), output) as process:
            if process.wait() != 0:
                raise NightfuseError(f"`airflow {' '.join(arguments[:2])}` failed. See {log_file}.")

    def run_once(self, conf: dict[str, Any]) -> None:
        """Run the nightly DAG to its end without a scheduler, and repeat its stages' log lines in this process.

        Args:
            conf: The DAG run's conf, such as `{"night": "2026-12-30"}`.

        Raises:
            NightfuseError: The DAG failed. The message includes the tasks' errors.
        """
        self.prepare()
        log.info("running the DAG %s", self.dag_id)
        log_file = self.logs / "airflow.log"
        arguments = ["dags", "test", self.dag_id, "--conf", json.dumps(conf)]
        errors = []
        with log_file.open("ab") as output, self._start_process(arguments, subprocess.PIPE) as process:
            assert process.stdout is not None
            for raw_line in process.stdout:
                output.write(raw_line)
                line = raw_line.decode(errors="replace").rstrip()
                logged = _TASK_LOG_LINE.search(line) or _SPARK_LOG_LINE.search(line)
                if logged and logged["stage"] == "failure":
                    errors.append(logged["message"])
                elif logged:
                    logging.getLogger(f"nightfuse.{logged['stage']}").info("%s", logged["message"])
            if process.wait() != 0:
                distinct_errors = "\n".join(dict.fromkeys(errors))  # A retried task repeats its error.
                raise NightfuseError(f"The DAG failed. {distinct_errors}\nSee {log_file}.")

    @contextmanager
    def start_services(self) -> Iterator[Supervisor]:
        """Start the API server, the scheduler and the DAG processor, and stop them when the `with` block ends.

        Yields:
            The supervisor of the services, once all of them are ready.

        Raises:
            NightfuseError: The port is taken, or a service did not start.
        """
        self._require_free_port()
        if not self.password_file.exists():
            self.password_file.touch(mode=0o600)
            self.password_file.write_text(json.dumps({"admin": secrets.token_urlsafe(16)}) + "\n")
        self._remove_unlisted_tables()
        self.prepare()
        self.run_command("dags", "reserialize")  # This makes the DAGs known before the DAG processor's first pass.
        log.info("starting %s", ", ".join(service.command for service in _SERVICES))
        with Supervisor(self.logs) as supervisor:
            for service in _SERVICES:
                supervisor.start(service.command, partial(self._start_service, service))
                self._wait_until_healthy(service, supervisor)
                if service.command == "api-server":
                    self._wake_task_api()
            yield supervisor
            log.info("stopping")

    def _remove_unlisted_tables(self) -> None:
        """Remove the DAGs of tables that only an earlier start has named, so that they stop publishing."""
        for name in installer.find_installed_tables(self.home / "dags"):
            if name not in self._config_by_name:
                installer.uninstall(name, self.home / "dags", self.home / "plugins")

    def _build_environment(self) -> dict[str, str]:
        # The user's own AIRFLOW_* variables may point at a real Airflow's database, which must not be touched. Only
        # connections are passed on, since one of them may name the Spark master.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("AIRFLOW_") or name.startswith("AIRFLOW_CONN_")
        }
        database_url = f"sqlite:///{self.home / 'airflow.db'}?timeout={_DATABASE_LOCK_TIMEOUT_SECONDS}"
        return environment | {
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database_url,
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__PARALLELISM": str(_MAX_CONCURRENT_TASKS),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.password_file),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self.port),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
            "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
            # The programs of this Python environment must be found even if it is not activated.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        }

    @contextmanager
    def _start_service(self, service: _Service) -> Iterator[subprocess.Popen]:
        with (
            (self.logs / f"{service.command}.log").open("ab") as output,
            self._start_process([service.command, *service.flags], output) as process,
        ):
            yield process

    @contextmanager
    def _start_process(self, arguments: list[str], output: IO[Any] | int) -> Iterator[subprocess.Popen]:
        """Start an `airflow` command, and end it and all of its children when the `with` block ends."""
        # This import needs psutil, which comes with Airflow, so it has to wait until `require_installed` has passed.
        from nightfuse.internal.engine import process_tree

        process = subprocess.Popen(
            [sys.executable, "-m", airflow_command.__name__, *arguments],
            env=self.environment,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C then reaches only this process, which stops the services one by one.
        )
        try:
            yield process
        finally:
            with process_tree.ensure_tree_exits(process, timeout_seconds=_STOP_TIMEOUT_SECONDS):
                process.terminate()
            # A process that was killed leaves its workers behind, and they may still hold the port or run a task.
            process_tree.kill_session(process.pid)

    def _require_free_port(self) -> None:
        with socket.socket() as probe:
            # Without this option, the port of an Airflow that has just stopped would still count as taken.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", self.port))
            except OSError:
                raise NightfuseError(f"Port {self.port} is taken. Choose another with --port.") from None

    def _wait_until_healthy(self, service: _Service, supervisor: Supervisor) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            supervisor.require_alive()
            if self._is_healthy(service):
                return
            time.sleep(_POLL_SECONDS)
        raise NightfuseError(
            f"Airflow did not start within {_START_TIMEOUT_SECONDS} seconds. See the logs in {self.logs}."
        )

    def _wake_task_api(self) -> None:
        """Have the API server build its routes for tasks while the other services start, and do not wait for it.

        That takes seconds, and happens on the first request, so the first task would otherwise wait for it.
        """
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as api_server:
            api_server.request("GET", "/execution/health")

    def _is_healthy(self, service: _Service) -> bool:
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=5)) as api_server:
                api_server.request("GET", "/api/v2/monitor/health")
                health = json.load(api_server.getresponse())
        except (OSError, ValueError):  # The API server does not listen yet, or does not answer with JSON yet.
            return False
        return health[service.health_entry]["status"] == "healthy"


def _index_by_table_name(configs: list[Path]) -> dict[str | None, Path]:
    """Return the absolute path of each config by its table's name, which is None if the config sets no `name`."""
    config_by_name: dict[str | None, Path] = {}
    for config in configs:
        earlier = config_by_name.setdefault(load_config(config).name, config.absolute())
        if not earlier.samefile(config):
            raise NightfuseError(
                f"The DAGs of {earlier} and {config} would have the same ids. Give each config a `name` of its own."
            )
    return config_by_name
