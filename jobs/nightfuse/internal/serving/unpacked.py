"""Hold rankings in a form in which a lookup decodes nothing.

`tracker` and `local_copy` serve lookups from this form. The Delta table has a Parquet file for each bucket, which is a
group of queries chosen by a hash of their ids. Reading one query from Parquet means decoding a whole row group. To
*unpack* a bucket is to rewrite it as uncompressed Arrow, with one row for each query. That file is mapped into memory,
so a lookup is only a binary search and a slice.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from tempfile import NamedTemporaryFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import SortedStringIndex, concat_batches, deserialize_batch, serialize_batch
from nightfuse.internal.lists.buckets import compute_bucket
from nightfuse.internal.store.lookup import FileRankings

# Unpacking reads the whole bucket, which would be wasted on a command that looks up only a query or two.
_LOOKUPS_BEFORE_UNPACKING = 3


def unpack(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> pa.Buffer:
    """Convert a bucket's rows to the bytes that `UnpackedBucket` reads.

    Args:
        batches: The rows, sorted by query id and then by rank.
        schema: The rows' schema, which is needed for a bucket without rows.

    Returns:
        An Arrow stream with a row for each query, and the columns `query_id` and `hits`.

    Example:
        >>> rows = pa.record_batch({"query_id": ["q1", "q1", "q2"], "doc_id": ["a", "b", "c"]})
        >>> UnpackedBucket(unpack([rows], rows.schema)).get("q1").to_pydict()
        {'doc_id': ['a', 'b']}
    """
    rows = concat_batches([pa.RecordBatch.from_pylist([], schema), *batches])
    queries = pc.run_end_encode(rows["query_id"])
    offsets = np.append(np.int32(0), queries.run_ends.to_numpy())
    hits = pa.ListArray.from_arrays(offsets, rows.drop_columns(["query_id"]).to_struct_array())
    return serialize_batch(pa.record_batch({"query_id": queries.values, "hits": hits}))


def map_into_memory(path: str) -> pa.Buffer:
    """Map a file into memory. The buffer stays valid after the file is deleted, and holds no file descriptor."""
    with pa.memory_map(path) as file:
        return file.read_buffer()


class UnpackedBucket:
    """One bucket's rankings, read from the bytes that `unpack` made."""

    def __init__(self, content: pa.Buffer) -> None:
        query_ids, hits = deserialize_batch(content).columns
        self._query_ids = SortedStringIndex(query_ids)
        # Indexing a memoryview gives plain ints, which is faster than indexing the NumPy array.
        self._offsets = hits.offsets.to_numpy().data
        self._rows = pa.RecordBatch.from_struct_array(hits.values)

    def get(self, query_id: str) -> pa.RecordBatch | None:
        """Return a query's rows without copying them, or None if it has none."""
        position = self._query_ids.find_position(query_id)
        if position is None:
            return None
        return self._rows[self._offsets[position] : self._offsets[position + 1]]


class UnpackedRankings:
    """A release's rankings with every bucket unpacked, as a local copy holds them.

    Args:
        buckets: All buckets, in the order of their numbers.
    """

    def __init__(self, buckets: Sequence[UnpackedBucket]) -> None:
        self._buckets = buckets

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        """Return the rows of each query that has any."""
        rows_by_id = {}
        for query_id in query_ids:
            rows = self._buckets[compute_bucket(query_id, len(self._buckets))].get(query_id)
            if rows is not None:
                rows_by_id[query_id] = rows
        return rows_by_id


class WarmingRankings:
    """A release's rankings that are read from the store at first, and get faster with use.

    Once a bucket has been needed `_LOOKUPS_BEFORE_UNPACKING` times, it is unpacked into a temporary file.

    Args:
        stored: The release's Parquet files.
    """

    def __init__(self, stored: FileRankings) -> None:
        self._stored = stored
        self._bucket_count = len(stored.release.files)
        self._lookups_by_bucket = Counter[int]()
        self._unpacked: dict[int, UnpackedBucket] = {}

    def get(self, query_ids: Iterable[str]) -> dict[str, pa.RecordBatch]:
        """Return the rows of each query that has any."""
        rows_by_id = {}
        cold_bucket_by_id = {}
        for query_id in query_ids:
            bucket = compute_bucket(query_id, self._bucket_count)
            if bucket in self._unpacked:
                rows = self._unpacked[bucket].get(query_id)
                if rows is not None:
                    rows_by_id[query_id] = rows
            else:
                cold_bucket_by_id[query_id] = bucket
        if cold_bucket_by_id:
            for bucket in set(cold_bucket_by_id.values()):
                self._count_lookup(bucket)
            rows_by_id.update(self._stored.get(cold_bucket_by_id.keys()))
        return rows_by_id

    def _count_lookup(self, bucket: int) -> None:
        """Count one lookup in a bucket that is not unpacked, and unpack the bucket when it has had enough."""
        self._lookups_by_bucket[bucket] += 1
        # The test is for equality, so that a bucket that could not be unpacked is not tried again at every lookup.
        if self._lookups_by_bucket[bucket] == _LOOKUPS_BEFORE_UNPACKING:
            content = unpack(self._stored.read_bucket(bucket), self._stored.schema)
            # If the disk is full, lookups go on reading the Parquet file, which is only slower.
            with suppress(OSError), NamedTemporaryFile(prefix="nightfuse-") as file:
                file.write(content)
                file.flush()
                self._unpacked[bucket] = UnpackedBucket(map_into_memory(file.name))
