"""Dumps and the store on S3, against moto on loopback."""

import json
import os
import subprocess
import sys
import time

import polars
import pytest
from werkzeug.serving import WSGIRequestHandler

from benchmarks.postgres import free_port
from tests.support import clouds, erasing, formats, oracle
from tests.support.project import NIGHT, Project, write_files
from tests.support.searching import files_holding


@pytest.fixture
def moto():
    with clouds.s3() as started:
        yield started


@pytest.mark.slow
def test_publish_roll_back_and_vacuum_on_s3(tmp_path, moto):
    access, server = moto
    s3 = clouds.client_of(access)
    runs = {name: oracle.random_run(name) for name in "ab"}
    for key, body in {
        f"a/{NIGHT}/x=1/part.parquet": formats.ALL["flat.parquet"](runs["a"]),
        f"a/{NIGHT}/_SUCCESS": b"",
        f"b/{NIGHT}.trec.gz": formats.ALL["run.gz"](runs["b"]),
    }.items():
        s3.put_object(Bucket="team", Key=key, Body=body)
    project = Project(tmp_path)
    project.configure(
        {"a": {"path": "s3://team/a/{night}"}, "b": {"path": "s3://team/b/{night}.*.gz"}},
        store="s3://team/my%2Dstore",
        schedule={"quiet_seconds": 1},
    )

    def call(*arguments):
        done = project.command(*arguments, **access)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def published():
        options = access | {"AWS_ALLOW_HTTP": "true"}
        return oracle.ranking_of(polars.read_delta("s3://team/my-store/fused", storage_options=options).to_dicts())

    time.sleep(2)  # the objects' own times are past the quiet time, but only a look of ours counts
    first, second = (project.command("run", "--night", NIGHT, **access) for _ in range(2))
    assert "see that b stays unchanged" in first.stderr and "waiting" not in second.stderr
    assert "up to date" in second.stdout
    call("run", "--night", NIGHT, "--k", 1)
    assert published() == oracle.rrf(runs, k=1)
    call("rollback", "--night", NIGHT)
    call("verify")
    call("export", "-o", "s3://team/out/fused.jsonl")
    assert b'"doc_id"' in s3.get_object(Bucket="team", Key="out/fused.jsonl")["Body"].read()
    call("vacuum", "--keep-days", 0)
    assert published() == oracle.rrf(runs)
    assert json.loads(call("show", "q1", "--json"))["hits"][0]["doc_id"] == oracle.rrf(runs)["q1"][0][0]
    assert (
        sum(key["Size"] > 0 for key in s3.list_objects_v2(Bucket="team", Prefix="my-store/fused/night=")["Contents"])
        == 1
    )

    interrupted = """
from nightfuse.internal import files
files.write("s3://team/object", b"old")
try:
    with files.create("s3://team/object") as file:
        file.write(b"half")
        raise KeyboardInterrupt
except KeyboardInterrupt:
    assert files.read("s3://team/object") == b"old"
"""
    outage = """
import nightfuse, pytest
reader = nightfuse.open("s3://team/my%2Dstore")
copied = nightfuse.open("s3://team/my%2Dstore", cache="cache")
print(flush=True)
input()
for attempt in (lambda: reader.top_k("q1"), reader.refresh):
    with pytest.raises(nightfuse.NightfuseError):
        attempt()
assert len(copied.top_k("q1")) == 10
"""
    subprocess.run([sys.executable, "-c", interrupted], env=os.environ | access, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", outage], env=os.environ | access, cwd=tmp_path, **pipes) as reader:
        reader.stdout.readline()
        server.stop()
        reader.communicate(b"\n")
    assert reader.returncode == 0


def test_files_and_log_use_one_profile_and_no_stray_variable(tmp_path, moto, monkeypatch):
    seen, answer = [], WSGIRequestHandler.run_wsgi
    monkeypatch.setattr(WSGIRequestHandler, "run_wsgi", lambda self: (seen.append(str(self.headers)), answer(self)))
    (tmp_path / "credentials").write_text("[team]\naws_access_key_id = PROFILEKEY\naws_secret_access_key = dummy\n")
    variables = {name: value for name, value in moto[0].items() if "ACCESS_KEY" not in name}
    variables |= {"AWS_PROFILE": "team", "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")}
    variables |= dict.fromkeys(["TOKEN", "session_token", "USER_AGENT", "REGION", "ACCESS_KEY_ID", "BUCKET"], "stray")
    variables |= {"TIMEOUT": "30", "ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    project = Project(tmp_path, engine="local")
    project.configure(store="s3://team/strays")
    project.fill()
    for command in (["run", "--night", NIGHT], ["block", "d1"]):
        done = project.command(*command, **variables)
        assert done.returncode == 0, done.stderr
    assert any("object_store" in headers for headers in seen)
    assert [headers for headers in seen if "stray\n" in headers or "/stray/" in headers] == []
    signed = [headers for headers in seen if "authorization" in headers.lower()]
    assert signed and all("PROFILEKEY/" in headers for headers in signed)


def test_two_writers_race_without_mixing(tmp_path, moto):
    """Each waits for the other just before its first commit, so that both have decided on the same version."""
    writer = """
import sys, time, pathlib
from nightfuse import cli
from nightfuse.internal.store import commits
commit = commits.commit
def together(*arguments, **keywords):
    pathlib.Path(f"ready{sys.argv[-1]}").touch()
    while len(list(pathlib.Path().glob("ready*"))) < 2:
        time.sleep(0.005)
    commit(*arguments, **keywords)
commits.commit = together
cli.main()
"""
    project, access = Project(tmp_path, engine="local"), moto[0]
    project.configure(store="s3://team/race")
    runs = project.fill()
    command = [sys.executable, "-c", writer, "run", "--night", str(NIGHT), "--k"]
    writers = [subprocess.Popen([*command, k], cwd=tmp_path, env=os.environ | access) for k in "12"]
    assert [each.wait(240) for each in writers] == [0, 0]
    listed = json.loads(project.command("releases", "--json", **access).stdout)
    (live,) = (one["manifest"] for one in listed if one["state"] == "live")
    rows = polars.read_delta("s3://team/race/fused", storage_options=access | {"AWS_ALLOW_HTTP": "true"}).to_dicts()
    assert len(listed) == 2 and oracle.ranking_of(rows) == oracle.rrf(runs, k=live["fusion"]["k"])


@pytest.mark.slow
def test_erase_on_s3(tmp_path, moto):
    access, _ = moto
    s3 = clouds.client_of(access)
    project = Project(tmp_path, engine="local")
    erasing.configure(project, store="s3://team/store")
    erasing.deliver(project, NIGHT)
    for arguments in (
        ("run", "--night", NIGHT),
        ("erase", "d2", "--yes"),
        ("erase", "--query", erasing.OWN_ID, erasing.QUESTION, "--yes"),
        ("verify",),
    ):
        done = project.command(*arguments, **access)
        assert done.returncode == 0, done.stderr
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket="team")["Contents"] if not entry["Key"].endswith("/")]
    write_files(tmp_path / "copy", {key: s3.get_object(Bucket="team", Key=key)["Body"].read() for key in keys})
    assert files_holding(tmp_path / "copy", "Text of d1")
    for marker in (erasing.DOCUMENT_MARKER, erasing.QUESTION_MARKER):
        assert files_holding(tmp_path / "copy", marker) == []
