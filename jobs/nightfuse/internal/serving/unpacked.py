"""Rankings as uncompressed Arrow that is mapped into memory, where a lookup decodes nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from tempfile import NamedTemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import SortedStringIndex, deserialize_batch, serialize_batch
from nightfuse.internal.lists.buckets import compute_bucket
from nightfuse.internal.store.lookup import FileRankings

_LOOKUPS_BEFORE_UNPACKING = 3


def unpack(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Buffer:
    """From rows that are sorted by query id and rank."""
    rows = pa.concat_batches([pa.RecordBatch.from_pylist([], schema), *batches])
    runs = pc.run_end_encode(rows["query_id"])
    offsets = np.append(np.int32(0), runs.run_ends.to_numpy())
    hits = pa.ListArray.from_arrays(offsets, rows.drop_columns(["query_id"]).to_struct_array())
    return serialize_batch(pa.record_batch({"query_id": runs.values, "hits": hits}))


class UnpackedBucket:
    def __init__(self, content: pa.Buffer) -> None:
        queries, hits = deserialize_batch(content).columns
        self._queries, self._starts = SortedStringIndex(queries), hits.offsets.to_numpy().data
        self._rows = pa.RecordBatch.from_struct_array(hits.values)

    def get(self, query_id: str) -> pa.RecordBatch | None:
        place = self._queries.find_position(query_id)
        return None if place is None else self._rows[self._starts[place] : self._starts[place + 1]]


class UnpackedRankings:
    def __init__(self, buckets: Sequence[UnpackedBucket]) -> None:
        self._buckets = buckets

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        found = {query: self._buckets[compute_bucket(query, len(self._buckets))].get(query) for query in query_ids}
        return {query: rows for query, rows in found.items() if rows}


class WarmingRankings:
    """A bucket that is asked again and again is unpacked into a scratch file. Before that, its Parquet is read."""

    def __init__(self, files: FileRankings) -> None:
        self._files, self._lookups, self._unpacked = files, Counter[int](), dict[int, UnpackedBucket]()

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        found, cold = {}, {}
        for query in query_ids:
            bucket = compute_bucket(query, len(self._files.release.files))
            if bucket not in self._unpacked:
                cold[query] = bucket
            elif rows := self._unpacked[bucket].get(query):
                found[query] = rows
        for bucket in set(cold.values()):
            self._lookups[bucket] += 1
            if self._lookups[bucket] == _LOOKUPS_BEFORE_UNPACKING:
                self._unpack(bucket)
        return found | self._files.get(cold) if cold else found

    def _unpack(self, bucket: int) -> None:
        content = unpack(self._files.read_bucket(bucket), self._files.schema)
        with suppress(OSError), NamedTemporaryFile(prefix="nightfuse-") as file:  # a full disk only makes it slower
            file.write(content)
            file.flush()
            self._unpacked[bucket] = UnpackedBucket(map_into_memory(file.name))


def map_into_memory(path: str) -> pa.Buffer:
    """It outlasts the file's name, and holds no descriptor."""
    with pa.memory_map(path) as file:
        return file.read_buffer()
