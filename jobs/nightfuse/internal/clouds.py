"""Connect to S3, Google Cloud Storage and Azure.

Two libraries reach an object store: Arrow reads and writes the files (see `files`), and delta-rs reads and writes the
Delta log. Each has its own way of finding endpoints and credentials. This module configures both, so that they cannot
end up talking to different places. It uses the address's Airflow Connection if the config names one, and otherwise the
environment.
"""

import base64
import errno
import json
import os
import re
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import quote, urlsplit

import pyarrow as pa
from pyarrow import fs

from nightfuse.errors import NightfuseError
from nightfuse.internal import cloud_credentials, connections
from nightfuse.internal.connection_sources import Connection, UnusableConnectionError

# By default, Arrow would retry a failing request to Google for a quarter of an hour.
_GOOGLE_RETRY_TIME = timedelta(seconds=30)
_GOOGLE_TOKEN_RENEWAL_SECONDS = cloud_credentials.GOOGLE_TOKEN_SECONDS // 4
# With this option, which PyArrow has had since version 21, writing a small file takes one request and not three.
_S3_OPTIONS = {"allow_delayed_open": True} if pa.cpp_version_info.major >= 21 else {}


class _NoCredentialsError(PermissionError):
    """A connection is unusable. The error has a number for `files.is_outage`, but its message leaves that out."""

    def __str__(self) -> str:
        return str(self.strerror)


@dataclass(frozen=True)
class Cloud:
    """The clients for one bucket or container.

    Attributes:
        files: Arrow's file system.
        root: The name of the bucket or container, with which every path in `files` starts.
        delta_options: The storage options that lead delta-rs to the same place.
        credentials: Where the credentials come from, in words for an error message.
    """

    files: fs.FileSystem = field(repr=False)
    root: str
    delta_options: dict[str, str] = field(repr=False)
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


