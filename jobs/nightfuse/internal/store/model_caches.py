"""A table of what a model has answered. It can always be asked again, so a damaged file is only a miss."""

import logging
from contextlib import suppress

import numpy as np
import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

log = logging.getLogger("nightfuse.store")
SEALED, UNSEALED = ".cache", ".arrow"
"""The endings. Format 1 has the second."""


def write(store: Store, stem: str, table: pa.Table) -> None:
    output = pa.BufferOutputStream()
    with pa.ipc.new_stream(output, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    store.write_self_checked(stem + SEALED, output.getvalue().to_pybytes())


def read(store: Store, name: str) -> pa.Table:
    if name.endswith(SEALED):
        return pa.ipc.open_stream(store.read_self_checked(name)).read_all()
    with store.open(StoredFile(name, None), whole=True) as file:
        table = (pa.ipc.open_file if file.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream)(file).read_all()
        table.validate(full=True)
        answers = table.column(1).combine_chunks()
        if table.schema.names == ["key", "vector"]:
            is_plausible = np.abs(answers.flatten().to_numpy()) <= 1.001
        else:
            is_plausible = np.abs(table.select(["key", "score"])["score"].cast(pa.float64()).to_numpy()) < 1e6
        if not is_plausible.all():
            raise DamagedError.for_file(store.locate(name))
        return table


def find(store: Store, name: str) -> pa.Table | None:
    try:
        with suppress(FileNotFoundError):
            return read(store, name) if store.exists(name) else None
    except DamagedError:
        log.warning("%s is damaged, so the model is asked again", store.locate(name))
    return None
