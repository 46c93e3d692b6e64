"""Write and read the Arrow IPC files that hold compacted lists.

Compaction rewrites a model's dump (its files of hits for one night) into these files, and the fusion job reads them. A
*list* is the model's hits for one query, and a *bucket* is a group of queries chosen by a hash of their ids.

Each file holds one model's lists for one bucket of queries, sorted by query id. A list is one row, in one of two
layouts. The *packed* layout has list columns of doc ids, ranks and scores, and is the easier one to compute with. The
*flat* layout, which `lists.flat` describes, is smaller and is the one that is stored.

Bucket counts are powers of two, and a job may use more buckets than a dump was compacted into. One file then holds
several of the job's buckets, and the readers here pick out the one that is wanted.

Every reader raises a `DamagedError` if its file is missing or damaged.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.format_1 import decoding
from nightfuse.internal.lists import content_digest, flat, packed
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

# The flat layout starts with the query id, and ends with its two columns of scores.
_SCORE_COLUMN_COUNT = 2
_COLUMNS_BEFORE_SCORES = list(range(len(flat.SCHEMA) - _SCORE_COLUMN_COUNT))

# Arrow's own threads are off, because the engine already runs tasks in parallel.
_WRITE_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_READ_ALL_COLUMNS = pa.ipc.IpcReadOptions(use_threads=False)
_READ_WITHOUT_SCORES = pa.ipc.IpcReadOptions(use_threads=False, included_fields=_COLUMNS_BEFORE_SCORES)
_READ_QUERY_IDS = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[0])


class BucketFile(NamedTuple):
    """A bucket's file that has just been written.

    Attributes:
        file: The file's name and checksum.
        decoded_bytes: The memory that its lists take in the packed layout.
        content_sum: The sum of its lists' hashes. The sums of all buckets add up to the dump's digest
            (`lists.content_digest`).
    """

    file: StoredFile
    decoded_bytes: int
    content_sum: int


def write(
    store: Store,
    folder: str,
    bucket: int,
    batches: Iterable[tuple[pa.RecordBatch, pa.RecordBatch]],
    select: Callable[[pa.RecordBatch], pa.RecordBatch] = lambda lists: lists,
) -> BucketFile:
    """Write one bucket's lists to a new file. Its name is unique, so that two attempts of a task cannot collide.

    Args:
        store: The store to write to.
        folder: The folder of the compacted lists, relative to the store.
        bucket: The bucket's number.
        batches: Pairs that hold the same lists twice. The first batch is packed, and is measured and hashed. The second
            is written. It may be in either layout, so that lists which are flat already need no conversion.
        select: Returns those lists of a batch that may be stored. The others are still hashed, so that the digest of
            a dump does not change when one of its queries is erased.
    """
    decoded_bytes = 0
    content_sum = 0

    def measure_and_flatten() -> Iterator[pa.RecordBatch]:
        nonlocal decoded_bytes, content_sum
        for packed_lists, lists_to_write in batches:
            decoded_bytes += packed_lists.nbytes
            content_sum += content_digest.sum_list_hashes(packed_lists)
            selected = select(lists_to_write)
            if len(selected):
                yield flat.to_flat(selected)

    file = write_flat(store, folder, bucket, measure_and_flatten())
    return BucketFile(file, decoded_bytes, content_sum)


def write_flat(store: Store, folder: str, bucket: int, batches: Iterable[pa.RecordBatch]) -> StoredFile:
    """Write one bucket's flat lists as `write` does, but without measuring or hashing them."""
    output = pa.BufferOutputStream()
    with pa.ipc.new_file(output, flat.SCHEMA, options=_WRITE_COMPRESSED) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return store.write(f"{folder}/{bucket:05}-{uuid4().hex[:12]}.arrow", output.getvalue())