def _find_region(bucket: str, endpoint: str | None, region: str | None) -> str:
    """Ask S3 for a bucket's region, which it tells even to a request without credentials.

    We avoid Arrow's `resolve_s3_region` because it accepts no endpoint or region, which a private network needs.

    Args:
        bucket: The bucket's name.
        endpoint: The configured address of S3, or None for Amazon's.
        region: The region in the Airflow Connection, if there is one.

    Returns:
        The bucket's region, or the configured one if the server does not say.
    """
    configured = region or _read_variable("AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = endpoint or aws_endpoint(configured)
    address = urlsplit(endpoint if "://" in endpoint else f"https://{endpoint}")
    connection_type = HTTPConnection if address.scheme == "http" else HTTPSConnection
    try:
        with closing(connection_type(address.netloc, timeout=5)) as connection:
            connection.request("HEAD", f"{address.path.rstrip('/')}/{quote(bucket)}")
            return connection.getresponse().getheader("x-amz-bucket-region") or configured
    except (OSError, HTTPException):
        return configured  # If S3 is really out of reach, the first request for a file reports that.


def _connect_to_s3(bucket: str, connection: Connection | None) -> Cloud:
    access = cloud_credentials.read_s3_access(connection) if connection else cloud_credentials.S3Access()
    endpoint = access.endpoint or _read_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = _find_region(bucket, endpoint, access.region)
    delta_options = _drop_unset(endpoint=endpoint, region=region, allow_http=_allow_http_for(endpoint))
    credentials = "AWS_ACCESS_KEY_ID and its secret, AWS_PROFILE or the machine's role"
    if access.key_id:
        credentials = str(connection)
        delta_options |= _drop_unset(access_key_id=access.key_id, secret_access_key=access.secret, token=access.token)
        if _read_variable("AWS_SESSION_TOKEN"):
            delta_options.setdefault("token", "")  # delta-rs would add the environment's token to these keys.
    elif not _read_variable("AWS_ACCESS_KEY_ID"):
        # Given an endpoint, delta-rs would otherwise ignore profiles and roles.
        delta_options["AWS_FORCE_CREDENTIAL_LOAD"] = "true"
    files = fs.S3FileSystem(
        access_key=access.key_id,
        secret_key=access.secret,
        session_token=access.token,
        endpoint_override=endpoint,
        region=region,
        **_S3_OPTIONS,
    )
    return Cloud(files, bucket, delta_options, credentials)


def _connect_to_google(bucket: str, connection: Connection | None) -> Cloud:
    credentials = "GOOGLE_APPLICATION_CREDENTIALS or the service account"
    arrow_options: dict[str, object] = {"retry_time_limit": _GOOGLE_RETRY_TIME}
    key = cloud_credentials.read_google_key(connection) if connection else None
    if connection and key:
        credentials = str(connection)
        lifetime = timedelta(seconds=cloud_credentials.GOOGLE_TOKEN_SECONDS)
        arrow_options["access_token"] = cloud_credentials.sign_google_token(connection, key)
        arrow_options["credential_token_expiration"] = datetime.now(UTC) + lifetime

    emulator = _read_variable("STORAGE_EMULATOR_HOST")
    if emulator:
        address = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
        emulator = address.geturl()
        arrow_options |= {"anonymous": key is None, "scheme": address.scheme, "endpoint_override": address.netloc}
        # delta-rs takes an emulator's address as part of a service account's key, whose other fields may be empty.
        empty_key = {"client_email": "", "private_key": "", "private_key_id": "", "disable_oauth": True}
        key = (key or empty_key) | {"gcs_base_url": emulator}
    key_text = json.dumps(key) if key else None
    delta_options = _drop_unset(service_account_key=key_text, allow_http=_allow_http_for(emulator))
    return Cloud(fs.GcsFileSystem(**arrow_options), bucket, delta_options, credentials)


def _read_azure_variables() -> tuple[dict[str, str], str]:
    """Return the environment's credentials for Azure as options, and where they come from."""
    key = _read_variable("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY")
    sas_token = (_read_variable("AZURE_STORAGE_SAS_TOKEN") or "").lstrip("?")
    if key:
        return {"account_key": key}, "AZURE_STORAGE_ACCOUNT_KEY"
    if sas_token:
        return {"sas_token": sas_token}, "AZURE_STORAGE_SAS_TOKEN"
    return {}, "the Azure identity"


def _connect_to_azure(authority: str, connection: Connection | None) -> Cloud:
    """Connect to the container in an authority such as `container@account.dfs.core.windows.net`."""
    container, account = re.split("[@.]", authority)[:2]
    delta_options = cloud_credentials.read_azure_options(connection, account) if connection else {}
    credentials = str(connection)
    if not delta_options:
        delta_options, credentials = _read_azure_variables()
    arrow_options = dict(delta_options)
    if "account_key" in delta_options:
        _require_base64(delta_options["account_key"], credentials)
    if "sas_token" in delta_options:
        arrow_options["sas_token"] = f"?{delta_options['sas_token']}"

    emulator = _read_variable("AZURITE_BLOB_STORAGE_URL")
    if emulator:
        address = urlsplit(emulator)
        for service in ("blob", "dfs"):
            arrow_options[f"{service}_storage_scheme"] = address.scheme
            arrow_options[f"{service}_storage_authority"] = address.netloc
        delta_options["use_emulator"] = "true"
    return Cloud(fs.AzureFileSystem(account, **arrow_options), container, delta_options, credentials)


def _require_base64(key: str, source: str) -> None:
    """Refuse an account key that is not Base64, on which Azure's library would abort the whole process."""
    try:
        base64.b64decode(key, validate=True)
    except ValueError:
        raise NightfuseError(f"The key in {source} is not Base64, as an account key is. Copy it again.") from None


_CONNECTORS: dict[str, Callable[[str, Connection | None], Cloud]] = {
    "s3": _connect_to_s3,
    "gs": _connect_to_google,
    "abfss": _connect_to_azure,
}


@lru_cache(maxsize=64)
def connect(scheme: str, authority: str, connection: Connection | None, _period: int) -> Cloud:
    """Return the clients for `scheme://authority`. They are made again only if the connection or the period changes."""
    return _CONNECTORS[scheme](authority, connection)


def resolve(location: str) -> tuple[Cloud, str]:
    """Return the clients for an address such as `s3://bucket/key`, and the address's path in their file system.

    Raises:
        PermissionError: The connection is missing or unusable. Callers treat that like credentials that the cloud
            refuses. They would take a `NightfuseError` to be about the file, and might report it as damaged.
    """
    scheme, _, rest = location.partition("://")
    authority, slash, path = rest.partition("/")
    try:
        connection = connections.find_for_address(location)
        # The token that is made from a Google connection expires, so its clients are replaced well before that.
        period = int(time.time() // _GOOGLE_TOKEN_RENEWAL_SECONDS) if connection and scheme == "gs" else 0
        cloud = connect(scheme, authority, connection, period)
    except UnusableConnectionError as error:
        raise _NoCredentialsError(errno.EACCES, str(error)) from None
    return cloud, cloud.root + slash + path


def without_queries(message: str) -> str:
    """Remove the query string from each URL in a message, because it can hold a signature.

    Example:
        >>> without_queries("GET https://host/blob?sig=secret failed")
        'GET https://host/blob failed'
    """
    return re.sub(r"(https?://[^\s?]*)\?[^\s']*", r"\1", message)
