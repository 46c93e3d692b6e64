"""Dumps and the store on S3, against moto on loopback."""

import json
import os
import subprocess
import sys
import time

import boto3
import polars
from moto.server import ThreadedMotoServer

from benchmarks.postgres import free_port
from tests.support import formats, oracle
from tests.support.project import NIGHT, Project


def test_publish_roll_back_and_vacuum_on_s3(tmp_path, request):
    port = free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    request.addfinalizer(server.stop)
    access = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    s3 = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=access["AWS_ENDPOINT_URL"],
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
    )
    s3.create_bucket(Bucket="team")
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
from nightfuse import files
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
