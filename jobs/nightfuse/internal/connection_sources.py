"""Fetch one Airflow Connection, from wherever this process can get it. The module `connections` is the only caller.

- A process of Airflow's, such as a task, a callback or the API server, asks Airflow's Task SDK.
- Any other process reads the variable `AIRFLOW_CONN_<ID>`, which needs no Airflow.
- Without that variable, it runs `airflow connections get`. Importing Airflow instead would take over its logging.
"""

import json
import os
import subprocess
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from nightfuse.errors import NightfuseError, TransientError

_COMMAND_TIMEOUT_SECONDS = 120


class UnusableConnectionError(NightfuseError):
    """A connection is missing, is malformed, or asks for something that nightfuse does not support."""


class MissingConnectionError(UnusableConnectionError, TransientError):
    """A connection was not found. A retry may help, since Airflow also says so while its secrets backend is down."""


@dataclass(frozen=True)
class Connection:
    """The fields of an Airflow Connection. An unset field is empty, and `repr` shows only the id and the type."""

    id: str
    type: str
    host: str = field(repr=False)
    port: str = field(repr=False)
    schema: str = field(repr=False)
    login: str = field(repr=False)
    password: str = field(repr=False)
    extra: dict[str, Any] = field(repr=False, hash=False)

    def __str__(self) -> str:
        return f"the connection {self.id!r}"

    def build_error(self, problem: str) -> UnusableConnectionError:
        """Return an error whose message is the connection's name followed by `problem`."""
        return UnusableConnectionError(f"The connection {self.id!r} {problem}")

    def require_type(self, *types: str) -> None:
        """Refuse a connection that is meant for another service, so that its password is not sent to this one."""
        if self.type not in ("", "generic", *types):
            raise self.build_error(f"has the type {self.type!r}. Name one of the type {' or '.join(types)}.")

    def require_only_extras(self, known: Collection[str], advice: str) -> None:
        """Refuse any other extra field. Ignoring one such as `role_arn` would mean acting as somebody else."""
        unknown = sorted(name for name in self.extra if name not in known)
        if unknown:
            raise self.build_error(f"sets {', '.join(unknown)}, which nightfuse does not support. {advice}")


def look_up(connection_id: str) -> Connection:
    """Fetch a connection.

    Raises:
        MissingConnectionError: The connection was not found.
        UnusableConnectionError: The connection is malformed.
    """
    variable = f"AIRFLOW_CONN_{connection_id.upper()}"
    try:
        if "airflow.sdk" in sys.modules:
            # This is the one place where nightfuse calls its Airflow package, which is installed along with it.
            fields = import_module("nightfuse_airflow.connection_lookup").fetch_fields(connection_id)
        elif os.environ.get(variable):
            fields = _parse_variable(os.environ[variable].strip())
        else:
            fields = _ask_airflow_command(connection_id, variable)
        return _build_connection(connection_id, fields)
    except (ValueError, TypeError, AttributeError):  # The message of such an error may quote the secret.
        raise UnusableConnectionError(
            f"The connection {connection_id!r} is malformed. Its extra must be a JSON object. In {variable}, write it "
            "as JSON, or as a URI whose special characters are percent-encoded."
        ) from None


def _parse_variable(text: str) -> dict[str, Any]:
    """Return the fields in either of the two forms that Airflow documents for a variable: JSON or a URI."""
    if text.startswith("{"):
        return json.loads(text)
    connection_type, rest = text.split("://", 1)
    # The host may have a scheme of its own, as in http://https://example.com.
    has_own_scheme = rest.startswith(("http://", "https://"))
    uri = urlsplit(rest if has_own_scheme else f"//{rest}")
    host = unquote(uri.hostname or "")
    if "/" in host:  # `hostname` is in lower case, which would change an encoded path.
        host = unquote(uri.netloc.rpartition("@")[2].partition(":")[0])
    query = dict(parse_qsl(uri.query))
    return {
        "conn_type": connection_type.replace("-", "_"),
        "host": f"{uri.scheme}://{host}" if has_own_scheme else host,
        "port": uri.port,
        "schema": unquote(uri.path[1:]),
        "login": unquote(uri.username or ""),
        "password": unquote(uri.password or ""),
        "extra": query.get("__extra__", query),
    }


def _ask_airflow_command(connection_id: str, variable: str) -> dict[str, Any]:
    """Return the fields that this machine's Airflow has in its secrets backend or its database."""
    advice = f"Set the environment variable {variable} to the connection, as JSON or as a URI"
    if find_spec("airflow") is None:
        raise MissingConnectionError(
            f"The config names the connection {connection_id!r}, but Airflow is not here. {advice}."
        )
    not_found = MissingConnectionError(
        f"`airflow connections get {connection_id}` found no connection. {advice}, or point AIRFLOW_HOME at the "
        "Airflow that has it."
    )
    command = [sys.executable, "-P", "-m", "airflow", "connections", "get", connection_id, "--output", "json"]
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=_COMMAND_TIMEOUT_SECONDS).stdout
    except subprocess.TimeoutExpired:
        raise not_found from None
    for line in output.splitlines():
        if line.startswith("[{"):  # Airflow's log is on the same stream.
            (fields,) = json.loads(line)
            return fields | {"extra": fields["extra_dejson"]}
    raise not_found


def _build_connection(connection_id: str, fields: Mapping[str, Any]) -> Connection:
    extra = fields.get("extra") or {}
    if isinstance(extra, str):
        extra = json.loads(extra)
    # Airflow's form saves the fields that were left blank, and older versions put `extra__<type>__` before each name.
    extra = {name.rpartition("__")[2]: value for name, value in extra.items() if value}
    if "key_path" in extra:
        extra["keyfile_dict"] = _read_key_file(connection_id, extra.pop("key_path"))
    texts = {name: str(fields.get(name) or "") for name in ("host", "port", "schema", "login", "password")}
    return Connection(id=connection_id, type=fields.get("conn_type") or "", extra=extra, **texts)


def _read_key_file(connection_id: str, path: str) -> str:
    """Read a Google connection's key file now, because Spark's executors do not have the file."""
    try:
        return Path(path).read_text()
    except OSError as error:
        raise UnusableConnectionError(
            f"The file in `key_path` of the connection {connection_id!r} cannot be read: {error.strerror}. Put the "
            "file on this machine, or put its content into `keyfile_dict`."
        ) from None
