"""Compaction without Spark. A scratch file stands in for the shuffle, so memory stays flat."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, TypeVar

import pyarrow as pa

from nightfuse.config.ranking import Fusion, Reading, Vote
from nightfuse.dumps import scatter
from nightfuse.dumps.estimate import estimate
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.listing import DumpFile, list_dump
from nightfuse.dumps.merge import MergeCounts, merge
from nightfuse.dumps.partial_lists import FileSlice, read_slices
from nightfuse.dumps.summary import summarize
from nightfuse.errors import DumpError, TransientError
from nightfuse.fusion import kernel
from nightfuse.lists import packed
from nightfuse.store.records import DumpSummary, with_distances

_BUCKET_BYTES = 32 << 20
# Below this, even a hundredfold compression leaves a dump that fits in memory, so it is not sampled.
_SMALL_BYTES = 4 << 20
T = TypeVar("T")


class _Shelf:
    """Blocks of bytes in a scratch file, by bucket."""

    def __init__(self, scratch: IO[bytes], lock: Lock) -> None:
        self._scratch, self._lock = scratch, lock
        self._places: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def put(self, bucket: int, block: bytes | pa.Buffer) -> None:
        with self._lock:
            self._places[bucket].append((self._scratch.seek(0, os.SEEK_END), len(block)))
            self._scratch.write(block)

    def get(self, bucket: int) -> Iterator[bytes]:
        for start, size in self._places[bucket]:
            with self._lock:
                self._scratch.seek(start)
                block = self._scratch.read(size)
            yield block


@dataclass(frozen=True)
class Compacted:
    summary: DumpSummary
    evidence: Evidence
    file_count: int
    buckets: int
    _shelf: _Shelf

    def lists(self, bucket: int) -> pa.RecordBatch:
        blocks = self._shelf.get(bucket)
        return packed.joined([pa.ipc.read_record_batch(pa.py_buffer(block), packed.SCHEMA) for block in blocks])


@contextmanager
def compacted(
    dumps: Mapping[str, tuple[str, Reading]], progress: Callable[[int, int], None] = lambda done, total: None
) -> Iterator[dict[str, Compacted | DumpError]]:
    """Each dump's ranked lists, in the same number of buckets, or the reason for refusing it."""
    listed = {name: _or_refusal(partial(_listed, *dump)) for name, dump in dumps.items()}
    readable = {name: found for name, found in listed.items() if not isinstance(found, DumpError)}
    buckets = 1 << (sum(size for _, size in readable.values()) // _BUCKET_BYTES).bit_length()
    steps, total = iter(range(1, 1 << 62)), sum(len(found) + buckets for found, _ in readable.values())
    with TemporaryFile() as scratch:
        lock, stopping = Lock(), False

        def step(count: int) -> None:
            if stopping:
                raise KeyboardInterrupt
            for _ in range(count):
                progress(min(next(steps), total), total)

        def one(name: str) -> Compacted | DumpError:
            found = listed[name]
            if isinstance(found, DumpError):
                return found
            return _or_refusal(partial(_compact, *dumps[name], found[0], buckets, _Shelf(scratch, lock), step))

        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            try:
                results = dict(zip(dumps, pool.map(one, dumps), strict=True))
            finally:
                stopping = True
        yield results


def _or_refusal(work: Callable[[], T]) -> T | DumpError:
    try:
        return work()
    except DumpError as error:
        return error


def _listed(path: str, reading: Reading) -> tuple[list[DumpFile], int]:
    listing = list_dump(path)
    if listing.unfinished:
        raise DumpError(f"{path} is still being written: it holds {listing.unfinished[0]}.")
    if not listing.files:
        raise DumpError(f"There is no dump at {path}.")
    size = sum(file.size for file in listing.files)
    return listing.files, size if size < _SMALL_BYTES else estimate(listing.files, reading).decoded_bytes


def _compact(
    path: str, reading: Reading, dump: list[DumpFile], buckets: int, shelf: _Shelf, step: Callable[[int], None]
) -> Compacted:
    def parts() -> Iterator[FileSlice]:
        for source, file in enumerate(dump):
            yield FileSlice(file, source)
            step(1)

    evidence, counts = Evidence(), MergeCounts()
    with TemporaryFile() as scratch:
        partials = _Shelf(scratch, Lock())
        for bucket, block in scatter.scatter(read_slices(parts(), reading, evidence), buckets):
            partials.put(bucket, block)
            step(0)
        if list_dump(path).files != dump:
            raise TransientError(f"{path} changed while it was read. Try again when its producer has finished.")
        if evidence.must_reread_by_score:
            return _compact(path, reading.model_copy(update={"order": "score"}), dump, buckets, shelf, step)
        ordering = evidence.ordering(reading, len(dump))
        for bucket in range(buckets):
            blocks = [scatter.decode(block) for block in partials.get(bucket)]
            for batch in merge(blocks, ordering, counts, lambda source: dump[source].location):
                shelf.put(bucket, batch.serialize())
            step(1)
    return Compacted(summarize(evidence, ordering, counts), evidence, len(dump), buckets, shelf)


def fuse(dumps: Mapping[str, Compacted], votes: Mapping[str, Vote], fusion: Fusion) -> Iterator[kernel.Fused]:
    distances = with_distances({name: dump.summary for name, dump in dumps.items()})
    for bucket in range(max((dump.buckets for dump in dumps.values()), default=0)):
        yield from kernel.fuse({name: dump.lists(bucket) for name, dump in dumps.items()}, votes, fusion, distances)
