"""Object stores whose credentials are in connections."""

import json
from secrets import token_hex
from threading import Thread
from wsgiref.simple_server import make_server

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from deltalake.exceptions import DeltaError

import nightfuse
from nightfuse.internal import clouds, connections, files
from nightfuse.internal.store import delta
from tests.support import clouds as emulators
from tests.support.project import NIGHT, Project

AZURE = "abfss://team@acme.dfs.core.windows.net"


def open_project(store, connections, dumps="/dumps"):
    models = {name: {"path": f"{dumps}/{name}/{{night}}"} for name in "ab"}
    return nightfuse.Project({"store": store, "models": models, "connections": connections, "engine": "local"})


@pytest.fixture
def bucket():
    return f"team-{token_hex(4)}"


@pytest.mark.parametrize(
    "ambient", [{}, {"AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "other", "AWS_SESSION_TOKEN": "other"}]
)
def test_the_store_and_the_dumps_each_use_their_own_connection(ambient, s3, bucket, define, tmp_path, monkeypatch):
    define("store", s3.create(f"{bucket}/table"))
    define("dumps", s3.create(f"{bucket}/dumps"))
    Project(tmp_path).fill()
    for path in tmp_path.glob("dumps/*/*/*"):
        s3.client(bucket).upload_file(path, bucket, str(path.relative_to(tmp_path)))
    for name, value in ambient.items():
        monkeypatch.setenv(name, value)
    prefixes = {f"s3://{bucket}": "store", f"s3://{bucket}/dumps/": "dumps"}
    project = open_project(f"s3://{bucket}/table", prefixes, f"s3://{bucket}/dumps")

    assert project.run(NIGHT).published
    assert len(project.reader().top_k("q1")) == 10
    shown = [project.config, clouds.resolve(project.config.store), connections.get("store"), s3.read_all(bucket)]
    assert "s3cret" not in repr(shown)


def test_two_tables_in_one_bucket_keep_their_own_connections(s3, bucket, define):
    for name in ("one", "two"):
        define(name, s3.create(f"{bucket}/{name}"))
        open_project(f"s3://{bucket}/{name}", {f"s3://{bucket}": name})
    open_project(f"s3://{bucket}/three", {})
    for name in ("one", "two"):
        files.write(f"s3://{bucket}/{name}/file", b"written")
    assert {"one/file", "two/file"} <= s3.read_all(bucket).keys()
    assert connections.find_for_address(f"s3://{bucket}/three/file") is None


def test_the_folders_above_a_prefix_use_its_connection_but_other_buckets_do_not(define):
    define("ours", conn_type="aws")
    open_project("s3://team/a/table", {"s3://team/a/table": "ours"})
    assert connections.find_for_address("s3://team").id == "ours"
    assert connections.find_for_address("s3://team-2/a/table") is None


def test_a_long_lived_process_follows_a_rotated_secret(s3, bucket, define, monkeypatch):
    define("ours", s3.create(bucket))
    open_project(f"s3://{bucket}/table", {f"s3://{bucket}": "ours"})
    files.write(location := f"s3://{bucket}/table/file", b"kept")
    define("ours", s3.create(bucket))
    with pytest.raises(OSError, match="Check the connection 'ours'"):
        files.read(location)
    monkeypatch.setattr(connections, "_MAX_AGE_SECONDS", 0)
    assert files.read(location) == b"kept"


def test_a_missing_connection_is_not_replaced_by_the_environment(s3, bucket, monkeypatch):
    s3.create(bucket)
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3.secrets[bucket])
    monkeypatch.setattr("nightfuse.internal.connection_sources.find_spec", lambda _: None)
    project = open_project(f"s3://{bucket}/table", {f"s3://{bucket}": "absent"})  # Loading looks nothing up.
    with pytest.raises(OSError, match="connection 'absent'"):
        project.resume_run(f"s3://{bucket}/table/runs/run.json")


@pytest.mark.parametrize(
    ("store", "fields", "problem"),
    [
        ("s3://team", {"extra": {"role_arn": "s3cret"}}, "sets role_arn, which nightfuse does not support"),
        ("s3://team", {"extra": {"profile_name": "s3cret"}}, "sets profile_name"),
        ("s3://team", {"extra": {"config_kwargs": {"signature_version": "unsigned"}}}, "signs every request"),
        ("s3://team", {"password": "s3cret"}, "needs both"),
        ("s3://team", {"host": "127.0.0.1", "login": "a", "password": "s3cret"}, "into `endpoint_url`"),
        ("s3://team", {"conn_type": "postgres", "login": "a", "password": "s3cret"}, "has the type 'postgres'"),
        ("s3://team", {"extra": "s3cret"}, "is malformed|found no connection"),  # Airflow 3.1 cannot load it.
        ("gs://team", {"extra": {"impersonation_chain": "s3cret"}}, "sets impersonation_chain"),
        ("gs://team", {"extra": {"keyfile_dict": "s3cret"}}, "needs a JSON object in `keyfile_dict`"),
        ("gs://team", {"extra": {"key_path": "/no/s3cret"}}, "cannot be read"),
        (AZURE, {"extra": {"managed_identity_client_id": "s3cret"}}, "sets managed_identity_client_id"),
        (AZURE, {"login": "other", "password": "s3cret"}, "is not for the storage account acme"),
    ],
)
def test_a_connection_that_cannot_be_followed_exactly_is_refused(store, fields, problem, define, s3, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", s3.url)
    monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", s3.url)
    define("ours", **fields)
    open_project(store, {store: "ours"})
    with pytest.raises(PermissionError, match=problem) as raised:
        clouds.resolve(store)
    assert "s3cret" not in str(raised.value)


@pytest.mark.slow
def test_a_store_in_azure_takes_each_form_of_its_key(define, tmp_path, monkeypatch):
    Project(tmp_path).fill()
    with emulators.azure(tmp_path) as access:
        key = access["AZURE_STORAGE_ACCOUNT_KEY"]
        monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", access["AZURITE_BLOB_STORAGE_URL"])
        monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "d3Jvbmc=")
        define("password", conn_type="wasb", login="acme", password=key)
        define("string", conn_type="wasb", extra={"connection_string": f"AccountName=acme;AccountKey={key}"})
        for name in ("password", "string"):
            project = open_project(f"{AZURE}/{name}", {AZURE: name}, tmp_path / "dumps")
            emulators.create_bucket(AZURE)
            assert project.run(NIGHT).published


def test_both_libraries_sign_in_to_google_as_the_connections_account(define, tmp_path, monkeypatch):
    private_key = rsa.generate_private_key(65537, 2048)
    pem = private_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    key_file = tmp_path / "key.json"
    key_file.write_text(json.dumps({"client_email": "us@example.com", "private_key": pem, "private_key_id": "1"}))
    define("ours", conn_type="google_cloud_platform", extra={"key_path": str(key_file), "project": "p"})
    open_project("gs://team/table", {"gs://team": "ours"})
    tokens = []

    def refuse(environ, start_response):
        # PyArrow 18 sends the header twice.
        tokens.append(environ["HTTP_AUTHORIZATION"].split(",")[0].removeprefix("Bearer "))
        start_response("403 Forbidden", [])
        return []

    with make_server("127.0.0.1", 0, refuse) as google:
        Thread(target=google.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{google.server_port}")
        for read in (files.read, delta.open_at):
            tokens.clear()
            with pytest.raises((OSError, DeltaError)):
                read("gs://team/table/fused")
            assert jwt.decode(tokens[0], private_key.public_key(), ["RS256"])["iss"] == "us@example.com"
        google.shutdown()
