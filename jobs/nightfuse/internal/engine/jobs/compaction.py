"""The compaction job, which rewrites the dumps of all models as one file of lists for each model and bucket.

The `compact` stage and `engine.scratch_store` run it. A dump is a model's files of hits for one night, a list is its
hits for one query, and a bucket is a group of queries that is chosen by a hash of `query_id`.

The job is a single shuffle. Its reading tasks check the rows of some files, and send each query's hits to the query's
bucket in packets (`protocol.Packet`). They also collect `DumpEvidence`, such as the lowest rank and the bad rows. Then
one task for each bucket merges the hits into whole lists and writes them to the store.

An invalid dump does not fail the job. Its error is returned in place of its lists, so the other dumps are still
compacted and the caller can decide whether the night can do without that model.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from nightfuse.internal.engine.protocol import Engine, GilBoundTask, Packet, Tasks
from nightfuse.internal.erasure.erasure_list import NO_QUERIES, QueryFilter, load_erasures
from nightfuse.internal.erasure.redaction import redact_bad_rows
from nightfuse.internal.lists.content_digest import format_content_digest
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.folder import writing_in_background
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.store import Store

# A reading task with less input than this would not be worth starting.
_MIN_TASK_BYTES = 4 << 20
# Each core gets several reading tasks, so that one slow task does not leave the other cores idle.
_READING_TASKS_PER_SLOT = 4
# A large night gets at least `buckets // _BUCKETS_PER_READING_TASK` reading tasks.
_BUCKETS_PER_READING_TASK = 4


@dataclass(frozen=True)
class DumpToRead:
    """One model's input to the reading tasks.

    Attributes:
        files: The dump's files.
        read_options: How the files are read.
    """

    files: list[DumpFile]
    read_options: ReadOptions


@dataclass(frozen=True)
class DumpToCompact(DumpToRead):
    """One model's input to the job.

    Attributes:
        folder: The folder for the compacted lists, relative to the store.
    """

    folder: str


@dataclass(frozen=True)
class CompactionJobResult:
    """What the compaction job wrote and measured.

    Attributes:
        dumps: For each dump's name, its compacted lists or the reason why it was refused.
        bucket_rows: The number of hits in each bucket, over all dumps.
        peak_python_mib: The highest peak memory of any process that ran a task.
    """

    dumps: dict[str, CompactionResult | DumpError]
    bucket_rows: list[int]
    peak_python_mib: int


@dataclass(frozen=True)
class _WrittenLists:
    """The lists of one dump in one bucket.

    Attributes:
        bucket_file: The file that holds them.
        counts: The numbers of queries, hits and duplicates in them.
        evidence: What reading found out about the whole dump. Only bucket 0 returns it, since one copy is enough.
    """

    bucket_file: bucket_files.BucketFile
    counts: MergeCounts
    evidence: DumpEvidence | None


@dataclass(frozen=True)
class _BucketResult:
    """The result of one bucket's task. `outcomes` has an entry for each dump, in the order of the dumps."""

    outcomes: list[_WrittenLists | DumpError]
    peak_python_mib: int

    def count_hits(self) -> int:
        """Return the number of hits that the task wrote, over all dumps."""
        return sum(outcome.counts.hits for outcome in self.outcomes if isinstance(outcome, _WrittenLists))


def compact_dumps(
    engine: Engine, store: Store, dumps: Mapping[str, DumpToCompact], buckets: int, erased: QueryFilter = NO_QUERIES
) -> CompactionJobResult:
    """Check every row of the dumps, and write their lists to the store in buckets.

    Args:
        engine: Runs the tasks.
        store: Where the lists are written.
        dumps: The dumps, by model name.
        buckets: The number of buckets, a power of two.
        erased: The queries whose lists must not be stored.

    Returns:
        Each dump's lists or error, and the job's measurements.
    """
    reading_tasks = plan_reading_tasks(list(dumps.values()), engine.count_task_slots(), buckets)
    empty_evidence = [create_empty_evidence(dump) for dump in dumps.values()]
    folders = [dump.folder for dump in dumps.values()]
    write_bucket = partial(_write_bucket, store, empty_evidence, folders, erased)
    bucket_results = engine.shuffle(reading_tasks, buckets, write_bucket)

    def finish(numbered_dump: tuple[int, DumpToCompact]) -> CompactionResult | DumpError:
        dump_number, dump = numbered_dump
        return _finish_dump(store, dump, [result.outcomes[dump_number] for result in bucket_results])

    outcomes = files.map_overlapping(finish, enumerate(dumps.values()), store.root)
    return CompactionJobResult(
        dumps=dict(zip(dumps, outcomes, strict=True)),
        bucket_rows=[result.count_hits() for result in bucket_results],
        peak_python_mib=max(result.peak_python_mib for result in bucket_results),
    )


def create_empty_evidence(dump: DumpToRead) -> DumpEvidence:
    """Return a dump's evidence before any row has been read. It knows the read options and the number of files."""
    file_count = sum(not file.is_companion_array for file in dump.files)
    return DumpEvidence(dump.read_options, file_count)


