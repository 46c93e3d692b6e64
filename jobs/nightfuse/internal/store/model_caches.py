"""A table of what a model has answered. It can always be asked again, so a damaged file is only a miss."""

import logging
from contextlib import suppress

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

log = logging.getLogger("nightfuse.store")
SEALED = ".cache"
"""The ending of the files that `write` makes."""
UNSEALED = decoding.CACHE_ENDING


def is_cache_file(name: str) -> bool:
    """Return whether `read` can read a file of this name."""
    return name.endswith((SEALED, UNSEALED))


def write(store: Store, stem: str, table: pa.Table) -> None:
    output = pa.BufferOutputStream()
    with pa.ipc.new_stream(output, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    store.write_self_checked(stem + SEALED, output.getvalue().to_pybytes())


def read(store: Store, name: str) -> pa.Table:
    if name.endswith(SEALED):
        return pa.ipc.open_stream(store.read_self_checked(name)).read_all()
    with store.open(StoredFile(name, None), whole=True) as file:
        return decoding.read_cache(file)


def find(store: Store, name: str) -> pa.Table | None:
    try:
        with suppress(FileNotFoundError):
            return read(store, name) if store.exists(name) else None
    except DamagedError:
        log.warning("%s is damaged, so the model is asked again", store.locate(name))
    return None
