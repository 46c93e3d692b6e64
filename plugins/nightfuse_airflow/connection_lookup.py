"""Fetch a connection for the package `nightfuse`, which does not import Airflow itself.

`nightfuse.internal.connection_sources` calls this module in any process that has loaded Airflow's Task SDK.
"""

from typing import Any

from airflow.sdk import Connection

from nightfuse.internal.connection_sources import MissingConnectionError

_FIELDS = ("conn_type", "host", "port", "schema", "login", "password", "extra")


def fetch_fields(connection_id: str) -> dict[str, Any]:
    """Return a connection's fields by Airflow's names. From then on, Airflow masks its password in a task's log.

    Raises:
        MissingConnectionError: Airflow has no such connection, or its secrets backend has failed.
    """
    try:
        connection = Connection.get(connection_id)
    except Exception as error:  # Each backend has its own errors, and their text could hold a secret.
        raise MissingConnectionError(
            f"Airflow found no connection {connection_id!r}, which the config names ({type(error).__name__}). Add it "
            "under Admin > Connections, or check that Airflow's secrets backend is up."
        ) from None
    return {name: getattr(connection, name) for name in _FIELDS}
