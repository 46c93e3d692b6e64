"""The settings that name Airflow Connections. `internal.connections` looks the connections up."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from nightfuse.internal.config.base import Settings
from nightfuse.internal.config.locations import CLOUD_PREFIXES, validate_location
from nightfuse.internal.connections import is_under

# This matches from the first folder or file whose name holds `{night}` or a glob.
_VARYING_PART = re.compile(r"/[^/]*[{*?\[].*")


def _validate_connection_id(connection_id: str) -> str:
    if not re.fullmatch(r"\w[\w./-]{0,249}", connection_id):
        raise ValueError("give the id of an Airflow connection, such as aws_default; not its address or its secret")
    return connection_id


def _validate_prefixes(connections: Any) -> Any:
    """Check the keys before pydantic does. Its message would repeat a key, which may hold a secret by mistake."""
    if not isinstance(connections, dict):
        return connections
    for prefix in connections:
        if not str(prefix).startswith(CLOUD_PREFIXES) or _VARYING_PART.search(validate_location(prefix)):
            raise ValueError("each key is a bucket or a folder, such as s3://bucket/dumps, without {night} or a glob")
    return {validate_location(prefix): connection_id for prefix, connection_id in connections.items()}


ConnectionId = Annotated[str, AfterValidator(_validate_connection_id)]
ConnectionsByPrefix = Annotated[dict[str, ConnectionId], BeforeValidator(_validate_prefixes)]


def refuse_two_sources(settings: Settings, variable_setting: str) -> None:
    """Raise a `ValueError` if a section has both `connection` and the setting that names an environment variable."""
    values = dict(settings)
    if values["connection"] and values[variable_setting]:
        raise ValueError(f"`connection` and `{variable_setting}` both say where the secret is, so remove one of them")


def assign_connections(connections: Mapping[str, str], locations: Iterable[str]) -> dict[str, str | None]:
    """Return the setting `connections`, with an entry added for the folder of each of a config's own addresses.

    These entries keep a table on its own credentials when another table in the process has a prefix that covers it.

    Example:
        >>> assign_connections({"s3://team": "ours"}, ["s3://team/e5/{night}", "s3://public/qrels", "/local"])
        {'s3://team': 'ours', 's3://team/e5': 'ours', 's3://public/qrels': None}
    """
    assigned: dict[str, str | None] = dict(connections)
    for location in locations:
        if location.startswith(CLOUD_PREFIXES):
            folder = _VARYING_PART.sub("", location)
            prefixes = [prefix for prefix in connections if is_under(folder, prefix)]
            assigned[folder] = connections[max(prefixes, key=len)] if prefixes else None
    return assigned
