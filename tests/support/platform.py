"""Run Airflow as a team would deploy it.

It uses Celery on Redis and PostgreSQL, and the FAB auth manager. The worker shares no folder with the other services.
"""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from benchmarks import postgres
from benchmarks.postgres import free_port
from tests.support.clouds import listening
from tests.support.waiting import until

PASSWORD = "dummy-password"
AIRFLOW = "nightfuse_airflow.airflow_command"


class Platform:
    def __init__(self, folder, stack, variables):
        if not (shutil.which("redis-server") and postgres.programs()):
            pytest.skip("this needs Redis and PostgreSQL: apt-get install redis-server postgresql")
        self.stack, self.port, broker = stack, free_port(), free_port()
        self.services = {}
        self.homes = {role: folder / role for role in ("control", "worker")}
        self.url = f"http://127.0.0.1:{self.port}/under/a/prefix"
        database = stack.enter_context(postgres.running()).url
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", broker, "--save", ""]
        stack.enter_context(listening(broker, *redis, log=folder / "redis.log"))
        settings = {
            "DATABASE__SQL_ALCHEMY_CONN": database.replace("postgresql:", "postgresql+psycopg2:"),
            "CORE__EXECUTOR": "CeleryExecutor",
            "CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "CORE__FERNET_KEY": "",
            "CELERY__BROKER_URL": f"redis://127.0.0.1:{broker}/0",
            "CELERY__RESULT_BACKEND": f"redis://127.0.0.1:{broker}/1",
            # The worker forks its tasks, so they need not import Arrow one by one.
            "CELERY__EXTRA_CELERY_CONFIG": '{"imports": ["nightfuse.night_run"]}',
            # The DAG files never change.
            "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "API__HOST": "127.0.0.1",
            "API__PORT": str(self.port),
            "API__BASE_URL": self.url,
            "API__SECRET_KEY": "dummy",
            "API_AUTH__JWT_SECRET": "dummy" * 16,
            "FAB__AUTH_RATE_LIMITED": "false",
        }
        self.variables = os.environ | variables | {f"AIRFLOW__{name}": value for name, value in settings.items()}
        self.variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        for home in self.homes.values():
            (home / "dags").mkdir(parents=True)

    def environment(self, role):
        return self.variables | dict.fromkeys(["AIRFLOW_HOME", "HOME", "TMPDIR"], str(self.homes[role]))

    def call(self, program, *arguments, role="control"):
        module = AIRFLOW if program == "airflow" else program
        command = [sys.executable, "-m", module, *map(str, arguments)]
        done = subprocess.run(command, env=self.environment(role), cwd=self.homes[role], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]

    def add_user(self, name, role):
        about = ["--firstname", name, "--lastname", name, "--email", f"{name}@example.org"]
        self.call("airflow", "users", "create", "--username", name, "--role", role, "--password", PASSWORD, *about)

    def start(self, *arguments, role="control", port=None):
        command, log = (
            [sys.executable, "-m", AIRFLOW, *arguments],
            self.homes[role] / f"{arguments[0]}.log",
        )
        self.services[log] = self.stack.enter_context(listening(port, *command, log=log, env=self.environment(role)))

    def until(self, condition):
        """Wait for a condition and return its value, but fail as soon as one of the services exits."""

        def while_all_run():
            for log, process in self.services.items():
                assert process.poll() is None, log.read_text()[-3000:]
            return condition()

        return until(while_all_run, 300)

    def client(self, user):
        """Return a client of Airflow's REST API that is signed in as this user."""
        client = self.stack.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=120))
        login = {"username": user, "password": PASSWORD}
        token = until(lambda: client.post("/auth/token", json=login).json().get("access_token"), 120)
        client.headers["Authorization"] = f"Bearer {token}"
        return client


@contextmanager
def platform(folder, variables):
    with ExitStack() as stack:
        yield Platform(folder, stack, variables)
