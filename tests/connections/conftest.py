import json
import os

import pytest

from nightfuse.internal import clouds, connections
from tests.support import guarded_s3


@pytest.fixture(scope="module")
def s3():
    with guarded_s3.running() as server:
        yield server


@pytest.fixture(autouse=True)
def without_credentials(s3, monkeypatch, tmp_path):
    """Leave no credentials in the environment, and keep a client that looks for some on loopback."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AIRFLOW")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "airflow"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"):
        monkeypatch.setenv(name, f"{s3.url}/nowhere")
    monkeypatch.setattr(connections, "_tables", {})
    monkeypatch.setattr(connections, "_answers", {})
    yield
    clouds.connect.cache_clear()


@pytest.fixture
def define(monkeypatch):
    """Return a function that puts a connection, given as text or by its fields, into its environment variable."""

    def set_variable(connection_id, text=None, **fields):
        monkeypatch.setenv(f"AIRFLOW_CONN_{connection_id.upper()}", text or json.dumps(fields))

    return set_variable
