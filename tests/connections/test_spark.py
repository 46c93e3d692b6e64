"""A night on Spark whose secrets are only in connections, and a search for them in everything that it wrote."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from secrets import token_hex
from threading import Event, Thread

import psutil
import pytest

import nightfuse
from tests.support import server, spark
from tests.support.project import NIGHT, TEXTS, Project, write_files

# This runs the stages as the DAG's tasks do, in a process of its own because Airflow reads its settings on import.
AS_AIRFLOW_TASKS = """
import logging, sys
from nightfuse import Project
from nightfuse_airflow.stage_runner import StageRunner

logging.getLogger().setLevel(logging.INFO)
run = Project("nightfuse.yaml").start_run({"night": sys.argv[1]})
run.ingest()
run.size()
for stage in ("compact", "fuse", "rerank"):
    StageRunner().run_stage(run, stage)
run.audit()
run.publish()
run.report()
"""
# The connections are in a secrets backend, because Spark's processes would inherit environment variables.
BACKEND = """
from pathlib import Path
from airflow.secrets import BaseSecretsBackend

class Vault(BaseSecretsBackend):
    def get_conn_value(self, conn_id, team_name=None):
        file = Path(__file__).with_name(conn_id)
        return file.read_text() if file.exists() else None
"""


@contextmanager
def watching_processes():
    """Yield a growing set of what `ps e` shows about the processes that this test starts."""
    seen, done = set(), Event()

    def watch():
        while not done.wait(0.5):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    seen.add(str(process.as_dict(["cmdline", "environ"])))

    Thread(target=watch).start()
    try:
        yield seen
    finally:
        done.set()


@pytest.mark.slow
@pytest.mark.parametrize("master", ["local[2]", "standalone", "connect"])
def test_secrets_reach_the_executors_and_are_written_nowhere(master, s3, tmp_path_factory, define):
    folder, vault = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("vault")
    store, dumps, key = f"store-{token_hex(4)}", f"dumps-{token_hex(4)}", f"s3cret/{token_hex(12)}"
    texts = {"store": s3.create(store), "dumps": s3.create(dumps), "model": f'{{"password": "{key}"}}'}
    write_files(vault, texts | {"vault.py": BACKEND})
    project = Project(folder)
    project.fill()
    project.write_texts()
    for path in sorted([*folder.glob("dumps/*/*/*"), *folder.glob("*.jsonl")], reverse=True):
        s3.client(dumps).upload_file(path, dumps, str(path.relative_to(folder)))

    with ExitStack() as stack:
        url, requests = stack.enter_context(server.endpoint(lambda _: server.chat("2")))
        conf = spark.event_log(folder / "events")
        if master == "connect":
            master, conf = stack.enter_context(spark.connect_server(folder)), {}
        elif master == "standalone":
            master = stack.enter_context(spark.standalone_cluster(folder))
        project.configure(
            {name: {"path": f"s3://{dumps}/dumps/{name}/{{night}}"} for name in "ab"},
            store=f"s3://{store}/table",
            connections={f"s3://{store}": "store", f"s3://{dumps}": "dumps"},
            texts={kind: f"s3://{dumps}/{name}" for kind, name in TEXTS.items()},
            rerank={"method": "llm", "model": "m", "endpoint": url, "top_n": 2, "connection": "model"},
            spark={"master": master, "conf": conf},
        )
        (folder / "tmp").mkdir()
        environment = os.environ | {
            "AIRFLOW__SECRETS__BACKEND": "vault.Vault",
            "PYTHONPATH": os.pathsep.join([str(vault), os.environ.get("PYTHONPATH", "")]),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "TMPDIR": str(folder / "tmp"),
        }
        processes = stack.enter_context(watching_processes())
        command = [sys.executable, "-c", AS_AIRFLOW_TASKS, str(NIGHT)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-4000:]

    define("store", texts["store"])
    assert len(nightfuse.Project(project.file).reader().top_k("q1")) == 10
    assert {request.key for request in requests} == {f"Bearer {key}"}
    assert spark.events(folder / "events", "JobStart") and any("java" in process for process in processes)
    written = s3.read_all(store) | {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    written |= {"the task's log": done.stdout + done.stderr, "ps": " ".join(processes).encode()}
    for secret in (s3.secrets[store], s3.secrets[dumps], key):
        assert [name for name, content in written.items() if secret[-24:].encode() in content] == []
