"""Read the credentials for an object store out of an Airflow Connection, for the module `clouds`.

The fields have the meanings that Airflow's Amazon, Google and Azure providers give them, but no provider is needed.
"""

import json
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from nightfuse.errors import needs_extra
from nightfuse.internal.connection_sources import Connection

GOOGLE_TOKEN_SECONDS = 3600

_S3_EXTRAS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token", "region_name", "endpoint_url")
_GOOGLE_KEY_FIELDS = ("client_email", "private_key", "private_key_id")
_AZURE_EXTRAS = ("account_key", "shared_access_key", "sas_token", "connection_string", "tenant_id")
# These tune the providers' own clients, and do not change who is signed in.
_IGNORED_S3_EXTRAS = ("config_kwargs", "verify", "test_endpoint_url")
_IGNORED_GOOGLE_EXTRAS = ("project", "num_retries", "scope")


@dataclass(frozen=True)
class S3Access:
    """How to reach S3. Whatever is None is left to the environment."""

    endpoint: str | None = None
    region: str | None = None
    key_id: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)


def read_s3_access(connection: Connection) -> S3Access:
    """Read a connection of the type `aws`. As in Airflow, one without keys stands for the machine's own role."""
    connection.require_type("aws", "s3")
    connection.require_only_extras(
        [*_S3_EXTRAS, *_IGNORED_S3_EXTRAS, "service_config"],
        "Name a connection with an access key, or give the role to the machines and leave the connection's keys empty.",
    )
    extra = connection.extra
    service_endpoint = _read_json_field(connection, "service_config").get("s3", {}).get("endpoint_url")
    access = S3Access(
        endpoint=service_endpoint or extra.get("endpoint_url"),
        region=extra.get("region_name"),
        key_id=connection.login or extra.get("aws_access_key_id"),
        secret=connection.password or extra.get("aws_secret_access_key"),
        token=extra.get("aws_session_token"),
    )
    if _read_json_field(connection, "config_kwargs").get("signature_version") == "unsigned":
        raise connection.build_error("sets signature_version to unsigned, but nightfuse signs every request.")
    if connection.host and not access.endpoint:
        raise connection.build_error("has a host, which Airflow ignores. Put the address into `endpoint_url`.")
    if (access.key_id or access.secret or access.token) and not (access.key_id and access.secret):
        raise connection.build_error("needs both the access key's id as its login, and the secret as its password.")
    return access


def read_google_key(connection: Connection) -> dict[str, Any] | None:
    """Return the service account's key in a Google connection, or None if it stands for the machine's own account."""
    connection.require_type("google_cloud_platform")
    advice = "Put a service account's key into `keyfile_dict`, or its file's path into `key_path`."
    connection.require_only_extras(["keyfile_dict", *_IGNORED_GOOGLE_EXTRAS], advice)
    if "keyfile_dict" not in connection.extra and not connection.password:
        return None
    key = _read_json_field(connection, "keyfile_dict")
    if not all(key.get(name) for name in _GOOGLE_KEY_FIELDS):
        raise connection.build_error(f"holds no key of a service account. {advice}")
    return key


def sign_google_token(connection: Connection, key: dict[str, Any]) -> str:
    """Return an access token for Arrow, which takes no key. Google accepts a token that the account signs itself."""
    with needs_extra("google"):
        import jwt

    now = int(time.time())
    claims = {
        "iss": key["client_email"],
        "sub": key["client_email"],
        "scope": "https://www.googleapis.com/auth/cloud-platform",
        "iat": now,
        "exp": now + GOOGLE_TOKEN_SECONDS,
    }
    try:
        return jwt.encode(claims, key["private_key"], "RS256", headers={"kid": key["private_key_id"]})
    except (jwt.PyJWTError, ValueError):
        raise connection.build_error("has a damaged `private_key`. Copy the key file again.") from None


def read_azure_options(connection: Connection, account: str) -> dict[str, str]:
    """Read a connection of the type `wasb` or `adls`.

    Args:
        connection: The connection.
        account: The storage account in the address. The connection must not be meant for another one.

    Returns:
        An account key, a SAS token or a service principal, under the names that Arrow and delta-rs both use. As in
        Airflow, a connection with none of these stands for the machine's own identity.
    """
    connection.require_type("wasb", "adls")
    connection.require_only_extras(_AZURE_EXTRAS, "Use an account key, a SAS token or a service principal's secret.")
    extra = connection.extra
    parts = dict(part.split("=", 1) for part in extra.get("connection_string", "").split(";") if "=" in part)
    host = urlsplit(connection.host).hostname or connection.host
    login_account = "" if "tenant_id" in extra else connection.login
    named_account = parts.get("AccountName") or host.partition(".")[0] or login_account
    if named_account not in ("", account):
        raise connection.build_error(f"is not for the storage account {account}, which the address names.")

    if "connection_string" in extra:
        key, sas_token = parts.get("AccountKey"), parts.get("SharedAccessSignature")
        if not (key or sas_token):
            raise connection.build_error("has neither AccountKey nor SharedAccessSignature in `connection_string`.")
    elif "tenant_id" in extra:
        if not (connection.login and connection.password):
            raise connection.build_error("needs the client's id as its login, and its secret as its password.")
        return {"tenant_id": extra["tenant_id"], "client_id": connection.login, "client_secret": connection.password}
    else:
        key = extra.get("shared_access_key") or connection.password or extra.get("account_key")
        sas_token = extra.get("sas_token")
    if sas_token:
        return {"sas_token": sas_token.rpartition("?")[2]}  # Airflow also takes a whole URL here.
    return {"account_key": key} if key else {}


def _read_json_field(connection: Connection, name: str) -> dict[str, Any]:
    """Return an extra field that holds an object, which Airflow may have saved as text."""
    value = connection.extra.get(name, {})
    try:
        return dict(json.loads(value) if isinstance(value, str) else value)
    except (ValueError, TypeError):
        raise connection.build_error(f"needs a JSON object in `{name}`.") from None
