"""Real executor processes."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import psutil
import pyarrow.parquet as pq
import pytest

from benchmarks.night import NIGHT, Shape, generate
from benchmarks.postgres import free_port
from nightfuse.internal.engine import process_tree
from nightfuse.internal.engine.spark import launch
from tests.support.project import Project
from tests.support.waiting import until


@pytest.mark.slow
def test_a_standalone_cluster_survives_a_worker_killed_midway(tmp_path):
    port, ui = free_port(), free_port()
    master, shape = f"spark://127.0.0.1:{port}", Shape(models=2, queries=60_000, files=40)
    project, folders = Project(tmp_path), generate(shape, tmp_path)
    project.configure({name: {} for name in folders}, fusion={"top_k": 10}, spark={"master": master})
    environment = (
        os.environ | launch.build_environment("local") | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    )

    def alive_workers():
        with suppress(httpx.HTTPError, json.JSONDecodeError):
            return httpx.get(f"http://127.0.0.1:{ui}/json/", trust_env=False).json()["aliveworkers"]

    with ExitStack() as stack:

        def start(*command):
            log = stack.enter_context((tmp_path / "cluster.log").open("ab"))
            process = stack.enter_context(
                subprocess.Popen(map(str, command), env=environment, cwd=tmp_path, stdout=log, stderr=log)
            )
            stack.callback(lambda: process.poll() is None and process_tree.kill_tree(process.pid))
            return process

        def daemon(role, *arguments):
            return start(
                launch.find_spark_home() / "bin/spark-class",
                f"org.apache.spark.deploy.{role}",
                "--host",
                "127.0.0.1",
                *arguments,
            )

        daemon("master.Master", "--port", port, "--webui-port", ui)
        until(lambda: alive_workers() is not None)
        workers = [
            daemon(
                "worker.Worker",
                "--cores",
                1,
                "--memory",
                "2g",
                "--webui-port",
                0,
                "--work-dir",
                tmp_path / f"w{n}",
                master,
            )
            for n in (0, 1)
        ]
        until(lambda: alive_workers() == 2)
        run = start(sys.executable, "-m", "nightfuse", "run", "--night", NIGHT)
        until(lambda: any(project.store.rglob("*.arrow")) or run.poll() is not None)
        # Unlike `cmdline()`, `process_iter` does not raise for a child that is just exiting.
        children = [p.info for p in psutil.process_iter(["ppid", "cmdline"]) if p.info["ppid"] == workers[0].pid]
        assert any("CoarseGrainedExecutorBackend" in " ".join(child["cmdline"] or []) for child in children)
        process_tree.kill_tree(workers[0].pid)
        assert run.wait(400) == 0, (tmp_path / "cluster.log").read_text()[-2000:]

    assert "Lost executor" in next((tmp_path / ".nightfuse/logs").iterdir()).read_text()
    assert project.command("export", "-o", "cluster.parquet").returncode == 0
    assert (
        project.command(
            "fuse", *(f"{name}={path}" for name, path in folders.items()), "--top-k", 10, "-o", "local.parquet"
        ).returncode
        == 0
    )
    cluster, local = (
        pq.read_table(tmp_path / f"{name}.parquet").sort_by([("query_id", "ascending"), ("rank", "ascending")])
        for name in ("cluster", "local")
    )
    assert len(cluster) == 600_000 and cluster.equals(local)