def rewrite(
    store: Store, file: StoredFile, bucket: int, select: Callable[[pa.RecordBatch], pa.RecordBatch]
) -> StoredFile:
    """Write those of a file's lists that `select` returns to a new file beside it."""
    with store.open(file, whole=True) as opened:
        reader = pa.ipc.open_file(opened, options=_READ_ALL_COLUMNS)
        batches = [_read_batch(reader, number, file) for number in range(reader.num_record_batches)]
    folder = file.name.rpartition("/")[0]
    return write(store, folder, bucket, ((flat.to_packed(batch), batch) for batch in batches), select).file


def read(store: Store, file: StoredFile, bucket: int = 0, buckets: int = 1, stored_buckets: int = 1) -> pa.RecordBatch:
    """Return a file's lists in the packed layout: all of them by default, or one bucket as in `read_flat`."""
    return flat.to_packed(read_flat(store, file, bucket, buckets, stored_buckets))


def read_flat(
    store: Store, file: StoredFile, bucket: int, buckets: int, stored_buckets: int, with_scores: bool = True
) -> pa.RecordBatch:
    """Return one bucket's lists in their stored layout. That is flat, except in some files from version 0.1.0.

    Args:
        store: The store that has the file.
        file: The file that holds the bucket.
        bucket: The number of the wanted bucket, out of `buckets`.
        buckets: The number of buckets that the caller divides the queries into.
        stored_buckets: The number of buckets that the dump was compacted into. If it is less than `buckets`, the file
            also holds the lists of other buckets, which are left out.
        with_scores: Whether the caller needs the scores. If not, they may be left empty, which saves decompressing
            them.
    """
    with store.open(file, whole=True) as opened:
        reader = pa.ipc.open_file(opened, options=_READ_ALL_COLUMNS)
        batch_numbers = range(reader.num_record_batches)
        # A file without a checksum is validated instead, which needs all of its columns.
        if not with_scores and file.checksum and reader.schema == flat.SCHEMA:
            reader = pa.ipc.open_file(opened, options=_READ_WITHOUT_SCORES)
            batches = (flat.add_empty_scores(reader.get_batch(number)) for number in batch_numbers)
        else:
            batches = (_read_batch(reader, number, file) for number in batch_numbers)
        if stored_buckets < buckets:
            batches = (batch.filter(compute_buckets(batch["query_id"], buckets) == bucket) for batch in batches)
        return packed.concat_lists(list(batches))


def read_query_ids(store: Store, file: StoredFile) -> list[pa.Array]:
    """Return a file's query ids, as one array for each of its batches."""
    # Arrow reads all of a batch's bytes even for one column, so the file may as well be fetched in one request.
    with store.open(file, whole=True) as opened:
        return _decode_query_ids(opened, file)


def read_lists_for(store: Store, file: StoredFile, query_ids: pa.Array) -> Iterator[pa.RecordBatch]:
    """Yield the packed lists that a file has for these queries, decoding only the batches that hold one of them."""
    with store.open(file, whole=True) as opened:
        ids_by_batch = _decode_query_ids(opened, file)
        reader = pa.ipc.open_file(opened, options=_READ_ALL_COLUMNS)
        for number, ids_in_batch in enumerate(ids_by_batch):
            is_wanted = pc.is_in(ids_in_batch, query_ids)
            if is_wanted.true_count:
                yield flat.to_packed(_read_batch(reader, number, file).filter(is_wanted))


def _decode_query_ids(opened: pa.NativeFile, file: StoredFile) -> list[pa.Array]:
    reader = pa.ipc.open_file(opened, options=_READ_QUERY_IDS)
    batches = (_read_batch(reader, number, file) for number in range(reader.num_record_batches))
    # Concatenating copies the ids, which would otherwise keep the bytes of the whole file in memory.
    return [pa.concat_arrays(batch.columns) for batch in batches]


def _read_batch(reader: pa.ipc.RecordBatchFileReader, number: int, file: StoredFile) -> pa.RecordBatch:
    """Read one batch. If version 0.1.0 wrote the file (see `format_1`), the batch is also validated and converted."""
    return decoding.convert_lists(reader.get_batch(number), has_checksum=file.checksum is not None)
