"""The compaction job: every model's files are read, shuffled as packed lists, and written a bucket at a time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from nightfuse import files
from nightfuse.config.ranking import Reading
from nightfuse.dumps import scatter, tasks
from nightfuse.dumps.evidence import Evidence, Ordering
from nightfuse.dumps.listing import DumpFile
from nightfuse.dumps.merge import MergeCounts, merge
from nightfuse.dumps.partial_lists import FileSlice, read_slices
from nightfuse.engine import blocks, usage
from nightfuse.errors import DumpError
from nightfuse.store import bucket_files

if TYPE_CHECKING:
    from pyspark import Broadcast, SparkContext

_LEAST_TASK_BYTES = 4 << 20
_TASKS_PER_SLOT = 4


@dataclass(frozen=True)
class Dump:
    files: list[DumpFile]
    reading: Reading
    home: str
    """The folder for its lists, relative to the store."""


@dataclass
class Compacted:
    evidence: Evidence = field(default_factory=Evidence)
    ordering: Ordering | None = None
    refusal: str | None = None
    counts: MergeCounts = field(default_factory=MergeCounts)
    buckets: list[str] = field(default_factory=list)
    bucket_rows: list[int] = field(default_factory=list)
    decoded_bytes: int = 0
    peak_python: int = 0


def compact(
    context: "SparkContext", store: str, dumps: Mapping[str, Dump], buckets: int, required: set[str]
) -> dict[str, Compacted]:
    """Compact the dumps. Nothing is written if one of the `required` is refused on reading."""
    with blocks.scratch_folder(context) as scratch:
        results = _compact(context, store, dumps, buckets, required, scratch)
    by_score = {
        model: replace(dump, reading=dump.reading.model_copy(update={"order": "score"}))
        for model, dump in dumps.items()
        if results[model].evidence.must_reread_by_score
    }
    return results | (compact(context, store, by_score, buckets, required) if by_score else {})


def _compact(
    context: "SparkContext",
    store: str,
    dumps: Mapping[str, Dump],
    buckets: int,
    required: set[str],
    scratch: str | None,
) -> dict[str, Compacted]:
    # The tasks stream, so their number follows the cores and the buckets, never the number of files.
    count = max(_TASKS_PER_SLOT * context.defaultParallelism, buckets // 4)
    task_bytes = max(_LEAST_TASK_BYTES, sum(tasks.cost_of(dump.files) for dump in dumps.values()) // count + 1)
    shares = [
        (model, dump.reading, parts)
        for model, dump in dumps.items()
        for parts in tasks.share_out(dump.files, task_bytes)
    ]
    scattered = context.parallelize(shares, max(len(shares), 1)).mapPartitionsWithIndex(
        partial(_scatter, buckets, scratch)
    )
    # The evidence travel in one extra partition. Reading it first runs the shuffle, which the second step then reuses.
    shuffled = scattered.partitionBy(buckets + 1, int)
    results = {model: Compacted() for model in dumps}
    for _, model, evidence, peak in sorted(
        context.runJob(shuffled.values(), iter, [buckets]), key=lambda said: said[0]
    ):
        results[model].evidence.absorb(evidence, dumps[model].reading)
        results[model].peak_python = max(results[model].peak_python, peak)

    for model in (model for model, result in results.items() if not result.evidence.must_reread_by_score):
        try:
            results[model].ordering = results[model].evidence.ordering(dumps[model].reading, len(dumps[model].files))
        except DumpError as error:
            results[model].refusal = str(error)
    if any(results[model].refusal for model in required & dumps.keys()):
        return results

    orderings = {model: (result.ordering, dumps[model].home) for model, result in results.items() if result.ordering}
    names = context.broadcast({model: [file.location for file in dumps[model].files] for model in orderings})
    written = shuffled.values().mapPartitionsWithIndex(partial(_gather, store, orderings, names))
    for model, refusal, file, size, counts, peak in context.runJob(written, iter, list(range(buckets))):
        result = results[model]
        result.refusal = result.refusal or refusal
        result.buckets.append(file)
        result.bucket_rows.append(counts.hits)
        result.counts += counts
        result.decoded_bytes += size
        result.peak_python = max(result.peak_python, peak)
    names.destroy()
    return results


def _scatter(
    buckets: int, scratch: str | None, number: int, tasks: Iterable[tuple[str, Reading, list[FileSlice]]]
) -> Iterator[tuple[int, Any]]:
    usage.start_task()
    for model, reading, parts in tasks:
        evidence = Evidence()
        try:
            for bucket, sent in blocks.send(scatter.scatter(read_slices(parts, reading, evidence), buckets), scratch):
                yield bucket, (model, sent)
        except FileNotFoundError:
            lost = next((part.file.location for part in parts if not files.exists(part.file.location)), "A file")
            evidence.refusal = f"{lost} is gone, or the executors cannot see it. Under a cluster, dumps must be shared."
        yield buckets, (number, model, evidence, usage.task_peak())


def _gather(
    store: str,
    orderings: dict[str, tuple[Ordering, str]],
    names: "Broadcast[dict[str, list[str]]]",
    bucket: int,
    arrivals: Iterable[tuple[str, blocks.SentBlock]],
) -> Iterator[tuple[str, str | None, str, int, MergeCounts, int]]:
    usage.start_task()
    arrived = defaultdict(list)
    for model, sent in arrivals:
        arrived[model].append(sent)
    for model, (ordering, home) in orderings.items():
        counts, refusal, file, size = MergeCounts(), None, "", 0
        try:
            partials = [scatter.decode(blocks.receive(sent)) for sent in arrived.pop(model, [])]
            ranked = merge(partials, ordering, counts, partial(_name, names, model))
            file, size = bucket_files.write(store, home, bucket, ranked)
        except DumpError as error:
            refusal = str(error)
        yield model, refusal, file, size, counts, usage.task_peak()


def _name(names: "Broadcast[dict[str, list[str]]]", model: str, source: int) -> str:
    return names.value[model][source]
