"""The two small files that the lists of an incremental model have besides their buckets.

An incremental model's dump holds only the queries that were searched again, and its other lists are *carried* over from
the night before. Two things cannot be seen from the lists themselves:

- `Origins` says on which night each list was searched.
- `KnownDocuments` says which documents the corpus has, and which have left it.

Both name a query or a document by its *key*, a 64-bit hash of its id. So they hold no text to be erased.
"""

from dataclasses import dataclass, fields
from typing import Self
from uuid import uuid4

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import deserialize_batch, serialize_batch
from nightfuse.internal.compiled.checks import get_checked_string_buffers
from nightfuse.internal.compiled.id_operations import hash_ids
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

NO_KEYS = np.zeros(0, np.uint64)


def compute_keys(ids: pa.Array) -> np.ndarray:
    """Return the key of each query id or document id."""
    keys = np.empty(len(ids), np.uint64)
    hash_ids(*get_checked_string_buffers(ids), len(ids), keys)
    return keys


def is_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """Return whether each key is one of `sorted_keys`. Unlike `np.isin`, this does not sort its arguments again.

    Example:
        >>> is_among(np.array([9, 3, 4]), np.array([3, 5])).tolist()
        [False, True, False]
    """
    if not len(sorted_keys):
        return np.zeros(len(keys), bool)
    return sorted_keys.take(np.searchsorted(sorted_keys, keys), mode="clip") == keys


@dataclass(frozen=True)
class _StoredArrays:
    """Some NumPy arrays that are stored together, as an Arrow batch of one row."""

    def save(self, store: Store, folder: str) -> StoredFile:
        """Write the arrays to a new file in a folder of the store."""
        columns = {}
        for field in fields(self):
            values = getattr(self, field.name)
            columns[field.name] = pa.LargeListArray.from_arrays([0, len(values)], values)
        return store.write(f"{folder}/{uuid4().hex[:12]}.keys", serialize_batch(pa.record_batch(columns), "zstd"))

    @classmethod
    def load(cls, store: Store, file: StoredFile) -> Self:
        """Read a file that `save` wrote, or raise a DamagedError."""
        with store.open(file, whole=True) as opened:
            batch = deserialize_batch(opened)
            return cls(**{field.name: batch[field.name].flatten().to_numpy().copy() for field in fields(cls)})


@dataclass(frozen=True)
class Origins(_StoredArrays):
    """Where one model's lists for a night come from.

    Attributes:
        queries: The key of each query that has a list, sorted.
        searched_on: For each of those lists, the night whose dump held it, as `date.toordinal` gives it.
    """

    queries: np.ndarray
    searched_on: np.ndarray


@dataclass(frozen=True)
class KnownDocuments(_StoredArrays):
    """The documents that the corpus has had since a model became incremental.

    A hit whose document was never in the corpus is in neither array. It stays in its list, as it would in a full dump.

    Attributes:
        present: The sorted keys of the documents in the night's corpus.
        gone: The sorted keys of those that have left it.
    """

    present: np.ndarray
    gone: np.ndarray

    def after(self, present: np.ndarray) -> "KnownDocuments":
        """Return what is known once the corpus has the documents with these sorted keys."""
        known = np.union1d(self.present, self.gone)
        return KnownDocuments(present, known[~is_among(known, present)])
