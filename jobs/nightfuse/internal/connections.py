"""Look up the Airflow Connections that a config names, and pass them on to Spark's processes.

A config holds only the ids of connections. Each is looked up when it is first needed, and again once the answer is a
minute old, so that a long-lived process follows a rotated secret. `connection_sources` does the asking.

The module `files` takes bare addresses, and so has no config at hand. Loading a config therefore calls `register`,
after which `find_for_address` knows the connection of each of that table's addresses.

Spark's processes cannot ask Airflow. The process that starts a job calls `prepare_handover`, and they call `accept`.
"""

import posixpath
import time
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

from nightfuse.internal.connection_sources import Connection, UnusableConnectionError, look_up

_MAX_AGE_SECONDS = 60


@dataclass(frozen=True)
class TableConnections:
    """The ids of the connections that one table's jobs use.

    Attributes:
        store: The table's store, which tells it apart from other tables in this process.
        by_prefix: The connection for each address prefix. None means the credentials in the environment.
        reranker: The connection with the reranker's key, if there is one.
    """

    store: str
    by_prefix: dict[str, str | None]
    reranker: str | None


class Handover(NamedTuple):
    """What a Spark job needs to know about connections. It holds secrets, so it must never be logged or stored.

    Attributes:
        table: The table that the job works on.
        answers: Each connection by its id, or the error of its lookup. That is raised only if the job needs it.
    """

    table: TableConnections
    answers: dict[str, Connection | UnusableConnectionError]


class _Answer(NamedTuple):
    connection: Connection
    received_at: float


_tables: dict[str, TableConnections] = {}
_answers: dict[str, _Answer] = {}
_handover: Handover | None = None
# An Airflow task has one channel to its supervisor, so its threads must ask one at a time.
_lookup_lock = Lock()


def register(table: TableConnections) -> None:
    """Remember which connections a table's addresses use, in place of an earlier version of its config."""
    _tables.pop(table.store, None)
    _tables[table.store] = table


def is_under(address: str, prefix: str) -> bool:
    """Return whether an address is a prefix itself, or lies in the folder that the prefix names.

    Example:
        >>> is_under("s3://team/dumps/e5", "s3://team/dumps"), is_under("s3://team/dumps-old", "s3://team/dumps")
        (True, False)
    """
    return f"{address}/".startswith(f"{prefix}/")


def find_for_address(address: str) -> Connection | None:
    """Return the connection for an address in an object store, or None if the environment has its credentials.

    The longest prefix that covers the address decides. If none does, the closest prefix in the same bucket decides,
    because nightfuse also looks at the folders above a dump. Between tables that share a prefix, a table that names a
    connection wins, and then the one that was loaded last.

    Raises:
        UnusableConnectionError: The connection cannot be looked up.
    """
    bucket = "/".join(address.split("/")[:3])
    tables = [_handover.table] if _handover else reversed(list(_tables.values()))
    candidates = [entry for table in tables for entry in table.by_prefix.items() if is_under(entry[0], bucket)]
    if not candidates:
        return None

    def rate_fit(candidate: tuple[str, str | None]) -> tuple[bool, int, bool]:
        prefix, connection_id = candidate
        shared_folder = posixpath.commonpath([address, prefix])
        return is_under(address, prefix), len(shared_folder), connection_id is not None

    _, connection_id = max(candidates, key=rate_fit)
    return get(connection_id) if connection_id else None


def get(connection_id: str) -> Connection:
    """Return the connection with this id.

    Raises:
        UnusableConnectionError: The connection is missing or malformed.
    """
    if _handover:
        return _get_from_handover(_handover, connection_id)
    answer = _answers.get(connection_id)
    # While one thread renews an answer, the others go on with the old one.
    if answer and (_is_fresh(answer) or _lookup_lock.locked()):
        return answer.connection
    with _lookup_lock:
        answer = _answers.get(connection_id)
        if answer is None or not _is_fresh(answer):
            answer = _answers[connection_id] = _Answer(look_up(connection_id), time.monotonic())
        return answer.connection


def prepare_handover(table: TableConnections) -> Handover:
    """Look up the connections that a table's Spark job may need. The sink's and the webhook's are not among them."""
    answers: dict[str, Connection | UnusableConnectionError] = {}
    for connection_id in filter(None, {*table.by_prefix.values(), table.reranker}):
        try:
            answers[connection_id] = get(connection_id)
        except UnusableConnectionError as error:
            answers[connection_id] = error
    return Handover(table, answers)


def accept(handover: Handover | None) -> None:
    """Make this process, which belongs to Spark, use only these connections from now on."""
    global _handover
    _handover = handover


def _is_fresh(answer: _Answer) -> bool:
    return time.monotonic() - answer.received_at < _MAX_AGE_SECONDS


def _get_from_handover(handover: Handover, connection_id: str) -> Connection:
    answer = handover.answers.get(connection_id)
    if answer is None:
        raise UnusableConnectionError(
            f"This run began with the connection {connection_id!r}, which the config no longer names. Start a new run."
        )
    if isinstance(answer, UnusableConnectionError):
        raise answer
    return answer
