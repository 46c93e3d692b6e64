"""Every way to run a night publishes the same bits, and a Spark team can see what ran."""

import json
import random
import subprocess
import sys

import psutil
import pytest

from benchmarks.postgres import free_port
from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine import sizing
from nightfuse.internal.engine.provider import EngineProvider
from nightfuse.internal.engine.resources import detect_spark_resources
from nightfuse_airflow.local import LocalAirflow
from tests.stages.test_rerank import with_fused_scores
from tests.support import formats, oracle
from tests.support.project import NIGHT, Project, write_files
from tests.support.spark import connect_server, event_log, events, job_names

JOBS = {f"nightfuse {stage} {NIGHT}" for stage in ("compact", "fuse", "rerank")}
SECRET = dict.fromkeys(
    ["spark.hadoop.fs.s3a.secret.key", "spark.executorEnv.OPENAI_API_KEY", "spark.executorEnv.ANY_NAME"], "hunter2"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connect")
    with connect_server(folder) as address:
        yield address, folder / "events"


def prepared(folder, engine="spark", **spark):
    project = Project(folder, engine=engine)
    project.configure(
        {"a": {"weight": 0.3}, "b": {}},
        fusion={"score_details": True},
        texts={"queries": "queries.jsonl", "corpus": "corpus.jsonl"},
        rerank={"method": "keyword", "top_n": 5},
        spark=spark,
    )
    texts = {
        "queries.jsonl": formats.jsonl({"_id": f"q{n}", "text": f"word{n % 7}"} for n in range(20)),
        "corpus.jsonl": formats.jsonl({"_id": f"d{n}", "text": f"word{n % 7} 文档"} for n in range(25)),
    }
    write_files(folder, texts)
    project.fill()
    return project


def rows_of(project):
    rows = [{name: value for name, value in row.items() if name != "release_id"} for row in project.rows()]
    return sorted(rows, key=lambda row: (row["query_id"], row["rank"]))


def published(project, **environment):
    done = project.command("run", "--night", NIGHT, **environment)
    assert done.returncode == 0 and "hunter2" not in done.stderr, done.stderr
    return rows_of(project)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    project = prepared(tmp_path_factory.mktemp("local"), "local")
    rows, fused = published(project), oracle.rrf(project.fill(), {"a": 0.3})
    reranked = with_fused_scores(project)
    assert {query: dict(hits) for query, hits in reranked.items()} == {q: dict(h) for q, h in fused.items()}
    assert reranked != fused
    return rows


def with_secret(folder):
    return [path for path in folder.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_local_spark_follows_the_clusters_event_log_and_keeps_secrets(expected, tmp_path):
    defaults = "".join(f"{key} {value}\n" for key, value in event_log(tmp_path / "events").items())
    write_files(tmp_path, {"conf/spark-defaults.conf": defaults})
    project = prepared(tmp_path, conf=SECRET)
    assert published(project, SPARK_CONF_DIR=str(tmp_path / "conf")) == expected
    assert job_names(tmp_path / "events") == JOBS
    settings = events(tmp_path / "events", "EnvironmentUpdate")[0]["Spark Properties"]
    assert SECRET.keys() <= settings.keys() and settings["spark.ui.enabled"] == "false"
    assert with_secret(tmp_path) == [project.file]


@pytest.mark.slow
def test_local_cluster_reserves_pythons_memory_and_keeps_the_heap_out_of_it(expected, tmp_path):
    conf = {"spark.executor.extraJavaOptions": f"-Xlog:gc+init:file={tmp_path}/jvm-%p.log"}
    project = prepared(tmp_path, master="local-cluster[2,1,1024]", conf=conf | event_log(tmp_path / "events"))
    assert published(project) == expected
    used = project.release().usage["fuse"]
    (profile,) = events(tmp_path / "events", "ResourceProfileAdded")
    assert profile["Executor Resource Requests"]["memory"]["Amount"] == used.planned_heap + used.planned_python
    assert sum(f"Heap Max Capacity: {used.planned_heap}M" in path.read_text() for path in tmp_path.glob("jvm-*")) >= 2
    assert used.peak_python <= used.planned_python


@pytest.mark.slow
def test_spark_connect_needs_no_java_here(expected, server, tmp_path):
    project = prepared(tmp_path, master=f"{server[0]}/;user_id=hunter2")
    assert published(project, JAVA_HOME=str(tmp_path)) == expected
    assert job_names(server[1]) >= JOBS
    assert with_secret(tmp_path) == [project.file]


@pytest.mark.slow
def test_a_setting_that_the_connect_server_refuses_is_named_but_not_shown(server, tmp_path):
    project = prepared(tmp_path, master=server[0], conf={"spark.sql.shuffle.partitions": "hunter2"})
    done = project.command("run", "--night", NIGHT)
    assert done.returncode == 1 and "spark.sql.shuffle.partitions" in done.stderr
    assert with_secret(tmp_path) == [project.file]


def test_a_connect_server_that_is_away_is_one_quick_message(tmp_path):
    done = prepared(tmp_path, master=f"sc://127.0.0.1:{free_port()}").command("run", "--night", NIGHT)
    assert done.returncode == 1 and "No Spark Connect server answers" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("way", ["local", pytest.param("connect", marks=pytest.mark.slow), "spark-submit"])
def test_the_dag(way, expected, request, tmp_path):
    spark = {"conf": SECRET | event_log(tmp_path / "events")}
    if way == "connect":
        spark = {"master": request.getfixturevalue("server")[0]}
    project = prepared(tmp_path, "local" if way == "local" else "spark", **spark)
    LocalAirflow(project.file).run_once({"night": str(NIGHT)})
    assert rows_of(project) == expected
    assert job_names(tmp_path / "events") == (JOBS if way == "spark-submit" else set())
    for settings in events(tmp_path / "events", "EnvironmentUpdate"):
        assert SECRET.keys() <= settings["Spark Properties"].keys()
    assert set(with_secret(tmp_path)) <= {project.file}


def test_cranfield_in_small_files_on_spark(data, tmp_path, engines):
    project = Project(tmp_path, engines, "spark")
    paths = sorted((data / "cranfield/runs").iterdir())
    project.configure({path.stem: {} for path in paths})
    for path in paths:
        lines = path.read_text().splitlines(keepends=True)
        random.Random(1).shuffle(lines)
        project.put(path.stem, {f"part-{shard}": "".join(lines[shard::100]) for shard in range(100)})
    project.run()

    published = project.published()
    assert published == oracle.rrf({path.stem: oracle.read_trec(path) for path in paths})
    assert round(oracle.ndcg_at_10(published, data / "cranfield/qrels.tsv"), 4) == 0.4181
    assert len(project.data_files()) <= 20


@pytest.mark.slow
def test_a_ui_that_is_asked_for_in_local_mode_listens_on_loopback(tmp_path):
    port, before = free_port(), set(psutil.Process().children(recursive=True))
    spark = Spark(master="local[1]", conf={"spark.ui.enabled": "true", "spark.ui.port": str(port)})
    with EngineProvider(spark, tmp_path / "spark.log") as engines:
        engines.get(sizing.plan_sizing(sizing.Workload(0), detect_spark_resources(spark.master, {})), "test")
        family = set(psutil.Process().children(recursive=True)) - before
        listening = [c.laddr for member in family for c in member.net_connections() if c.status == "LISTEN"]
    assert port in {address.port for address in listening}
    assert {address.ip.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
    assert [member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.slow
def test_frames_and_paths_are_fused_on_connect(server, tmp_path):
    write_files(tmp_path, {"b.csv": "qid,id,rank\nq,y,1\n"})
    code = f"""
import json, nightfuse
from pyspark.sql import SparkSession
spark = SparkSession.builder.remote({server[0]!r}).getOrCreate()
frame = spark.createDataFrame([("q", "x", 1), ("q", "y", 2)], "qid string, id string, rank int")
paths = {{"b": {str(tmp_path)!r}}}
print(json.dumps([nightfuse.spark.fuse(hits).collect() for hits in (paths, paths | {{"a": frame}})]))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    from_paths, mixed = json.loads(done.stdout)
    assert from_paths == [["q", "y", 1, 1 / 61]]
    assert mixed == [["q", "y", 1, pytest.approx(1 / 61 + 1 / 62)], ["q", "x", 2, 1 / 61]]


@pytest.mark.slow
def test_after_warm_spark_takes_its_classes_from_the_archive(tmp_path):
    project, cache = Project(tmp_path), {"XDG_CACHE_HOME": str(tmp_path / "my cache")}
    runs = project.fill()
    assert project.command("warm", **cache).returncode == 0
    options = f"-Xlog:class+load:file={tmp_path}/classes"
    project.configure(engine="spark", spark={"conf": {"spark.driver.extraJavaOptions": options}})
    assert project.command("run", "--night", NIGHT, **cache).returncode == 0
    assert "SparkContext source: shared objects file" in (tmp_path / "classes").read_text()
    assert project.published() == oracle.rrf(runs)
