"""One model's compacted lists for one night: an Arrow file for each bucket, and a record that names them."""

from collections.abc import Iterable
from datetime import date, datetime
from uuid import uuid4

import pyarrow as pa

from nightfuse import files
from nightfuse.fusion import lists as packed
from nightfuse.fusion.buckets import bucket_of
from nightfuse.records import DumpSummary, Record
from nightfuse.settings import Reading


class Inputs(Record):
    path: str
    files: int
    bytes: int
    fingerprint: str
    """Of each file's name, size and times."""


class Lists(Record):
    id: str
    created_at: datetime
    inputs: Inputs
    reading: Reading
    reader_version: int
    summary: DumpSummary
    decoded_bytes: int
    buckets: list[str]
    """Each bucket's file, relative to the store."""
    bad_rows: str | None

    @property
    def files(self) -> list[str]:
        return [*self.buckets, *filter(None, [self.bad_rows])]


def folder(night: date, model: str) -> str:
    return f"lists/{night}/{model}"


def record_location(store: str, night: date, model: str, lists_id: str) -> str:
    return f"{store}/{folder(night, model)}/{lists_id}.json"


def kept(store: str, night: date, model: str) -> list[Lists]:
    """The model's compactions of that night, newest first."""
    home = f"{store}/{folder(night, model)}"
    names = [name for name in files.listing(home, recursive=False) if name.endswith(".json")]
    found = filter(None, (Lists.find(f"{home}/{name}") for name in names))
    return sorted(found, key=lambda lists: lists.created_at, reverse=True)


def is_whole(store: str, lists: Lists) -> bool:
    return not files.missing(store, lists.buckets)


def write_bucket(store: str, home: str, bucket: int, batches: Iterable[pa.RecordBatch]) -> tuple[str, int]:
    """Returns the file and its decoded size. The name is unique, so attempts of one task cannot collide."""
    name, size = f"{home}/{bucket:05}-{uuid4().hex[:12]}.arrow", 0
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with files.create(f"{store}/{name}") as file, pa.ipc.new_file(file, packed.SCHEMA, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
            size += batch.nbytes
    return name, size


def file_for(lists: Lists, bucket: int) -> str:
    return lists.buckets[bucket % len(lists.buckets)]


def read_bucket(location: str, bucket: int, buckets: int, stored_buckets: int) -> pa.RecordBatch:
    """The lists of one of `buckets` buckets, from the file that holds it, which may hold other buckets too."""
    with files.open_file(location) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        batches = (reader.get_batch(number) for number in range(reader.num_record_batches))
        if stored_buckets < buckets:
            batches = (batch.filter(bucket_of(batch["query_id"], buckets) == bucket) for batch in batches)
        return packed.joined(list(batches))
