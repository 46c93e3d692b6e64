"""The object stores. Arrow reads and writes their files and delta-rs the Delta log, from the same variables."""

import base64
import json
import os
import re
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple
from urllib.parse import quote, urlsplit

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


def aws_endpoint(region: str) -> str:
    """Return the address of Amazon's own S3 in a region."""
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    return f"https://s3.{region}.{domain}"


def _find_region(bucket: str, endpoint: str | None) -> str:
    """Ask S3 for a bucket's region, which it tells even to a request without credentials.

    Arrow's `resolve_s3_region` takes no endpoint or region, so it would not do for a private network.

    Args:
        bucket: The bucket's name.
        endpoint: The configured address of S3, or None for Amazon's.

    Returns:
        The bucket's region, or the configured one if the server does not say.
    """
    configured = _first("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = endpoint or aws_endpoint(configured)
    address = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
    connection_type = HTTPConnection if address.scheme == "http" else HTTPSConnection
    try:
        with closing(connection_type(address.netloc, timeout=5)) as connection:
            connection.request("HEAD", f"{address.path.rstrip('/')}/{quote(bucket)}")
            return connection.getresponse().getheader("x-amz-bucket-region") or configured
    except (OSError, HTTPException):
        return configured  # If S3 is really out of reach, the first request for a file reports that.


def _s3(bucket: str) -> Cloud:
    endpoint = _first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = _find_region(bucket, endpoint)
    # With an endpoint, delta-rs would pass over profiles and roles.
    chain = None if _first("AWS_ACCESS_KEY_ID") else "true"
    options = _given(endpoint=endpoint, region=region, AWS_FORCE_CREDENTIAL_LOAD=chain, allow_http=_over_http(endpoint))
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
def connect(scheme: str, authority: str) -> Cloud:
    """Make the client for a bucket or container, once in each process."""
    return _CLOUDS[scheme](authority)


def resolve(location: str) -> tuple[Cloud, str]:
    """The cloud, and the location's path in its file system."""
    scheme, _, rest = location.partition("://")
    authority, slash, path = rest.partition("/")
    cloud = connect(scheme, authority)
    return cloud, cloud.root + slash + path


def without_queries(message: str) -> str:
    """The query of an address can hold a signature."""
    return re.sub(r"(https?://[^\s?]*)\?[^\s']*", r"\1", message)
