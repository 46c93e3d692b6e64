"""Connect to S3, Google Cloud Storage and Azure.

Two libraries reach an object store: Arrow reads and writes the files (see `files`), and delta-rs reads and writes the
Delta log. Each has its own way of finding endpoints and credentials. This module reads the environment once and
configures both, so that they cannot end up talking to different places.
"""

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

# By default, Arrow would retry a failing request to Google for a quarter of an hour.
_GOOGLE_RETRY_TIME = timedelta(seconds=30)


class Cloud(NamedTuple):
    """The connection to one bucket or container.

    Attributes:
        files: Arrow's file system.
        root: The name of the bucket or container, with which every path in `files` starts.
        delta_options: The storage options that lead delta-rs to the same place.
        credentials: Where the credentials come from, in words for an error message.
    """

    files: fs.FileSystem
    root: str
    delta_options: dict[str, str]
    credentials: str


def _read_variable(*names: str) -> str | None:
    """Return the value of the first of these environment variables that is set and not blank."""
    for name in names:
        value = os.environ.get(name, "").strip()
        if value:
            return value
    return None


def _drop_unset(**options: str | None) -> dict[str, str]:
    return {name: value for name, value in options.items() if value}


def _allow_http_for(endpoint: str | None) -> str | None:
    """Return the value of delta-rs's option `allow_http`, without which it refuses an endpoint that has no TLS."""
    return "true" if endpoint and endpoint.startswith("http://") else None


def aws_endpoint(region: str) -> str:
    """Return the address of Amazon's own S3 in a region."""
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    return f"https://s3.{region}.{domain}"


def _find_region(bucket: str, endpoint: str | None) -> str:
    """Ask S3 for a bucket's region, which it tells even to a request without credentials.

    We avoid Arrow's `resolve_s3_region` because it accepts no endpoint or region, which a private network needs.

    Args:
        bucket: The bucket's name.
        endpoint: The configured address of S3, or None for Amazon's.

    Returns:
        The bucket's region, or the configured one if the server does not say.
    """
    configured = _read_variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = endpoint or aws_endpoint(configured)
    address = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
    connection_type = HTTPConnection if address.scheme == "http" else HTTPSConnection
    try:
        with closing(connection_type(address.netloc, timeout=5)) as connection:
            connection.request("HEAD", f"{address.path.rstrip('/')}/{quote(bucket)}")
            return connection.getresponse().getheader("x-amz-bucket-region") or configured
    except (OSError, HTTPException):
        return configured  # If S3 is really out of reach, the first request for a file reports that.


def _connect_to_s3(bucket: str) -> Cloud:
    endpoint = _read_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = _find_region(bucket, endpoint)
    delta_options = _drop_unset(endpoint=endpoint, region=region, allow_http=_allow_http_for(endpoint))
    if not _read_variable("AWS_ACCESS_KEY_ID"):
        # Given an endpoint, delta-rs would otherwise ignore profiles and roles.
        delta_options["AWS_FORCE_CREDENTIAL_LOAD"] = "true"
    files = fs.S3FileSystem(endpoint_override=endpoint, region=region)
    return Cloud(files, bucket, delta_options, "AWS_ACCESS_KEY_ID and its secret, AWS_PROFILE or the machine's role")


def _connect_to_google(bucket: str) -> Cloud:
    credentials = "GOOGLE_APPLICATION_CREDENTIALS or the service account"
    emulator = _read_variable("STORAGE_EMULATOR_HOST")
    if not emulator:
        return Cloud(fs.GcsFileSystem(retry_time_limit=_GOOGLE_RETRY_TIME), bucket, {}, credentials)
    address = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
    files = fs.GcsFileSystem(
        anonymous=True, scheme=address.scheme, endpoint_override=address.netloc, retry_time_limit=_GOOGLE_RETRY_TIME
    )
    # delta-rs takes an emulator's address as part of a service account's key, whose other fields may be empty.
    account = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
    key = json.dumps(account | {"gcs_base_url": address.geturl(), "disable_oauth": True})
    delta_options = _drop_unset(service_account_key=key, allow_http=_allow_http_for(address.geturl()))
    return Cloud(files, bucket, delta_options, credentials)


def _connect_to_azure(authority: str) -> Cloud:
    """Connect to the container in an authority such as `container@account.dfs.core.windows.net`."""
    container, account = re.split("[@.]", authority)[:2]
    key = _read_variable("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY")
    sas_token = (_read_variable("AZURE_STORAGE_SAS_TOKEN") or "").lstrip("?")
    if key:
        _require_base64(key)
        arrow_options = {"account_key": key}
        delta_options = {"account_key": key}
        credentials = "AZURE_STORAGE_ACCOUNT_KEY"
    elif sas_token:
        arrow_options = {"sas_token": f"?{sas_token}"}
        delta_options = {"sas_token": sas_token}
        credentials = "AZURE_STORAGE_SAS_TOKEN"
    else:
        arrow_options = {}
        delta_options = {}
        credentials = "the Azure identity"

    emulator = _read_variable("AZURITE_BLOB_STORAGE_URL")
    if emulator:
        address = urlsplit(emulator)
        for service in ("blob", "dfs"):
            arrow_options[f"{service}_storage_scheme"] = address.scheme
            arrow_options[f"{service}_storage_authority"] = address.netloc
        delta_options["use_emulator"] = "true"
    return Cloud(fs.AzureFileSystem(account, **arrow_options), container, delta_options, credentials)


def _require_base64(key: str) -> None:
    """Refuse an account key that is not Base64, on which Azure's library would abort the whole process."""
    try:
        base64.b64decode(key, validate=True)
    except ValueError:
        raise NightfuseError("AZURE_STORAGE_ACCOUNT_KEY is not Base64, as an account key is. Copy it again.") from None


_CONNECTORS: dict[str, Callable[[str], Cloud]] = {
    "s3": _connect_to_s3,
    "gs": _connect_to_google,
    "abfss": _connect_to_azure,
}


@cache
def connect(scheme: str, authority: str) -> Cloud:
    """Return the connection for the address `scheme://authority`. It is made once in each process."""
    return _CONNECTORS[scheme](authority)


def resolve(location: str) -> tuple[Cloud, str]:
    """Return the connection for an address such as `s3://bucket/key`, and the address's path in its file system."""
    scheme, _, rest = location.partition("://")
    authority, slash, path = rest.partition("/")
    cloud = connect(scheme, authority)
    return cloud, cloud.root + slash + path


def without_queries(message: str) -> str:
    """Remove the query string from each URL in a message, because it can hold a signature.

    Example:
        >>> without_queries("GET https://host/blob?sig=secret failed")
        'GET https://host/blob failed'
    """
    return re.sub(r"(https?://[^\s?]*)\?[^\s']*", r"\1", message)
