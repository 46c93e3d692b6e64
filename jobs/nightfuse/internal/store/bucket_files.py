"""A bucket of compacted lists as an Arrow IPC file."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.errors import DamagedError
from nightfuse.internal.arrays import compute_positions
from nightfuse.internal.lists import content_digest, flat, packed
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store.checksums import compute_checksum
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
# Packed lists and a column of single-precision scores. A batch holds null in those that it can do without.
_FORMAT_1 = [*packed.SCHEMA.types, pa.list_(pa.float32())]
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
    batch = reader.get_batch(number)
    if file.checksum is None:
        _validate(batch)
    return _of_format_1(batch) if batch.schema.types == _FORMAT_1 else batch


def _of_format_1(lists: pa.RecordBatch) -> pa.RecordBatch:
    lengths, doc_ids = packed.count_hits_per_list(lists), lists.column(1).flatten()
    ranks, *scores = (None if column.null_count else column.flatten().to_numpy() for column in lists.columns[2:])
    held = next((each.astype(np.float64) for each in scores if each is not None), np.full(len(doc_ids), np.nan))
    return packed.pack_lists(
        lists.column(0), lengths, doc_ids, compute_positions(lengths) if ranks is None else ranks, held
    )


def _validate(batch: pa.RecordBatch) -> None:
    """All that can be known of a batch without a checksum. Offsets that point astray would crash the process."""
    batch.validate(full=True)
    query_ids, types = batch.column(0), batch.schema.types
    is_sound = types in (_FORMAT_1, flat.SCHEMA.types, [pa.string()]) and not query_ids.null_count
    is_sound = is_sound and not pc.greater_equal(query_ids[:-1], query_ids[1:]).true_count
    if is_sound and types == _FORMAT_1:
        lengths = packed.count_hits_per_list(batch)
        for column in (column for column in batch.columns[1:] if column.null_count < len(column)):
            is_sound &= not column.null_count and not column.flatten().null_count
            is_sound &= np.array_equal(np.diff(column.offsets.to_numpy()), lengths)
    if is_sound and len(types) > 1:
        lists = _of_format_1(batch) if types == _FORMAT_1 else flat.to_packed(batch)
        lists.validate(full=True)
        is_sound = lists["ranks"].flatten().to_numpy().min(initial=1) >= 1
    if not is_sound:
        raise ValueError("not packed lists")


def add_checksums(store: Store, lists: CompactedLists) -> CompactedLists:
    """Lists of format 1, validated, with the checksums and the content that they have now."""
    if lists.content:
        return lists
    hits, total = 0, 0
    for number, file in enumerate(lists.bucket_files):
        batch = read(store, file)
        if (compute_buckets(batch["query_id"], len(lists.buckets)) != number).any():
            raise DamagedError.for_file(store.locate(file.name))
        hits, total = hits + packed.count_hits_per_list(batch).sum(), total + content_digest.sum_list_hashes(batch)
    if hits != lists.summary.rows_kept:
        raise DamagedError.for_file(
            store.locate(lists.buckets[0].rpartition("/")[0]), "does not hold the hits that it should"
        )
    sums = {}
    for file in lists.files:
        with store.open(file, whole=True) as opened:
            sums[file.name] = compute_checksum(opened.read_buffer())
    return lists.model_copy(
        update={"checksums": sums, "content": content_digest.format_content_digest(total, lists.summary.scores)}
    )


def require_intact(store: Store, lists: CompactedLists) -> None:
    if lists.content:
        store.require_intact(lists.files)
    else:
        add_checksums(store, lists)
