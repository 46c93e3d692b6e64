"""Emulators of S3, Azure and Google Cloud Storage on loopback.

Each emulator yields the environment variables that point a client at it, with dummy credentials.
"""

import base64
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from benchmarks.postgres import free_port
from nightfuse.internal import files
from nightfuse.internal.clouds import connect, resolve
from nightfuse.internal.engine import process_tree
from tests.support.waiting import until


@contextmanager
def listening(port, *command, log, **keywords):
    """Run a server, and yield its process once the port accepts connections. If `port` is None, do not wait."""

    def answers():
        assert process.poll() is None, log.read_text()[-3000:]
        with socket.socket() as probe:
            return port is None or probe.connect_ex(("127.0.0.1", port)) == 0

    with log.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, cwd=log.parent, **keywords)
    try:
        until(answers)
        yield process
    finally:
        with process_tree.ensure_tree_exits(process, timeout_seconds=10):
            process.terminate()


@contextmanager
def s3():
    """Run an S3 emulator that has the bucket `team`, and yield its environment variables and the server."""
    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    try:
        yield _create_s3_bucket(port), server
    finally:
        server.stop()


@contextmanager
def counted_s3(folder):
    """Yield the variables of an S3 emulator, and a function that returns how many requests it has had.

    The emulator has its own process, because a Delta scan of an emulator in the same process hangs.
    """
    port, log = free_port(), folder / "s3.log"
    with listening(port, sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port, log=log):
        yield _create_s3_bucket(port), lambda: log.read_text().count(" HTTP/1.1")


def _create_s3_bucket(port):
    access = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    client_of(access).create_bucket(Bucket="team")
    return access


def client_of(access):
    """Return a boto3 client for the S3 emulator whose environment variables are `access`."""
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    return boto3.client("s3", "us-east-1", endpoint_url=access["AWS_ENDPOINT_URL"], **keys)


@contextmanager
def azure(folder):
    program = Path(sys.prefix, "azurite/node_modules/.bin/azurite-blob")
    if not program.exists():
        pytest.skip("this needs Azurite: npm install --prefix .venv/azurite azurite")
    port, key = free_port(), base64.b64encode(b"dummy").decode()
    flags = ["--blobHost", "127.0.0.1", "--blobPort", port, "--inMemoryPersistence", "--silent"]
    flags += ["--skipApiVersionCheck", "--disableTelemetry"]
    with listening(
        port, program, *flags, log=folder / "azurite.log", env=os.environ | {"AZURITE_ACCOUNTS": f"acme:{key}"}
    ):
        yield {"AZURITE_BLOB_STORAGE_URL": f"http://127.0.0.1:{port}", "AZURE_STORAGE_ACCOUNT_KEY": key}


@contextmanager
def google(folder):
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", port, "--default-bucket", "team", "--in-memory"]
    with listening(port, sys.executable, "-m", "gcp_storage_emulator", "start", *flags, log=folder / "gcs.log"):
        yield {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}


def upload(project, root, access):
    """Copy the project's dumps and texts to the address `root`, from a process with the variables `access`."""
    code = """
import sys, pathlib
from nightfuse.internal import clouds, files
cloud, _ = clouds.resolve(sys.argv[1])
if not files.exists("/".join(sys.argv[1].split("/")[:3])):
    cloud.files.create_dir(cloud.root)
for path in sorted([*pathlib.Path("dumps").rglob("*"), *pathlib.Path().glob("*.jsonl")], reverse=True):
    if path.is_file():
        files.write(f"{sys.argv[1]}/{path}", path.read_bytes())
"""
    subprocess.run([sys.executable, "-c", code, root], cwd=project.root, env=os.environ | access, check=True)


def create_bucket(root):
    """Create the bucket or container of an address, unless the emulator already has it."""
    cloud, _ = resolve(root)
    if not files.exists(root):
        cloud.files.create_dir(cloud.root)


@contextmanager
def environment(variables):
    """Point this process at an emulator, and forget the clients that were made for it afterwards."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        connect.cache_clear()
        try:
            yield
        finally:
            connect.cache_clear()
