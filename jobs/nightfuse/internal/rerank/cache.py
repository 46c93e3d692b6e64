"""Model scores, kept in the store by texts, model and prompt, so that an unchanged pair is paid for once."""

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

_SCHEMA = pa.schema({"key": pa.binary(16), "score": pa.float64()})
_SMALL_BYTES = 8 << 20


def _key(pair: Pair) -> bytes:
    return hashlib.sha256(f"{len(pair[0])} {pair[0]}{pair[1]}".encode()).digest()[:16]


class ScoreCache:
    """Files are only added, or merged into a new one before they are removed, so writers need no lock."""

    def __init__(self, store: Store, settings: ModelEndpoint, method: str, version: int) -> None:
        model = [method, settings.identity, settings.endpoint, version]
        self._store, self._folder = store, store.rerank_cache(digest(model))

    @classmethod
    def from_settings(cls, store: Store, settings: Rerank) -> "ScoreCache | None":
        return cls(store, settings, settings.method, settings.method_info.version) if settings.model else None

    def _names(self) -> dict[str, int]:
        found = self._store.list_files(self._folder)
        return {
            name: entry.size
            for name, entry in found.items()
            if name.endswith((model_caches.SEALED, model_caches.UNSEALED))
        }

    def _write(self, table: pa.Table) -> None:
        model_caches.write(self._store, f"{self._folder}/{uuid4().hex}", table)

    def get(self, pairs: Iterable[Pair]) -> dict[Pair, float]:
        wanted = {_key(pair): pair for pair in pairs}
        keys, found, seen = pa.array(list(wanted), pa.binary(16)), {}, set[str]()
        # Listed again, since a file that vanished meanwhile was merged into a new one.
        for _ in range(2):
            for name in self._names().keys() - seen:
                seen.add(name)
                if table := model_caches.find(self._store, name):
                    for row in table.filter(pc.is_in(table["key"], keys)).to_pylist():
                        found[wanted[row["key"]]] = row["score"]
        return found

    def put(self, scores: Mapping[Pair, float]) -> None:
        if scores:
            self._write(pa.table([list(map(_key, scores)), list(scores.values())], schema=_SCHEMA))

    def merge_small_files(self) -> None:
        small = [name for name, size in self._names().items() if size < _SMALL_BYTES]
        for start in range(0, len(small) - 1, 1000):
            sound = {
                name: table for name in small[start : start + 1000] if (table := model_caches.find(self._store, name))
            }
            if len(sound) > 1:
                self._write(pa.concat_tables(sound.values()))
                for name in sound:
                    self._store.delete(name)
