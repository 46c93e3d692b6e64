"""One model's compacted lists for one night: an Arrow file for each bucket, and a record that names them."""

from datetime import date, datetime

from nightfuse import files
from nightfuse.config.ranking import Reading
from nightfuse.store.records import DumpSummary, Record


class Inputs(Record):
    path: str
    files: int
    bytes: int
    fingerprint: str
    """Of each file's name, size and times."""
    as_written: str
    """The same without the time of the last change of status, which `chmod` moves too."""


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


def file_for(lists: Lists, bucket: int) -> str:
    return lists.buckets[bucket % len(lists.buckets)]
