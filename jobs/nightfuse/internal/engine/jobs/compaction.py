"""The compaction job: every model's files are read, shuffled as packed lists, and written a bucket at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from nightfuse.errors import DumpError
from nightfuse.internal import files
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.compaction import task_planning
from nightfuse.internal.dumps.compaction.merge import MergeCounts, MixedListsError
from nightfuse.internal.dumps.compaction.partial_lists import FileSlice, read_slices
from nightfuse.internal.dumps.compaction.summary import serialize_bad_rows, summarize_dump
from nightfuse.internal.dumps.discovery.listing import DumpFile
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.jobs import compaction_shuffle
from nightfuse.internal.engine.protocol import Engine, Packet
from nightfuse.internal.lists.content_digest import format_content_digest
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.store import Store

_LEAST_TASK_BYTES = 4 << 20
_TASKS_PER_SLOT = 4


@dataclass(frozen=True)
class DumpToCompact:
    files: list[DumpFile]
    read_options: ReadOptions
    folder: str
    """For its lists, in the store."""


@dataclass(frozen=True)
class CompactionJobResult:
    dumps: dict[str, CompactionResult | DumpError]
    bucket_rows: list[int]
    peak_python_mib: int


@dataclass(frozen=True)
class _Written:
    lists: bucket_files.BucketFile
    counts: MergeCounts
    evidence: DumpEvidence | None
    """From bucket 0."""


def compact_dumps(
    engine: Engine, store: Store, dumps: Mapping[str, DumpToCompact], buckets: int
) -> CompactionJobResult:
    # The tasks stream, so their number follows the cores and the buckets, never the number of files.
    count = max(_TASKS_PER_SLOT * engine.count_task_slots(), buckets // 4)
    task_bytes = max(
        _LEAST_TASK_BYTES, sum(task_planning.estimate_read_cost(dump.files) for dump in dumps.values()) // count + 1
    )
    blank = [
        DumpEvidence(dump.read_options, sum(not file.is_companion_array for file in dump.files))
        for dump in dumps.values()
    ]
    shares = [
        (number, slices)
        for number, dump in enumerate(dumps.values())
        for slices in task_planning.assign_files_to_tasks(dump.files, task_bytes) or [[]]
    ]
    senders = [
        partial(_send, task, number, blank[number].read_options, slices, buckets)
        for task, (number, slices) in enumerate(shares)
    ]
    folders = [dump.folder for dump in dumps.values()]
    written, peaks = zip(*engine.shuffle(senders, buckets, partial(_write, store, blank, folders)), strict=True)
    return CompactionJobResult(
        {name: _outcome(store, dumps[name], of_dump) for name, *of_dump in zip(dumps, *written, strict=True)},
        [sum(one.counts.hits for one in bucket if isinstance(one, _Written)) for bucket in written],
        max(peaks),
    )


def _send(task: int, dump: int, read_options: ReadOptions, slices: list[FileSlice], buckets: int) -> Iterator[Packet]:
    evidence = DumpEvidence(read_options)
    return compaction_shuffle.send_partial_lists(task, dump, _read(slices, evidence), evidence, buckets)


def _read(slices: list[FileSlice], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    try:
        yield from read_slices(slices, evidence)
    except FileNotFoundError:
        lost = next((one.file.location for one in slices if not files.exists(one.file.location)), "A file")
        raise DumpError(
            f"{lost} is gone, or the executors cannot see it. Under a cluster, dumps must be shared."
        ) from None


def _write(
    store: Store, blank: list[DumpEvidence], folders: list[str], bucket: int, blocks: Iterable[Packet]
) -> tuple[list[_Written | DumpError], int]:
    arrivals, results = compaction_shuffle.ReceivedPackets(blank, blocks), list[_Written | DumpError]()
    for number, folder in enumerate(folders):
        merge = arrivals.pop_merge(number)
        try:
            lists = bucket_files.write(store, folder, bucket, merge.merge_lists())
            results.append(_Written(lists, merge.counts, None if bucket else merge.evidence))
        except DumpError as error:
            results.append(error)
    return results, max(usage.peak(), arrivals.senders_peak)


def _outcome(store: Store, dump: DumpToCompact, buckets: list[_Written | DumpError]) -> CompactionResult | DumpError:
    written = []
    for bucket in buckets:
        if isinstance(bucket, MixedListsError):
            return bucket.with_context(" and ".join(dump.files[number].location for number in bucket.file_numbers))
        if isinstance(bucket, DumpError):
            return bucket
        written.append(bucket)
    stored, evidence = [bucket.lists.file for bucket in written], written[0].evidence
    assert evidence
    store.require_visible(stored)
    text = serialize_bad_rows(evidence)
    bad_rows = [store.write(f"{dump.folder}/bad_rows.jsonl", text)] if text else []
    summary = summarize_dump(evidence, sum((bucket.counts for bucket in written), MergeCounts()))
    return CompactionResult(
        summary=summary,
        decoded_bytes=sum(bucket.lists.decoded_bytes for bucket in written),
        buckets=[file.name for file in stored],
        bad_rows=bad_rows[0].name if bad_rows else None,
        checksums={file.name: str(file.checksum) for file in stored + bad_rows},
        content=format_content_digest(sum(bucket.lists.content_sum for bucket in written), summary.scores),
    )
