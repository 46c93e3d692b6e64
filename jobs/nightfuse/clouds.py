"""The object stores. Arrow reads and writes their files and delta-rs the Delta log, from the same variables."""

import base64
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import cache
from threading import RLock
from typing import NamedTuple
from urllib.parse import urlsplit

from pyarrow import fs

from nightfuse.errors import NightfuseError


class Cloud(NamedTuple):
    files: fs.FileSystem
    root: str
    """The bucket or container, as `files` names it."""
    delta_options: dict[str, str]
    credentials: str
    """Where they come from, for a message."""


def _first(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _given(**options: str | None) -> dict[str, str]:
    return {name: value for name, value in options.items() if value}


def _over_http(endpoint: str | None) -> str | None:
    return "true" if endpoint and endpoint.startswith("http://") else None


def _s3(bucket: str) -> Cloud:
    endpoint, region = _first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"), _first("AWS_REGION", "AWS_DEFAULT_REGION")
    # With an endpoint, delta-rs would pass over profiles and roles.
    chain = "true" if endpoint and not _first("AWS_ACCESS_KEY_ID") else None
    options = _given(
        AWS_ENDPOINT_URL=endpoint, AWS_REGION=region, AWS_FORCE_CREDENTIAL_LOAD=chain, allow_http=_over_http(endpoint)
    )
    return Cloud(
        fs.S3FileSystem(endpoint_override=endpoint, region=region),
        bucket,
        options,
        "AWS_ACCESS_KEY_ID and its kin, AWS_PROFILE or the role",
    )


def _google(bucket: str) -> Cloud:
    credentials = "GOOGLE_APPLICATION_CREDENTIALS or the service account"
    patience = timedelta(seconds=30)  # Arrow would try for a quarter of an hour
    if not (emulator := _first("STORAGE_EMULATOR_HOST")):
        return Cloud(fs.GcsFileSystem(retry_time_limit=patience), bucket, {}, credentials)
    address = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
    files = fs.GcsFileSystem(
        anonymous=True, scheme=address.scheme, endpoint_override=address.netloc, retry_time_limit=patience
    )
    account = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
    key = json.dumps(account | {"gcs_base_url": address.geturl(), "disable_oauth": True})
    return Cloud(files, bucket, _given(service_account_key=key, allow_http=_over_http(address.geturl())), credentials)


def _azure(authority: str) -> Cloud:
    container, account = re.split("[@.]", authority)[:2]
    key, emulator = _first("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"), _first("AZURITE_BLOB_STORAGE_URL")
    try:
        base64.b64decode(key or "", validate=True)  # Azure's library would abort the process
    except ValueError:
        raise NightfuseError("AZURE_STORAGE_ACCOUNT_KEY is not Base64, as an account key is. Copy it again.") from None
    sas = None if key else (_first("AZURE_STORAGE_SAS_TOKEN") or "").lstrip("?")
    address = urlsplit(emulator or "")
    elsewhere = {
        f"{service}_storage_{part}": value
        for service in ("blob", "dfs")
        for part, value in (("scheme", address.scheme), ("authority", address.netloc))
    }
    files = fs.AzureFileSystem(account, **_given(account_key=key, sas_token=sas and f"?{sas}", **elsewhere))
    credentials = "AZURE_STORAGE_ACCOUNT_KEY" if key else "AZURE_STORAGE_SAS_TOKEN" if sas else "the Azure identity"
    return Cloud(
        files, container, _given(account_key=key, sas_token=sas, use_emulator=emulator and "true"), credentials
    )


_CLOUDS: dict[str, Callable[[str], Cloud]] = {"s3": _s3, "gs": _google, "abfss": _azure}


@cache
def _cloud(scheme: str, authority: str) -> Cloud:
    return _CLOUDS[scheme](authority)


def resolve(location: str) -> tuple[Cloud, str]:
    """The cloud, and the location's path in its file system."""
    scheme, _, rest = location.partition("://")
    authority, slash, path = rest.partition("/")
    cloud = _cloud(scheme, authority)
    return cloud, cloud.root + slash + path


def without_queries(message: str) -> str:
    """The query of an address can hold a signature."""
    return re.sub(r"(https?://[^\s?]*)\?[^\s']*", r"\1", message)


# What delta-rs takes from the environment, in either case, although Arrow does not. Most of it has no prefix.
_FOR_DELTA_ALONE = re.compile(
    r"(aws_)?(token|endpoint|bucket(_name)?|skip_signature)|(session_token|access_key_id|secret_access_key|endpoint_url)"
    r"|(default_)?region|(connect_|read_|retry_|pool_idle_)?timeout|max_retries|user_agent|allow_(http|invalid_certificates)"
    r"|proxy_(url|ca_certificate|excludes)|http[12]_\w+|pool_max_idle_per_host|default_content_type|randomize_addresses"
    r"|(sts|metadata)_endpoint|role_(arn|session_name)|web_identity_token_file|(copy_if_not_exists|conditional_put)"
    r"|virtual_hosted_style_request|s3_express|imdsv1_fallback|unsigned_payload|checksum_algorithm|disable_tagging"
    r"|request_payer|server_side_encryption|sse_\w+|(google_)?service_account(_path|_key)?|application_credentials"
    r"|google_(bucket(_name)?|skip_signature|base_url)|azure_(storage|use|allow|skip)_\w+|azure_endpoint",
    re.IGNORECASE,
)
_HIDING = RLock()


@contextmanager
def without_stray_variables() -> Iterator[None]:
    """Hide them from native code. `os.environ` stays as it is, so the rest of the program sees no change."""
    stray = {name: value for name, value in os.environ.items() if _FOR_DELTA_ALONE.fullmatch(name)}
    with _HIDING if stray else nullcontext():
        for name in stray:
            os.unsetenv(name)
        try:
            yield
        finally:
            for name, value in stray.items():
                os.putenv(name, value)
