"""A bucket of compacted lists as an Arrow IPC file."""

from collections.abc import Iterable, Iterator
from itertools import chain
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.lists import packed
from nightfuse.lists.buckets import bucket_of
from nightfuse.store.store import Store

# Ids longer than this, such as URLs, are worth compressing.
_LONG_ID_BYTES = 24


def write(store: Store, folder: str, bucket: int, batches: Iterable[pa.RecordBatch]) -> tuple[str, int]:
    """Returns the file and its decoded size. The name is unique, so attempts of one task cannot collide."""
    name, size, rest = f"{folder}/{bucket:05}-{uuid4().hex[:12]}.arrow", 0, iter(batches)
    first = next(rest, packed.joined([]))
    doc_ids = first["doc_ids"].flatten()
    codec = "lz4" if doc_ids.nbytes > (4 + _LONG_ID_BYTES) * len(doc_ids) else None
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
    with store.create(name) as file, pa.ipc.new_file(file, packed.NARROW, options=options) as writer:
        for batch in filter(len, chain([first], rest)):
            writer.write_batch(packed.narrowed(batch))
            size += batch.nbytes
    return name, size


def read(store: Store, name: str, bucket: int, buckets: int, stored_buckets: int) -> pa.RecordBatch:
    """The lists of one of `buckets` buckets, from the file that holds it, which may hold other buckets too."""
    found = _batches_of(store, name)
    if stored_buckets < buckets:
        found = (batch.filter(bucket_of(batch["query_id"], buckets) == bucket) for batch in found)
    return packed.joined(list(found))


def _batches_of(store: Store, name: str) -> Iterator[pa.RecordBatch]:
    with store.open(name) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        for number in range(reader.num_record_batches):
            yield packed.widened(reader.get_batch(number))


def query_ids_of(store: Store, name: str) -> list[pa.Array]:
    """Each batch's query ids, without reading its lists."""
    with store.open(name) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=[0]))
        return [reader.get_batch(number).column(0) for number in range(reader.num_record_batches)]


def lists_of(store: Store, name: str, query_ids: pa.Array) -> Iterator[pa.RecordBatch]:
    with store.open(name) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        for number, stored in enumerate(query_ids_of(store, name)):
            if (wanted := pc.is_in(stored, query_ids)).true_count:
                yield packed.widened(reader.get_batch(number).filter(wanted))
