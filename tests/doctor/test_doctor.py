import errno
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import nightfuse as library
from benchmarks.postgres import free_port
from nightfuse import NightfuseError
from tests.support.project import NIGHT, TEXTS, write_files
from tests.support.server import chat, endpoint


def faults(nightfuse, *arguments):
    said = nightfuse("doctor", "--night", NIGHT, "--json", *arguments)
    found = {result["subject"]: result["finding"] for result in json.loads(said.out) if not result["is_fine"]}
    assert said.code == bool(found) and "hunter2" not in said.out + said.err
    return found


def without_links(*_):
    raise OSError(errno.ENOTSUP, "Operation not supported")


def test_it_names_each_planted_fault(project, nightfuse, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    monkeypatch.setenv("SINK", f"postgresql://user:hunter2@127.0.0.1:{free_port()}/db")
    monkeypatch.setattr(os, "link", without_links)
    project.fill(models="a")
    project.put("c", {"run.csv": "qid,docid,rank\nq,d,1\n"}, marker=False)
    with endpoint(lambda request: (401, {})) as (url, _):
        project.configure(
            {"a": {}, "b": {}, "c": {}},
            engine="spark",
            spark={"master": f"spark://127.0.0.1:{free_port()}"},
            sinks={"postgres": {"url_variable": "SINK"}},
            ask={"endpoint": url, "model": "m", "key_variable": "KEY"},
        )
        found = faults(nightfuse)
        monkeypatch.setenv("JAVA_HOME", str(project.root))
        monkeypatch.setattr(sys, "prefix", str(project.root))
        found |= faults(nightfuse)
    expected = {
        "store": "hard links",
        "dump b": "no dump at",
        "dump c": "has no _SUCCESS",
        "master": "No Spark master answers",
        "sink postgres": "connection refused",
        "ask": "refused the key",
        "Java": "needs Java",
    }
    assert {subject: expected[subject] in finding for subject, finding in found.items()} == dict.fromkeys(
        expected, True
    )


def test_a_run_finds_a_store_that_cannot_commit_before_any_work(project, monkeypatch):
    project.fill()
    monkeypatch.setattr(os, "link", without_links)
    with pytest.raises(NightfuseError, match="hard links"):
        project.run()
    assert project.data_files() == set()


def test_a_sound_project_passes_and_its_store_stays_as_it_was(project, nightfuse, monkeypatch):
    project.fill()
    project.write_texts()
    project.run()
    before = {path: path.stat().st_mtime_ns for path in project.store.rglob("*")}
    with endpoint(lambda request: chat("7")) as (url, requests):
        project.configure(engine="spark", texts=TEXTS, rerank={"method": "llm", "endpoint": url, "model": "m"})
        assert faults(nightfuse) == {} and len(requests) == 1
    assert {path: path.stat().st_mtime_ns for path in project.store.rglob("*")} == before


@pytest.mark.slow
def test_an_executor_with_another_version_is_named(project, nightfuse):
    older = project.root / "older/nightfuse"
    shutil.copytree(Path(library.__file__).parent, older)
    write_files(older, {"version.py": '__version__ = "0.1.9"'})
    project.fill()
    project.configure(engine="spark", spark={"conf": {"spark.executorEnv.PYTHONPATH": str(older.parent)}})
    assert "has nightfuse 0.1.9. Install the same version" in faults(nightfuse)["executor"]


def test_it_finds_what_a_sample_shows(project, nightfuse):
    project.put("a", {"run.csv": "qid,docid,rank\nq,d,1\n"})
    project.put("b", {"run.trec": "".join(f"q Q0 d{rank} {rank} {1 / rank} b\n" for rank in range(1, 20))})
    project.put("c", {"run.trec": ""})
    models = {"a": {}, "b": {"scores": "distance"}, "c": {}}
    project.configure(models, engine="local", fusion={"method": "sum"}, evaluation={"qrels": "none.tsv"})
    found = faults(nightfuse)
    assert "no scores" in found["dump a"] and "highest" in found["dump b"] and "empty" in found["dump c"]
    assert "none.tsv" in found["judgements"]


@pytest.mark.slow
def test_executors_use_the_python_that_the_settings_name(project, nightfuse):
    project.fill()
    project.configure(engine="spark", spark={"conf": {"spark.pyspark.python": "/no/python"}})
    assert "executor" in faults(nightfuse)
