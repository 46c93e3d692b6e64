"""The files in which servers keep the questions that they did not find in the table. `search.misses` writes them."""

import json
from datetime import datetime
from typing import NamedTuple
from uuid import uuid4

from pyarrow import fs

from nightfuse.errors import DamagedError
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store


class Miss(NamedTuple):
    """How many times one server did not find a question in a scope."""

    question: str
    scope: str | None
    times: int


def name_new_file(store: Store, expires_at: datetime) -> str:
    """Return the name for a new file, which starts with the time at which it expires."""
    return f"{store.misses_folder()}/{_format_time(expires_at)}-{uuid4().hex}.misses"


def list_expired(store: Store) -> dict[str, fs.FileInfo]:
    """Return the files whose time is up, by name."""
    present = f"{store.misses_folder()}/{_format_time(now())}"
    return {name: info for name, info in store.list_files(store.misses_folder()).items() if name < present}


def write(store: Store, name: str, misses: list[Miss]) -> None:
    """Write or replace a file."""
    store.write_self_checked(name, json.dumps(misses).encode())


def read(store: Store, name: str) -> list[Miss] | None:
    """Return a file's misses, or None if it is damaged or has just been deleted."""
    try:
        return [Miss(*values) for values in json.loads(store.read_self_checked(name))]
    except (DamagedError, FileNotFoundError):
        return None


def _format_time(moment: datetime) -> str:
    return f"{moment:%Y%m%dT%H%M%SZ}"
