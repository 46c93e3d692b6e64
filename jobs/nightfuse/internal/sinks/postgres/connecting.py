"""Connect to the sink's database, whose address is in an Airflow Connection or an environment variable."""

import os
import re

import psycopg
from psycopg.conninfo import make_conninfo

from nightfuse.errors import NightfuseError
from nightfuse.internal import connections
from nightfuse.internal.config.schema import Postgres
from nightfuse.internal.connection_sources import Connection

_CONNECTION_FAILURES = re.compile(
    "connection refused|timeout expired|authentication failed|does not exist|resolve host|no password supplied"
)
# These tune the hook of Airflow's PostgreSQL provider, and mean nothing to the database.
_IGNORED_EXTRAS = ("cursor", "sqlalchemy_scheme", "sqlalchemy_query")


def connect(settings: Postgres) -> psycopg.Connection:
    """Open a connection to the database, or raise a `NightfuseError` whose message holds no secret."""
    if settings.connection:
        connection = connections.get(settings.connection)
        source = str(connection)
        address = _build_address(connection)
    else:
        source = str(settings.url_variable)
        address = os.environ.get(source, "").strip()
        if not address:
            raise NightfuseError(f"the environment variable {source} is empty.")
    try:
        return psycopg.connect(address, connect_timeout=10, client_encoding="utf8", application_name="nightfuse")
    except psycopg.Error as error:
        # The driver's message may quote the password, so only a known phrase from it is passed on.
        phrase = _CONNECTION_FAILURES.search(str(error).lower())
        cause = phrase[0] if phrase else "check the address"
        raise NightfuseError(f"cannot connect to the address in {source} ({cause}).") from None


def _build_address(connection: Connection) -> str:
    """Return libpq's connection string. As in Airflow, the schema is the database, and the extras are libpq's own."""
    connection.require_type("postgres", "postgresql")
    parameter_names = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
    connection.require_only_extras([*parameter_names, *_IGNORED_EXTRAS], "Use a password or a client certificate.")
    fields = {
        "host": connection.host,
        "port": connection.port,
        "dbname": connection.schema,
        "user": connection.login,
        "password": connection.password,
    }
    parameters = {name: value for name, value in fields.items() if value}
    parameters |= {name: value for name, value in connection.extra.items() if name in parameter_names}
    return make_conninfo("", **parameters)
