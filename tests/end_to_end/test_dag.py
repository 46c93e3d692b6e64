"""The real DAG, through `airflow dags test`."""

import gzip
import json
import random
import re
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import polars
import psutil
import pytest

from benchmarks.postgres import free_port
from nightfuse import NightfuseError
from nightfuse.internal.store.records import now
from nightfuse_airflow.local import LocalAirflow
from tests.sinks.test_postgres import SINKS, loaded
from tests.support import oracle
from tests.support.chain import Chain, overlay, ranked
from tests.support.project import NIGHT, TEXTS, Project, write_files
from tests.support.service import serving

pytestmark = pytest.mark.slow


def test_the_demo_runs_without_an_activated_environment_and_fails_clearly_on_a_bad_dump(tmp_path):
    folder = tmp_path / "my demo"
    environment = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": "not ours"}
    environment |= {"JAVA_HOME": str(Path(shutil.which("java")).resolve().parents[1])} if shutil.which("java") else {}
    command = [sys.executable, "-m", "nightfuse", "demo", str(folder)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "guide/reset-password" in done.stdout and str(folder / "warehouse/fused") in done.stdout
    before = polars.read_delta(str(folder / "warehouse/fused"))
    assert before.height == 64 * 20
    with serving(SimpleNamespace(root=folder)) as client:
        hits = client.get(re.search(r"curl 'http://127.0.0.1:8750(.*)'", done.stdout)[1]).json()["hits"]
    assert len(hits) == 3 and "reset your password" in hits[0]["text"]

    for night in (now().date(), now().date() + timedelta(days=1)):  # whichever it is when the demo starts
        write_files(folder / f"dumps/e5/{night}", {"hits.csv": "qid,docid,distance\nq,x,NaN\n", "_SUCCESS": ""})
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "hits.csv, line 2" in done.stderr and "Traceback" not in done.stderr
    assert polars.read_delta(str(folder / "warehouse/fused")).equals(before)


def test_a_timed_out_spark_task_leaves_no_process(tmp_path):
    project = Project(tmp_path)
    stuck = tmp_path / "stuck-python"
    stuck.write_text(f"#!{sys.executable}\nimport time\nopen({str(tmp_path / 'started')!r}, 'w')\ntime.sleep(600)\n")
    stuck.chmod(0o755)
    project.configure(
        spark={
            "timeout_minutes": 0.5,
            "conf": {"spark.pyspark.python": str(stuck), "spark.pyspark.driver.python": sys.executable},
        }
    )
    project.fill()
    airflow = LocalAirflow(project.file)
    airflow.prepare()
    dag = airflow.home / "dags/nightfuse_nightly.py"
    dag.write_text(dag.read_text().replace("')", "', default_args={'retries': 0})"))
    with pytest.raises(NightfuseError):
        airflow.run_command("dags", "test", "nightfuse_nightly", "--conf", json.dumps({"night": str(NIGHT)}))
    assert (tmp_path / "started").exists()
    alive = [
        p.info for p in psutil.process_iter(["cmdline", "status"]) if str(tmp_path) in " ".join(p.info["cmdline"] or [])
    ]
    assert alive == []
    assert project.release() is None


def test_each_dag_brings_the_sink_along(tmp_path, database):
    project = Project(tmp_path, engine="local")
    project.configure(sinks=SINKS)
    fused, airflow = oracle.rrf(project.fill()), LocalAirflow(project.file)
    airflow.run_once({"night": str(NIGHT)})
    assert loaded(database) == fused
    airflow.run_command("dags", "test", "nightfuse_block", "--conf", json.dumps({"doc_ids": ["d1"]}))
    assert loaded(database) == oracle.without(fused, "d1")
    erasure = {"doc_ids": ["q0"], "action": "erase queries"}
    with pytest.raises(NightfuseError):
        airflow.run_command("dags", "test", "nightfuse_block", "--conf", json.dumps(erasure))
    assert "q0" in loaded(database)
    airflow.run_command("dags", "test", "nightfuse_block", "--conf", json.dumps(erasure | {"yes": True}))
    assert loaded(database).keys() == fused.keys() - {"q0"}
    airflow.run_command("dags", "test", "nightfuse_rollback", "--conf", json.dumps({"night": str(NIGHT)}))
    assert loaded(database) == {}


def test_a_kubernetes_master_reaches_spark_submit_and_cluster_mode_is_refused(tmp_path, monkeypatch):
    master, project = f"k8s://https://127.0.0.1:{free_port()}", Project(tmp_path)
    write_files(tmp_path, {"spark/bin/spark-submit": f'#!/bin/sh\necho "$@" > {tmp_path}/submitted\nexit 1\n'})
    (tmp_path / "spark/bin/spark-submit").chmod(0o755)
    monkeypatch.setenv("SPARK_HOME", str(tmp_path / "spark"))
    project.fill()
    for extra, words in (({}, "The job `compact"), ({"deploy-mode": "cluster"}, "cannot work")):
        monkeypatch.setenv(
            "AIRFLOW_CONN_NIGHTFUSE_SPARK", json.dumps({"conn_type": "spark", "host": master, "extra": extra})
        )
        airflow = LocalAirflow(project.file)
        airflow.prepare()
        dag = airflow.home / "dags/nightfuse_nightly.py"
        dag.write_text(dag.read_text().replace("')", "', default_args={'retries': 0})"))
        with pytest.raises(NightfuseError):
            airflow.run_command("dags", "test", "nightfuse_nightly", "--conf", json.dumps({"night": str(NIGHT)}))
        assert words in (airflow.logs / "airflow.log").read_text()
    assert f"--master {master} " in (tmp_path / "submitted").read_text()


def test_a_worker_that_really_runs_out_of_memory_gets_smaller_buckets(tmp_path):
    """The dump's start looks small to the sample, and its 800 MB of long ids do not fit a worker in two buckets."""
    project, chance = Project(tmp_path), random.Random(0)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nulimit -d 800000\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    conf = {"pyspark.python": python, "pyspark.driver.python": sys.executable}
    conf |= {"executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system"}
    spark = {"conf": {f"spark.{key}": str(value) for key, value in conf.items()}}
    project.configure({"a": {}}, spark=spark, fusion={"top_k": 1})
    short = (f"s{n // 100} Q0 {chance.randbytes(20).hex()} {n % 100 + 1} {-n} a\n" for n in range(150_000))
    long = (f"l{n // 100} Q0 {n}{'x' * 1000} {n % 100 + 1} {-n} a\n" for n in range(800_000))
    project.put("a", {"run.gz": b"".join(gzip.compress("".join(lines).encode(), 1) for lines in (short, long))})
    LocalAirflow(project.file).run_once({"night": str(NIGHT)})
    assert project.release().usage["compact"].buckets > 2 and project.release().rows == 9500
    assert "out of memory; trying again" in "".join(log.read_text() for log in tmp_path.rglob("*.log"))


def test_an_incremental_night_goes_through_the_dag(tmp_path, engines):
    chain = Chain(Project(tmp_path, engines))
    runs = {model: oracle.random_run(model) for model in "ab"}
    chain.configure(texts=TEXTS)
    chain.project.write_texts()
    chain.publish(0, runs, engine="local")
    change = {"a": {"q1": ranked("d1", "d2")}}
    chain.deliver(1, change)
    LocalAirflow(chain.project.file).run_once({"night": str(NIGHT + timedelta(days=1))})
    assert chain.published(1) == oracle.rrf(overlay(runs, change))


@pytest.mark.slow
def test_the_backfill_dag_runs_incremental_nights_in_order(tmp_path):
    chain = Chain(Project(tmp_path, engine="local"))
    runs = {model: oracle.random_run(model) for model in "ab"}
    changes = [{"a": {f"q{number}": ranked("d1", "d2")}} for number in range(3)]
    for number, dumps in enumerate([runs, *changes]):
        chain.deliver(number, dumps)
    airflow = LocalAirflow(chain.project.file)
    airflow.prepare()
    conf = {"first_night": str(NIGHT), "last_night": str(NIGHT + timedelta(days=3))}
    airflow.run_command("dags", "test", "nightfuse_backfill", "--conf", json.dumps(conf))
    assert chain.published(3) == oracle.rrf(overlay(runs, *changes))
