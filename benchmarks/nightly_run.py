"""The suites that show what the audit, Airflow and the shape of the dumps add to the time of a nightly run."""

import json
import os
import re
import shutil
import sys
import time
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import httpx

from benchmarks import Table
from benchmarks.measure import measure
from benchmarks.night import NIGHT, Shape
from benchmarks.postgres import free_port
from benchmarks.project import NIGHTFUSE_COMMAND, BenchProject

_DAG_RUNS_PATH = "/api/v2/dags/nightfuse_nightly/dagRuns"
_DAG_POLL_SECONDS = 0.5


def time_audit(root: Path, shape: Shape) -> Table:
    """Time the audit's checks, as a share of a whole run on the local engine that has earlier nights to compare."""
    project = BenchProject(root / "night", shape)
    # The audit reads the lists of the previous night and of the baseline's oldest one, so two earlier nights cost it
    # as much as a full baseline, except for some manifests.
    night = date.fromisoformat(NIGHT)
    for days in (2, 1):
        earlier_night = str(night - timedelta(days))
        for folder in project.dump_folders.values():
            shutil.copytree(folder, folder.with_name(earlier_night), copy_function=os.link)
        measure(*NIGHTFUSE_COMMAND, "run", "--engine", "local", "--night", earlier_night, cwd=project.root)
        for folder in project.dump_folders.values():
            shutil.rmtree(folder.with_name(earlier_night))
    command = (sys.executable, "-m", "benchmarks.timed_audit", "run", "--config", project.config_path)
    night_run = measure(*command, "--engine", "local", "--night", NIGHT)
    audit_seconds = sum(map(float, re.findall(r"audited for ([\d.]+) s", night_run.output)))

    yield [f"{shape.rows:,} rows", "Seconds", "Of the night"]
    yield ["`nightfuse run --engine local`", f"{night_run.seconds:.2f}", "100%"]
    yield ["Its audit", f"{audit_seconds:.2f}", f"{audit_seconds / night_run.seconds:.1%}"]


def time_dag(root: Path, shape: Shape) -> Table:
    """Time the nightly DAG under a live Airflow scheduler, from its trigger to its end."""
    # The import is here so that the other suites do not load the Airflow integration.
    from nightfuse_airflow.local import LocalAirflow

    project = BenchProject(root / "night", shape)
    # Without a schedule, the only DAG runs are those that this suite triggers.
    project.reset(schedule={"cron": None})
    airflow = LocalAirflow(project.config_path, free_port())
    params_by_label = {"The whole DAG": {}, "The DAG again, with new weights": {"weight_m0": 2}}

    yield [f"{shape.rows:,} rows, live scheduler", "Seconds", "In `compact`", "In `fuse`"]
    with airflow.start_services(), httpx.Client(base_url=airflow.url, trust_env=False, timeout=60) as api:
        password = json.loads(airflow.password_file.read_text())["admin"]
        token = api.post("/auth/token", json={"username": "admin", "password": password}).json()["access_token"]
        api.headers["Authorization"] = f"Bearer {token}"

        for label, params in params_by_label.items():
            started_at = time.monotonic()
            dag_run = _run_dag(api, params)
            seconds = time.monotonic() - started_at
            if dag_run["state"] == "failed":
                raise SystemExit(f"The DAG failed. See {airflow.home / 'logs'}.")

            tasks = api.get(f"{_DAG_RUNS_PATH}/{dag_run['dag_run_id']}/taskInstances").json()["task_instances"]
            task_seconds = {task["task_id"]: task["duration"] for task in tasks}
            yield [label, f"{seconds:.1f}", f"{task_seconds['compact']:.1f}", f"{task_seconds['fuse']:.1f}"]


def _run_dag(api: httpx.Client, params: dict) -> dict:
    """Trigger the nightly DAG, wait until it ends, and return Airflow's description of the DAG run."""
    dag_run = api.post(_DAG_RUNS_PATH, json={"logical_date": None, "conf": {"night": NIGHT, **params}}).json()
    while dag_run["state"] not in ("success", "failed"):
        time.sleep(_DAG_POLL_SECONDS)
        dag_run = api.get(f"{_DAG_RUNS_PATH}/{dag_run['dag_run_id']}").json()
    return dag_run


def time_input_shapes(root: Path, shape: Shape) -> Table:
    """Time both engines on dumps of different formats and layouts, each with half the night's rows."""
    base = replace(shape, queries=shape.queries // 2, files=shape.files // 2)
    # Each variant is a shape and the config's `fusion` section. Those with deeper lists or another number of models
    # adjust the number of queries, so that all have about the same number of rows.
    variants: dict[str, tuple[Shape, dict]] = {
        "Parquet, as above": (base, {}),
        "`score_details` on": (base, {"score_details": True}),
        "Top 1,000 lists": (replace(base, queries=base.queries // 10, hits=1000), {}),
        "12 models": (replace(base, queries=base.queries // 3, models=12), {}),
        "Scores only": (replace(base, ranks=False), {}),
        "Rows in random order": (replace(base, shuffled=True), {}),
        "One file a model": (replace(base, files=base.models), {}),
        "One file in all": (replace(base, models=1, queries=4 * base.queries, files=1), {}),
        f"{base.queries:,} tiny files": (replace(base, files=base.queries), {}),
        "Gzipped TREC": (replace(base, format="trec.gz"), {}),
        "Gzipped JSON Lines": (replace(base, format="jsonl.gz"), {}),
    }

    yield [f"{base.rows:,} rows", "Seconds on Spark", "On the local engine", "Times the first row's time there"]
    first_local_seconds = None
    for label, (variant, fusion_settings) in variants.items():
        project = BenchProject(root / "shape", variant)
        project.reset(fusion=fusion_settings)
        spark_seconds = project.measure_run().seconds
        project.reset(fusion=fusion_settings, engine="local")
        local_seconds = project.measure_run().seconds
        if first_local_seconds is None:
            first_local_seconds = local_seconds
        yield [label, f"{spark_seconds:.1f}", f"{local_seconds:.1f}", f"{local_seconds / first_local_seconds:.1f}"]
