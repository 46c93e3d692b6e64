"""Model scores, kept in the store by texts, model and prompt, so that an unchanged pair is paid for once."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.config.models import Rerank
from nightfuse.rerank.scoring import RERANK_VERSION
from nightfuse.store.records import digest
from nightfuse.store.store import Store

Pair = tuple[str, str]
_SCHEMA = pa.schema({"key": pa.binary(16), "score": pa.float64()})
_SMALL_BYTES = 8 << 20


def _key(pair: Pair) -> bytes:
    return hashlib.sha256(f"{len(pair[0])} {pair[0]}{pair[1]}".encode()).digest()[:16]


class Cache:
    """Files are only added, or merged into a new one before they are removed, so writers need no lock."""

    def __init__(self, store: Store, settings: Rerank) -> None:
        model = [settings.method, settings.identity, settings.endpoint, RERANK_VERSION]
        self._store, self._folder = store, store.rerank_cache(digest(model))

    def _names(self) -> dict[str, int]:
        return {
            name: entry.size for name, entry in self._store.listing(self._folder).items() if name.endswith(".arrow")
        }

    def _batches(self, name: str) -> Iterator[pa.RecordBatch]:
        with suppress(FileNotFoundError), self._store.open(f"{self._folder}/{name}") as file:
            yield from pa.ipc.open_stream(file)

    def _write(self, batches: Iterable[pa.RecordBatch]) -> None:
        with (
            self._store.create(f"{self._folder}/{uuid4().hex}.arrow") as file,
            pa.ipc.new_stream(file, _SCHEMA) as writer,
        ):
            for batch in batches:
                writer.write_batch(batch)

    def get(self, pairs: Iterable[Pair]) -> dict[Pair, float]:
        wanted = {_key(pair): pair for pair in pairs}
        keys, found, seen = pa.array(list(wanted), pa.binary(16)), {}, set[str]()
        # Listed again, since a file that vanished meanwhile was merged into a new one.
        for _ in range(2):
            for name in self._names().keys() - seen:
                seen.add(name)
                for batch in self._batches(name):
                    for row in batch.filter(pc.is_in(batch["key"], keys)).to_pylist():
                        found[wanted[row["key"]]] = row["score"]
        return found

    def put(self, scores: Mapping[Pair, float]) -> None:
        if scores:
            self._write([pa.record_batch([list(map(_key, scores)), list(scores.values())], schema=_SCHEMA)])

    def merge(self) -> None:
        small = [name for name, size in self._names().items() if size < _SMALL_BYTES]
        for start in range(0, len(small) - 1, 1000):
            names = small[start : start + 1000]
            batches = [batch for name in names for batch in self._batches(name)]
            self._write(pa.Table.from_batches(batches, _SCHEMA).combine_chunks().to_batches())
            for name in names:
                self._store.delete(f"{self._folder}/{name}")
