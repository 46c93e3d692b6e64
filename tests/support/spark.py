"""Read Spark's event log, and run a Spark Connect server on loopback."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

import pytest

from benchmarks.postgres import free_port
from nightfuse.internal.engine import process_tree
from nightfuse.internal.engine.spark import launch
from tests.support.clouds import listening
from tests.support.waiting import until


def event_log(folder):
    """Return the Spark settings that write an event log to this folder."""
    folder.mkdir(exist_ok=True)
    return {
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "true",  # Spark 3.5 would otherwise name the files differently.
        "spark.eventLog.dir": str(folder),
    }


def events(folder, kind):
    """Return the logged events of one kind, such as `JobStart`."""
    lines = [json.loads(line) for path in folder.rglob("events_*") for line in path.read_text().splitlines()]
    return [event for event in lines if event["Event"] == f"SparkListener{kind}"]


def job_names(folder):
    return {job["Properties"].get("spark.job.description") for job in events(folder, "JobStart")}


@contextmanager
def standalone_cluster(folder):
    """Run a master and one worker on loopback, and yield the master's URL."""
    master = f"spark://127.0.0.1:{(port := free_port())}"
    options = {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}
    keywords = {"log": folder / "cluster.log", "env": os.environ | launch.build_environment("local") | options}
    start = launch.find_spark_home() / "bin/spark-class"
    common = ["--host", "127.0.0.1", "--webui-port", 0]
    worker = ["--cores", 1, "--memory", "4g", "--work-dir", folder / "worker", master]
    with (
        listening(port, start, "org.apache.spark.deploy.master.Master", *common, "--port", port, **keywords),
        listening(None, start, "org.apache.spark.deploy.worker.Worker", *common, *worker, **keywords),
    ):
        yield master


@contextmanager
def connect_server(folder):
    if not any(launch.find_spark_home().glob("jars/spark-connect_*")):
        pytest.skip("PySpark 3.5 comes without the Spark Connect server")
    port = free_port()
    conf = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        **event_log(folder / "events"),
    }
    command = [launch.find_spark_home() / "bin/spark-submit", "--master", "local[2]"]
    command += [f"--conf={key}={value}" for key, value in conf.items()]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    with (folder / "server.log").open("wb") as log:
        server = subprocess.Popen(
            command, env=os.environ | launch.build_environment("local"), cwd=folder, stdout=log, stderr=log
        )

    def is_listening():
        assert server.poll() is None, (folder / "server.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        until(is_listening)
        yield f"sc://127.0.0.1:{port}"
    finally:
        with process_tree.ensure_tree_exits(server, timeout_seconds=20):
            server.terminate()
