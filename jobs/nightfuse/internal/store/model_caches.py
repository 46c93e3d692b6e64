"""Write and read the files that cache a model's answers, such as a reranker's scores or an encoder's vectors.

A cache file is an Arrow stream that ends with its own checksum. The model can always be asked again, so `find` treats
a damaged file as a cache miss.
"""

import logging

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

log = logging.getLogger("nightfuse.store")

CACHE_ENDING = ".cache"
"""The ending of the files that `write` makes, which hold their own checksum."""
FORMAT_1_CACHE_ENDING = decoding.CACHE_ENDING
"""The ending of the cache files from version 0.1.0, which have no checksum and are validated instead."""


def is_cache_file(name: str) -> bool:
    """Return whether `read` can read a file of this name."""
    return name.endswith((CACHE_ENDING, FORMAT_1_CACHE_ENDING))


def write(store: Store, stem: str, table: pa.Table) -> None:
    """Write a table to a cache file, whose name in the store is `stem` followed by the ending `.cache`."""
    output = pa.BufferOutputStream()
    with pa.ipc.new_stream(output, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    store.write_self_checked(stem + CACHE_ENDING, output.getvalue().to_pybytes())


def read(store: Store, name: str) -> pa.Table:
    """Return the table in an existing cache file, or raise a DamagedError if the file is damaged."""
    if name.endswith(CACHE_ENDING):
        return pa.ipc.open_stream(store.read_self_checked(name)).read_all()
    with store.open(StoredFile(name, None), whole=True) as file:
        return decoding.read_cache(file)


def find(store: Store, name: str) -> pa.Table | None:
    """Return the table in a cache file, or None if the file is missing or damaged. Damage is logged as a warning."""
    try:
        return read(store, name) if store.exists(name) else None
    except FileNotFoundError:  # Another process has removed the file just now.
        return None
    except DamagedError:
        log.warning("%s is damaged, so the model is asked again", store.locate(name))
        return None
