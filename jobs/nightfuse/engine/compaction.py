"""The compaction job: every model's files are read, shuffled as packed lists, and written a bucket at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from nightfuse import files
from nightfuse.config.ranking import Reading
from nightfuse.dumps import tasks
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.listing import DumpFile
from nightfuse.dumps.merge import MergeCounts, MixedListsError
from nightfuse.dumps.partial_lists import FileSlice, read_slices
from nightfuse.dumps.summary import bad_rows_text, summarize
from nightfuse.engine import exchange, usage
from nightfuse.engine.protocol import Block, Engine
from nightfuse.errors import DumpError
from nightfuse.lists.content import content_of
from nightfuse.store import bucket_files
from nightfuse.store.lists import Compacted
from nightfuse.store.store import Store

_LEAST_TASK_BYTES = 4 << 20
_TASKS_PER_SLOT = 4


@dataclass(frozen=True)
class Dump:
    files: list[DumpFile]
    reading: Reading
    folder: str
    """For its lists, in the store."""


@dataclass(frozen=True)
class Compaction:
    dumps: dict[str, Compacted | DumpError]
    bucket_rows: list[int]
    peak_python: int


@dataclass(frozen=True)
class _Written:
    lists: bucket_files.BucketFile
    counts: MergeCounts
    evidence: Evidence | None
    """From bucket 0."""


def compact(engine: Engine, store: Store, dumps: Mapping[str, Dump], buckets: int) -> Compaction:
    # The tasks stream, so their number follows the cores and the buckets, never the number of files.
    count = max(_TASKS_PER_SLOT * engine.slots(), buckets // 4)
    task_bytes = max(_LEAST_TASK_BYTES, sum(tasks.cost_of(dump.files) for dump in dumps.values()) // count + 1)
    blank = [
        Evidence(dump.reading, sum(not file.is_read_with_another for file in dump.files)) for dump in dumps.values()
    ]
    shares = [
        (number, slices)
        for number, dump in enumerate(dumps.values())
        for slices in tasks.share_out(dump.files, task_bytes) or [[]]
    ]
    senders = [
        partial(_send, task, number, blank[number].reading, slices, buckets)
        for task, (number, slices) in enumerate(shares)
    ]
    folders = [dump.folder for dump in dumps.values()]
    written, peaks = zip(*engine.shuffle(senders, buckets, partial(_write, store, blank, folders)), strict=True)
    return Compaction(
        {name: _outcome(store, dumps[name], of_dump) for name, *of_dump in zip(dumps, *written, strict=True)},
        [sum(one.counts.hits for one in bucket if isinstance(one, _Written)) for bucket in written],
        max(peaks),
    )


def _send(task: int, dump: int, reading: Reading, slices: list[FileSlice], buckets: int) -> Iterator[Block]:
    evidence = Evidence(reading)
    return exchange.send(task, dump, _read(slices, evidence), evidence, buckets)


def _read(slices: list[FileSlice], evidence: Evidence) -> Iterator[pa.RecordBatch]:
    try:
        yield from read_slices(slices, evidence)
    except FileNotFoundError:
        lost = next((one.file.location for one in slices if not files.exists(one.file.location)), "A file")
        raise DumpError(
            f"{lost} is gone, or the executors cannot see it. Under a cluster, dumps must be shared."
        ) from None


def _write(
    store: Store, blank: list[Evidence], folders: list[str], bucket: int, blocks: Iterable[Block]
) -> tuple[list[_Written | DumpError], int]:
    arrivals, results = exchange.Arrivals(blank, blocks), list[_Written | DumpError]()
    for number, folder in enumerate(folders):
        merge = arrivals.take(number)
        try:
            lists = bucket_files.write(store, folder, bucket, merge.lists())
            results.append(_Written(lists, merge.counts, None if bucket else merge.evidence))
        except DumpError as error:
            results.append(error)
    return results, max(usage.peak(), arrivals.senders_peak)


def _outcome(store: Store, dump: Dump, buckets: list[_Written | DumpError]) -> Compacted | DumpError:
    written = []
    for bucket in buckets:
        if isinstance(bucket, MixedListsError):
            return bucket.within(" and ".join(dump.files[number].location for number in bucket.file_numbers))
        if isinstance(bucket, DumpError):
            return bucket
        written.append(bucket)
    stored, evidence = [bucket.lists.file for bucket in written], written[0].evidence
    assert evidence
    store.require_visible(stored)
    text = bad_rows_text(evidence)
    bad_rows = [store.write(f"{dump.folder}/bad_rows.jsonl", text)] if text else []
    summary = summarize(evidence, sum((bucket.counts for bucket in written), MergeCounts()))
    return Compacted(
        summary=summary,
        decoded_bytes=sum(bucket.lists.decoded_bytes for bucket in written),
        buckets=[file.name for file in stored],
        bad_rows=bad_rows[0].name if bad_rows else None,
        checksums={file.name: str(file.checksum) for file in stored + bad_rows},
        content=content_of(sum(bucket.lists.content_sum for bucket in written), summary.scores),
    )