def plan_reading_tasks(dumps: Sequence[DumpToRead], slots: int, buckets: int) -> Tasks[Iterable[Packet]]:
    """Divide the dumps' files among tasks of about equal size. Each task reads from one dump only."""
    is_local = not any(files.is_remote(dump.files[0].location) for dump in dumps if dump.files)
    is_gil_bound = is_local and task_planning.are_mostly_tiny([file for dump in dumps for file in dump.files])
    # The tasks stream their input, so their number follows the cores and the buckets, and not the number of files.
    target_task_count = max(_READING_TASKS_PER_SLOT * slots, buckets // _BUCKETS_PER_READING_TASK)
    if is_gil_bound:
        # A helper process starts late, and shorter tasks let it finish together with the others.
        target_task_count *= 2
    total_bytes = sum(task_planning.estimate_read_cost(dump.files) for dump in dumps)
    task_bytes = max(_MIN_TASK_BYTES, total_bytes // target_task_count + 1)

    tasks: list[Callable[[], Iterable[Packet]]] = []
    for dump_number, dump in enumerate(dumps):
        # A dump with nothing to read still gets a task, because every bucket must be sent a packet.
        slices_by_task = task_planning.assign_files_to_tasks(dump.files, task_bytes) or [[]]
        # A slice is a whole file, or one task's share of a large file.
        for slices in slices_by_task:
            task_number = len(tasks)
            task = partial(_read_and_send, task_number, dump_number, dump.read_options, slices, buckets)
            tasks.append(GilBoundTask(task, task_planning.estimate_seconds(slices)) if is_gil_bound else task)
    return tasks


def _read_and_send(
    task_number: int, dump_number: int, read_options: ReadOptions, slices: list[FileSlice], buckets: int
) -> Iterator[Packet]:
    """Run one reading task, which turns some of a dump's files into packets."""
    evidence = DumpEvidence(read_options)
    partial_lists = _read_partial_lists(slices, evidence)
    return compaction_shuffle.send_partial_lists(task_number, dump_number, partial_lists, evidence, buckets)


def _read_partial_lists(slices: list[FileSlice], evidence: DumpEvidence) -> Iterator[pa.RecordBatch]:
    """Yield the hits in some files, grouped by query, and turn a missing file into a `DumpError` that names it."""
    try:
        yield from read_slices(slices, evidence)
    except FileNotFoundError:
        locations = (file_slice.file.location for file_slice in slices)
        missing = next((location for location in locations if not files.exists(location)), "A file")
        raise DumpError(
            f"{missing} is gone, or the executors cannot see it. On a cluster, the dumps must be on shared storage."
        ) from None


def _write_bucket(
    store: Store,
    empty_evidence: list[DumpEvidence],
    folders: list[str],
    erased: QueryFilter,
    bucket: int,
    packets: Iterable[Packet],
) -> _BucketResult:
    """Run one bucket's task, which merges the packets into lists and writes a file for each dump."""
    received = compaction_shuffle.ReceivedPackets(empty_evidence, packets)
    outcomes: list[_WrittenLists | DumpError] = []
    with writing_in_background():
        for dump_number, folder in enumerate(folders):
            merger = received.pop_merger(dump_number)
            try:
                bucket_file = bucket_files.write(store, folder, bucket, merger.merge_lists(), erased.remove_rows)
            except DumpError as error:
                outcomes.append(error)
            else:
                evidence = merger.evidence if bucket == 0 else None
                outcomes.append(_WrittenLists(bucket_file, merger.counts, evidence))
    return _BucketResult(outcomes, max(usage.read_peak_memory_mib(), received.senders_peak_mib))


def add_file_names(error: DumpError, dump_files: list[DumpFile]) -> DumpError:
    """Return a bucket's error with the names of any files that it concerns. A bucket knows files only by number."""
    if isinstance(error, MixedListsError):
        return error.with_context(" and ".join(dump_files[number].location for number in error.file_numbers))
    return error


def _finish_dump(
    store: Store, dump: DumpToCompact, outcomes: list[_WrittenLists | DumpError]
) -> CompactionResult | DumpError:
    """Combine a dump's outcomes from all buckets, and write its bad rows to the store.

    Returns:
        The description of the dump's compacted lists, or the error of the first bucket that refused the dump.
    """
    written_buckets = []
    for outcome in outcomes:
        if isinstance(outcome, DumpError):
            return add_file_names(outcome, dump.files)
        written_buckets.append(outcome)

    list_files = [bucket.bucket_file.file for bucket in written_buckets]
    store.require_visible_to_driver(list_files)
    checksums = {file.name: str(file.checksum) for file in list_files}

    evidence = written_buckets[0].evidence
    assert evidence
    bad_rows_name = None
    bad_rows_jsonl = serialize_bad_rows(evidence)
    if bad_rows_jsonl:
        if load_erasures(store).erased_at:
            bad_rows_jsonl = redact_bad_rows(bad_rows_jsonl)
        bad_rows_file = store.write(f"{dump.folder}/bad_rows.jsonl", bad_rows_jsonl)
        bad_rows_name = bad_rows_file.name
        checksums[bad_rows_name] = str(bad_rows_file.checksum)

    summary = summarize_dump(evidence, sum((bucket.counts for bucket in written_buckets), MergeCounts()))
    return CompactionResult(
        summary=summary,
        decoded_bytes=sum(bucket.bucket_file.decoded_bytes for bucket in written_buckets),
        buckets=[file.name for file in list_files],
        bad_rows=bad_rows_name,
        checksums=checksums,
        content_digest=format_content_digest(
            sum(bucket.bucket_file.content_sum for bucket in written_buckets), summary.scores
        ),
    )
