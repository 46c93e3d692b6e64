"""Give the tasks of a fusion the block list's filter, without copying the blocked ids into each of them.

Spark's driver holds all pickled tasks at once, and would run out of memory with 100,000 ids in each.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from nightfuse.internal.store.store import Store
from nightfuse.internal.takedowns.block_filter import BlockFilter


@dataclass(frozen=True)
class StoredBlockFilter:
    """A `fusion.kernel.IdFilter` that each process reads from the store once.

    Attributes:
        store: The store that has the block list.
        commit_id: The version of the block list to apply.
        document: The setting `fusion.document`.
    """

    store: Store
    commit_id: int
    document: str | None

    def match_ids(self, doc_ids: pa.Array) -> np.ndarray:
        """Return a boolean for each id, which is True if the id is blocked."""
        return _load_filter(self).match_ids(doc_ids)


@lru_cache(maxsize=1)
def _load_filter(stored: StoredBlockFilter) -> BlockFilter:
    return stored.store.load_block_list(stored.commit_id).build_filter(stored.document, at=stored.commit_id)
