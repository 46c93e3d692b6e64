"""Start `nightfuse airflow up`, and drive its Airflow through the REST API."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import httpx

from benchmarks.postgres import free_port
from tests.support.server import endpoint
from tests.support.waiting import until

DAG = "/api/v2/dags/nightfuse_nightly"


@contextmanager
def airflow_up(project, *other_projects):
    """Run `nightfuse airflow up` for these projects, with a webhook in the variable HOOK, and yield a `Live`."""
    port = free_port()
    command = [sys.executable, "-m", "nightfuse", "airflow", "up", "--port", str(port)]
    if other_projects:
        for each in (project, *other_projects):
            command += ["-c", each.file]
    with (
        endpoint(lambda _: {}) as (hook, alerts),
        subprocess.Popen(
            command, cwd=project.root, env=os.environ | {"HOOK": hook}, stdout=subprocess.PIPE, text=True
        ) as process,
    ):
        try:
            assert "Airflow is at" in process.stdout.readline()
            yield Live(project, process, f"http://127.0.0.1:{port}", alerts)
        finally:
            process.terminate()


class Patient(httpx.HTTPTransport):
    """A transport that retries writes, which Airflow on SQLite fails with 500 or 503 if two of them collide."""

    def handle_request(self, request):
        for _ in range(5):
            response = super().handle_request(request)
            if request.method == "GET" or not response.is_server_error:
                break
            response.read()
        return response


class Live:
    def __init__(self, project, process, url, alerts):
        self.project, self.process, self.url, self.runs = project, process, url, {}
        self.alerts = alerts
        self.password = json.loads((project.root / ".nightfuse/airflow/passwords.json").read_text())["admin"]
        self.api = httpx.Client(base_url=url, transport=Patient(), trust_env=False, timeout=60)
        login = {"username": "admin", "password": self.password}
        token = self.api.post("/auth/token", json=login).json()["access_token"]
        self.api.headers["Authorization"] = f"Bearer {token}"

    def get(self, path, **query):
        return self.api.get(path, params=query).raise_for_status().json()

    def is_answering(self):
        try:
            return self.api.get("/api/v2/dags").is_success
        except httpx.TransportError:
            return False

    def tasks(self, run_id, dag=DAG):
        return {task["task_id"]: task for task in self.get(f"{dag}/dagRuns/{run_id}/taskInstances")["task_instances"]}

    def ended(self, run_id, dag=DAG):
        return until(lambda: {self.get(f"{dag}/dagRuns/{run_id}")["state"]} & {"success", "failed"}, 600).pop()

    def trigger(self, dag=DAG, **conf):
        run = self.api.post(f"{dag}/dagRuns", json={"logical_date": None, "conf": conf}).raise_for_status().json()
        return self.ended(run["dag_run_id"], dag), self.tasks(run["dag_run_id"], dag)

    def backfill(self, first, last, conf=None):
        """Start a backfill, and return the DAG runs of all backfills so far."""
        wish = {"dag_id": "nightfuse_nightly", "from_date": first, "to_date": last, "dag_run_conf": conf or {}}
        until(lambda: self.api.post("/api/v2/backfills", json=wish).status_code != 503)
        return self.get(f"{DAG}/dagRuns", run_type="backfill", order_by="logical_date")["dag_runs"]

    def log(self, task, dag=DAG):
        """Return the messages in a task's log, without their tracebacks."""
        path = f"{dag}/dagRuns/{task['dag_run_id']}/taskInstances/{task['task_id']}/logs/{task['try_number']}"
        return "\n".join(line["event"] for line in self.get(path, map_index=task["map_index"])["content"])

    def clear(self, task):
        run_id, task_id = task["dag_run_id"], task["task_id"]
        wish = {"dag_run_id": run_id, "task_ids": [task_id], "include_downstream": True}
        self.api.post(
            f"{DAG}/clearTaskInstances", json=wish | {"dry_run": False, "only_failed": False}
        ).raise_for_status()
        return self.ended(run_id), self.tasks(run_id)

    def events(self):
        def answer():
            # Airflow answers 500 for as long as a run that an event started is still queued.
            response = self.api.get("/api/v2/assets/events", params={"order_by": "timestamp"})
            return response.is_success and response.json()

        return [event["extra"] for event in until(answer)["asset_events"]]
