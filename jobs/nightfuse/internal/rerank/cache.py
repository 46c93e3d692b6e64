"""A cache of model scores in the store, so that an unchanged pair of a question and a text is paid for only once.

Rerankers and `nightfuse judge` use it. Each combination of method, model, endpoint and version has a folder of Arrow
files, which map a hash of a pair to its score. Writers need no lock: they only add files, and a file is removed only
after it has been merged into a new one.

Format 1 is the format of the files that version 0.1.0 wrote, which have no checksums.
"""

import hashlib
from collections.abc import Iterable, Mapping
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.config.endpoints import ModelEndpoint, Rerank
from nightfuse.internal.rerank.scoring import Pair
from nightfuse.internal.store import model_caches
from nightfuse.internal.store.records import digest
from nightfuse.internal.store.store import Store

_KEY_BYTES = 16
_KEY_TYPE = pa.binary(_KEY_BYTES)
_SCHEMA = pa.schema({"key": _KEY_TYPE, "score": pa.float64()})
# A merge reads all its files into memory, so it takes at most 1,000 files of under 8 MiB each.
_SMALL_FILE_BYTES = 8 << 20
_FILES_PER_MERGE = 1000


class ScoreCache:
    """The cached scores of one model under one prompt.

    Args:
        store: The store that holds the cache.
        settings: The model, and its endpoint if it is remote.
        method: The name of what asks for the scores, such as a reranker.
        version: The version of that method and its prompt. Scores of another version are not used.
    """

    def __init__(self, store: Store, settings: ModelEndpoint, method: str, version: int) -> None:
        self._store = store
        self._folder = store.rerank_cache(digest([method, settings.identity, settings.endpoint, version]))

    @classmethod
    def from_settings(cls, store: Store, settings: Rerank) -> "ScoreCache | None":
        """Return a reranker's cache, or None for a built-in reranker without a model, whose scores are cheap."""
        if not settings.model and not settings.custom:
            return None
        return cls(store, settings, settings.method, settings.method_info.version)

    def get(self, pairs: Iterable[Pair]) -> dict[Pair, float]:
        """Return the scores of those pairs that are in the cache. A damaged file is skipped."""
        pair_by_key = {hash_pair(pair): pair for pair in pairs}
        wanted_keys = pa.array(list(pair_by_key), _KEY_TYPE)
        scores = {}
        visited_files: set[str] = set()
        # The folder is listed twice, because a file that vanishes during the first pass was merged into a new one.
        for _ in range(2):
            for name in self._list_file_sizes().keys() - visited_files:
                visited_files.add(name)
                table = model_caches.find(self._store, name)
                if table:
                    for row in table.filter(pc.is_in(table["key"], wanted_keys)).to_pylist():
                        scores[pair_by_key[row["key"]]] = row["score"]
        return scores

    def put(self, scores: Mapping[Pair, float]) -> None:
        """Add scores to the cache, as one new file."""
        if scores:
            keys = [hash_pair(pair) for pair in scores]
            self._write_file(pa.table([keys, list(scores.values())], schema=_SCHEMA))

    def merge_small_files(self) -> None:
        """Merge the many small files that `put` leaves into a few, so that the next `get` is fast."""
        small_files = [name for name, size in self._list_file_sizes().items() if size < _SMALL_FILE_BYTES]
        # The range stops one short, because a last file on its own has nothing to be merged with.
        for start in range(0, len(small_files) - 1, _FILES_PER_MERGE):
            self._merge_files(small_files[start : start + _FILES_PER_MERGE])

    def _merge_files(self, names: list[str]) -> None:
        intact_tables = {}
        for name in names:
            table = model_caches.find(self._store, name)
            if table:
                intact_tables[name] = table
        if len(intact_tables) > 1:
            self._write_file(pa.concat_tables(intact_tables.values()))
            for name in intact_tables:
                self._store.delete(name)

    def _list_file_sizes(self) -> dict[str, int]:
        endings = (model_caches.CACHE_ENDING, model_caches.FORMAT_1_CACHE_ENDING)
        entries = self._store.list_files(self._folder)
        return {name: entry.size for name, entry in entries.items() if name.endswith(endings)}

    def _write_file(self, table: pa.Table) -> None:
        model_caches.write(self._store, f"{self._folder}/{uuid4().hex}", table)


def hash_pair(pair: Pair) -> bytes:
    """Return a pair's key. The question's length is hashed too, so that ("ab", "c") differs from ("a", "bc")."""
    question, text = pair
    return hashlib.sha256(f"{len(question)} {question}{text}".encode()).digest()[:_KEY_BYTES]
