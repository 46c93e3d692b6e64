"""A table opens with the documented settings, whatever other variables the host process has."""

import os

import pytest
from werkzeug.serving import WSGIRequestHandler

from benchmarks.postgres import free_port
from nightfuse import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.clouds import Cloud
from nightfuse.internal.store import delta
from nightfuse.internal.store.delta_options import options_for
from nightfuse.internal.store.store import Store
from tests.support import clouds

# Every unprefixed name that delta-rs takes for a setting of S3, and that nightfuse can overrule or that has no effect.
STRAY_NAMES = """
    TOKEN session_token AWS_TOKEN ACCESS_KEY_ID SECRET_ACCESS_KEY REGION DEFAULT_REGION BUCKET BUCKET_NAME
    SKIP_SIGNATURE TIMEOUT CONNECT_TIMEOUT READ_TIMEOUT RETRY_TIMEOUT MAX_RETRIES POOL_IDLE_TIMEOUT
    POOL_MAX_IDLE_PER_HOST USER_AGENT ALLOW_HTTP ALLOW_INVALID_CERTIFICATES PROXY_EXCLUDES PROXY_CA_CERTIFICATE
    HTTP1_ONLY HTTP2_ONLY HTTP2_KEEP_ALIVE_INTERVAL HTTP2_KEEP_ALIVE_TIMEOUT HTTP2_KEEP_ALIVE_WHILE_IDLE
    HTTP2_MAX_FRAME_SIZE DEFAULT_CONTENT_TYPE RANDOMIZE_ADDRESSES ROLE_ARN ROLE_SESSION_NAME WEB_IDENTITY_TOKEN_FILE
    COPY_IF_NOT_EXISTS CONDITIONAL_PUT VIRTUAL_HOSTED_STYLE_REQUEST S3_EXPRESS IMDSV1_FALLBACK UNSIGNED_PAYLOAD
    CHECKSUM_ALGORITHM DISABLE_TAGGING REQUEST_PAYER SSE_KMS_KEY_ID SSE_BUCKET_KEY_ENABLED SSE_CUSTOMER_KEY_BASE64
"""
STRAY_ADDRESSES = ["ENDPOINT", "ENDPOINT_URL", "AWS_ENDPOINT", "PROXY_URL", "STS_ENDPOINT", "METADATA_ENDPOINT"]


@pytest.fixture(scope="module")
def access():
    with clouds.s3() as (variables, _):
        yield variables


@pytest.fixture
def requests(monkeypatch):
    """The headers of each request that reaches S3."""
    seen, answer = [], WSGIRequestHandler.run_wsgi

    def record(handler):
        seen.append(handler.headers)
        answer(handler)

    monkeypatch.setattr(WSGIRequestHandler, "run_wsgi", record)
    return seen


@pytest.fixture
def profile(access, tmp_path):
    """Return the environment variables that reach the S3 emulator with an AWS profile instead of a key."""
    (tmp_path / "credentials").write_text("[team]\naws_access_key_id = PROFILEKEY\naws_secret_access_key = dummy\n")
    variables = {name: value for name, value in access.items() if "ACCESS_KEY" not in name}
    return variables | {"AWS_PROFILE": "team", "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "credentials")}


def create_and_open(root):
    store = Store(root)
    delta.create_table(store)
    assert delta.open_table(store).version() == 0


def test_the_environment_is_never_changed(access, tmp_path, monkeypatch):
    changed = []
    with clouds.environment(access | {"TOKEN": "stray"}), monkeypatch.context() as patch:
        patch.setattr(os, "unsetenv", changed.append)
        patch.setattr(os, "putenv", lambda name, _: changed.append(name))
        create_and_open("s3://team/unchanged")
        create_and_open(str(tmp_path))
    assert changed == []


def test_stray_variables_neither_reach_s3_nor_break_the_table(access, requests):
    strays = dict.fromkeys(STRAY_NAMES.split(), "stray")
    strays |= dict.fromkeys(STRAY_ADDRESSES, f"http://127.0.0.1:{free_port()}")
    with clouds.environment(access | strays):
        create_and_open("s3://team/table")
    assert any("object_store" in str(headers) for headers in requests)
    assert [str(headers) for headers in requests if "stray" in str(headers)] == []


def test_the_real_session_token_wins_over_a_stray_one(access, requests):
    with clouds.environment({"TOKEN": "stray"} | access | {"AWS_SESSION_TOKEN": "real"}):
        create_and_open("s3://team/session")
    assert {headers["x-amz-security-token"] for headers in requests if headers["Authorization"]} == {"real"}


def test_a_profile_sends_no_token(profile, requests):
    with clouds.environment(profile | {"TOKEN": "stray"}):
        create_and_open("s3://team/profile")
    signed = [headers for headers in requests if headers["Authorization"]]
    assert all("PROFILEKEY/" in headers["Authorization"] for headers in signed)
    assert {headers["x-amz-security-token"] for headers in signed} == {None}


@pytest.mark.parametrize("names", [["ACCESS_KEY_ID", "SECRET_ACCESS_KEY"], ["SERVER_SIDE_ENCRYPTION"]])
def test_a_variable_that_cannot_be_overruled_is_refused_by_name(profile, requests, names):
    with clouds.environment(profile | dict.fromkeys(names, "stray")):
        files.write("s3://team/dump", b"Files can still be written and read.")
        with pytest.raises(NightfuseError, match=f"{names[-1]}.*Rename or unset"):
            create_and_open("s3://team/refused")
    assert requests and not any("stray" in str(headers) for headers in requests)


def test_each_bucket_is_addressed_in_its_own_region(access, requests):
    location = {"LocationConstraint": "eu-west-1"}
    clouds.client_of(access).create_bucket(Bucket="europe", CreateBucketConfiguration=location)
    with clouds.environment(access):
        for bucket, region in {"team": "us-east-1", "europe": "eu-west-1"}.items():
            requests.clear()
            create_and_open(f"s3://{bucket}/regional")
            signatures = [headers["Authorization"] for headers in requests if headers["Authorization"]]
            assert {signature.split("/")[2] for signature in signatures} == {region}


@pytest.mark.slow
def test_stray_variables_do_not_break_a_table_in_azure(tmp_path):
    root = "abfss://team@acme.dfs.core.windows.net"
    strays = dict.fromkeys(["TOKEN", "TIMEOUT", "AZURE_SKIP_SIGNATURE", "AZURE_USE_FABRIC_ENDPOINT"], "stray")
    strays["AZURE_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    with clouds.azure(tmp_path) as access, clouds.environment(access | strays):
        clouds.create_bucket(root)
        create_and_open(f"{root}/table")


@pytest.mark.parametrize(
    ("table", "variable", "option", "expected"),
    [
        ("s3://team/table", "ENDPOINT", "endpoint", "https://s3.eu-west-1.amazonaws.com"),
        ("gs://team/table", "GOOGLE_BASE_URL", "base_url", "https://storage.googleapis.com"),
        (
            "abfss://team@acme.dfs.core.windows.net/t",
            "AZURE_ENDPOINT",
            "endpoint",
            "https://acme.blob.core.windows.net",
        ),
    ],
)
def test_a_stray_address_does_not_replace_the_providers_own(table, variable, option, expected, monkeypatch):
    """Only the options are looked at. No client is made, since it would address the real provider."""
    cloud = Cloud(files=None, root="team", delta_options={"region": "eu-west-1"}, credentials="")
    monkeypatch.setattr("nightfuse.internal.clouds.resolve", lambda _: (cloud, "team/table"))
    monkeypatch.setenv(variable, "http://127.0.0.1")
    assert options_for(table)[option] == expected
