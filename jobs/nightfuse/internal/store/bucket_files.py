"""A bucket of compacted lists as an Arrow IPC file."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.format_1 import decoding
from nightfuse.internal.lists import content_digest, flat, packed
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
_ALL_COLUMNS = pa.ipc.IpcReadOptions(use_threads=False)
_WITHOUT_SCORES = pa.ipc.IpcReadOptions(use_threads=False, included_fields=list(range(len(flat.SCHEMA) - 2)))
_QUERY_IDS = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[0])


class BucketFile(NamedTuple):
    file: StoredFile
    decoded_bytes: int
    content_sum: int


def write(
    store: Store, folder: str, bucket: int, batches: Iterable[tuple[pa.RecordBatch, pa.RecordBatch]]
) -> BucketFile:
    """Each batch comes packed, and in either form. The name is unique, so attempts of one task cannot collide."""
    size, total, output = 0, 0, pa.BufferOutputStream()
    with pa.ipc.new_file(output, flat.SCHEMA, options=_COMPRESSED) as writer:
        for batch, either in batches:
            writer.write_batch(flat.to_flat(either))
            size, total = size + batch.nbytes, total + content_digest.sum_list_hashes(batch)
    return BucketFile(store.write(f"{folder}/{bucket:05}-{uuid4().hex[:12]}.arrow", output.getvalue()), size, total)


def read(store: Store, file: StoredFile, bucket: int = 0, buckets: int = 1, stored_buckets: int = 1) -> pa.RecordBatch:
    return flat.to_packed(read_flat(store, file, bucket, buckets, stored_buckets))


def read_flat(
    store: Store, file: StoredFile, bucket: int, buckets: int, stored_buckets: int, with_scores: bool = True
) -> pa.RecordBatch:
    """The lists of one of `buckets` buckets, from the file that holds it, which may hold other buckets too."""
    with store.open(file, whole=True) as opened:
        reader = pa.ipc.open_file(opened, options=_ALL_COLUMNS)
        found = (_batch(reader, number, file) for number in range(reader.num_record_batches))
        if not with_scores and file.checksum and reader.schema == flat.SCHEMA:
            reader = pa.ipc.open_file(opened, options=_WITHOUT_SCORES)
            found = (flat.add_empty_scores(reader.get_batch(number)) for number in range(reader.num_record_batches))
        if stored_buckets < buckets:
            found = (batch.filter(compute_buckets(batch["query_id"], buckets) == bucket) for batch in found)
        return packed.concat_lists(list(found))


def read_query_ids(store: Store, file: StoredFile) -> list[pa.Array]:
    """Each batch's query ids. They are copied, or they would keep the whole batch in memory."""
    with store.open(file) as opened:
        reader = pa.ipc.open_file(opened, options=_QUERY_IDS)
        return [pa.concat_arrays(_batch(reader, number, file).columns) for number in range(reader.num_record_batches)]


def read_lists_for(store: Store, file: StoredFile, query_ids: pa.Array) -> Iterator[pa.RecordBatch]:
    stored_ids = read_query_ids(store, file)
    with store.open(file) as opened:
        reader = pa.ipc.open_file(opened, options=_ALL_COLUMNS)
        for number, stored in enumerate(stored_ids):
            if (wanted := pc.is_in(stored, query_ids)).true_count:
                yield flat.to_packed(_batch(reader, number, file).filter(wanted))


def _batch(reader: pa.ipc.RecordBatchFileReader, number: int, file: StoredFile) -> pa.RecordBatch:
    return decoding.convert_lists(reader.get_batch(number), has_checksum=file.checksum is not None)
