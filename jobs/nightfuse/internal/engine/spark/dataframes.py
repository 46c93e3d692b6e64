"""Fusion into a Spark DataFrame, which is the implementation of `nightfuse.spark.fuse`.

A model's hits are a DataFrame, or a dump (files of hits) that `spark.paths` has listed. Both get the same checks and
the same shuffle as in a nightly run (see `jobs.compaction_shuffle`), but nothing is stored. A bucket is a group of
queries, and a packet is a serialized batch that is addressed to a bucket. The result is a lazy DataFrame with these
steps:

1. Each task checks some rows, groups them by query, and sends them to the buckets as packets. Spark therefore shuffles
   a few large rows instead of one row for each hit. A task gets its rows from a partition of a DataFrame, or reads them
   from a dump's files. The latter is much faster, because the JVM does not have to convert each row to Arrow.
2. If the method fuses by score, each bucket counts how its scores run along the ranks, and a second shuffle gives those
   counts to all buckets. Whether a model's scores are similarities or distances must be decided on all of its rows.
3. Each bucket merges its packets into lists and fuses them.
"""

import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial, reduce
from io import StringIO

import pyarrow as pa

from nightfuse.errors import Remedy, errors_about, needs_extra
from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting
from nightfuse.internal.dumps.compaction.merge import ListMerger, MergeCounts
from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
from nightfuse.internal.dumps.schema import conversion, row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.schema.row_extraction import ColumnMapping
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import in_memory_fusion, sizing
from nightfuse.internal.engine.jobs import compaction, compaction_shuffle
from nightfuse.internal.engine.protocol import Batches, Packet, pickle_aligned
from nightfuse.internal.engine.spark import tasks
from nightfuse.internal.engine.spark.packets import (
    PACKET_SCHEMA,
    add_checksum,
    batches_to_packets,
    packets_to_batches,
    verify_checksum,
)
from nightfuse.internal.engine.spark.paths import DumpMerger, ListedDump, ListingDigest
from nightfuse.internal.engine.spark.workers import map_in_arrow, prepare_worker_for_task
from nightfuse.internal.fusion import kernel
from nightfuse.internal.lists import packed

with needs_extra("spark"):
    from pyspark import TaskContext
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

# Spark's batches are too small to make up for the fixed cost of the checks, so they are joined up to this size.
_MIN_ROWS_PER_BATCH = 1 << 17
# This tag marks the packets of step 2. `compaction_shuffle` uses the tags from -1 upwards.
_COUNTS_TAG = -2
# Spark knows the size of compressed files, and their rows are assumed to take this many times as much in memory.
_DECODED_BYTES_PER_STORED_BYTE = 2
# Spark Connect does not reveal the cluster's cores, so they are estimated from `spark.sql.shuffle.partitions`.
_DEFAULT_SHUFFLE_PARTITIONS = 200
_SHUFFLE_PARTITIONS_PER_SLOT = 8
# These are the first letters of B, KiB, MiB, GiB and TiB. Spark reports 8 EiB if it does not know a size.
_BYTES_PER_UNIT = {"B": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def fuse(
    spark: SparkSession,
    dumps: Mapping[str, ListedDump],
    frames: Mapping[str, DataFrame],
    read_options: Mapping[str, ReadOptions],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    buckets: int,
    format_remedy: Callable[[str, Remedy], str],
) -> DataFrame:
    """Return the lazy DataFrame of fused rankings. Each model to fuse is in either `dumps` or `frames`.

    `read_options` has each model's read options, and `_FusionJob` describes the remaining arguments.

    Raises:
        DumpError: A DataFrame's columns cannot be recognised, or have unsuitable types.
    """
    # The dumps come first, because their reading tasks number them from 0.
    empty_evidence = {model: compaction.create_empty_evidence(dump) for model, dump in dumps.items()}
    empty_evidence |= {model: DumpEvidence(read_options[model]) for model in frames}
    listings = {model: dump.listing for model, dump in dumps.items()}
    job = _FusionJob(empty_evidence, listings, weightings, fusion, buckets, format_remedy)

    packets = [job.convert_to_packets(model, frame) for model, frame in frames.items()]
    if dumps:
        reading_tasks = compaction.plan_reading_tasks(list(dumps.values()), tasks.count_task_slots(spark), buckets)
        task_rows = tasks.distribute_tasks(spark, reading_tasks)
        packets.append(map_in_arrow(task_rows, tasks.run_sending_tasks, PACKET_SCHEMA))
    return job.fuse_packets(reduce(lambda left, right: left.union(right), packets))


@dataclass(frozen=True)
class _FusionJob:
    """The settings of one fusion. The object is sent to the executors, where its methods run as tasks.

    Attributes:
        empty_evidence: For each model to fuse, its read options and number of files. A model's position here is its
            number in the packets.
        listings: The files of each model that has a dump, and not a DataFrame.
        weightings: How much each model counts.
        fusion: The fusion settings.
        buckets: The number of buckets, a power of two.
        format_remedy: Writes the remedy in an error message as an argument of the caller's function. It is given the
            model's name and the remedy.
    """

    empty_evidence: Mapping[str, DumpEvidence]
    listings: Mapping[str, ListingDigest]
    weightings: Mapping[str, Weighting]
    fusion: Fusion
    buckets: int
    format_remedy: Callable[[str, Remedy], str]

    def fuse_packets(self, packets: DataFrame) -> DataFrame:
        """Return the lazy DataFrame of fused rankings, given all models' packets from step 1."""
        by_bucket = packets.repartition(self.buckets, "route")
        if self.fusion.method_info.needs_scores:
            by_bucket = map_in_arrow(by_bucket, self._share_counts, PACKET_SCHEMA).repartition(self.buckets, "route")
        schema = from_arrow_schema(kernel.build_ranking_schema(self.fusion))
        return map_in_arrow(by_bucket, self._fuse_bucket, schema)

    def convert_to_packets(self, model: str, frame: DataFrame) -> DataFrame:
        """Check a model's columns now, and return a lazy DataFrame of the packets that its rows become."""
        schema = to_arrow_schema(frame.schema)
        read_options = self.empty_evidence[model].read_options
        with errors_about(model, self.format_remedy):
            mapping = row_extraction.infer_column_mapping(schema, "dataframe", read_options)
            _require_valid_id_types(schema, mapping, read_options)
        needed_columns = frame.select([_quote_column_name(name) for name in mapping.columns_to_read])
        return map_in_arrow(needed_columns, partial(self._send_partition, model, mapping), PACKET_SCHEMA)

    def _send_partition(self, model: str, mapping: ColumnMapping, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Run step 1 for one partition of a model's DataFrame."""
        prepare_worker_for_task()
        evidence = DumpEvidence(self.empty_evidence[model].read_options)
        # A DataFrame's partitions are arbitrary, unlike the shards that a producer writes. All rows count as file 0.
        partial_lists = build_partial_lists(
            _extract_rows(batches, mapping), file="its DataFrame", file_number=0, evidence=evidence
        )
        task_context = TaskContext.get()
        task_number = task_context.partitionId() if task_context else 0
        model_index = list(self.empty_evidence).index(model)
        packets = compaction_shuffle.send_partial_lists(task_number, model_index, partial_lists, evidence, self.buckets)
        return packets_to_batches(map(add_checksum, packets))

    def _share_counts(self, packet_rows: Batches) -> Iterator[pa.RecordBatch]:
        """Run step 2 for one bucket: return its packets unchanged, and a packet of its counts for every bucket."""
        prepare_worker_for_task()
        packets = list(batches_to_packets(packet_rows))
        counts_by_model = {}
        for model, merger in self._create_mergers([verify_checksum(packet) for packet in packets]):
            # Merging fills the counts. The lists themselves are not needed yet.
            with errors_about(model, self.format_remedy):
                for _ in merger.merge_lists():
                    pass
            counts_by_model[model] = merger.counts
        payload = pickle_aligned(counts_by_model)
        count_packets = [add_checksum(Packet(bucket, _COUNTS_TAG, payload)) for bucket in range(self.buckets)]
        return packets_to_batches(packets + count_packets)

    def _fuse_bucket(self, packet_rows: Batches) -> Iterator[pa.RecordBatch]:
        """Run step 3 for one bucket, and return its fused rows."""
        prepare_worker_for_task()
        total_counts: dict[str, MergeCounts] = defaultdict(MergeCounts)
        compaction_packets = []
        for packet in map(verify_checksum, batches_to_packets(packet_rows)):
            if packet.tag == _COUNTS_TAG:
                for model, counts in pickle.loads(packet.data).items():
                    total_counts[model] += counts
            else:
                compaction_packets.append(packet)
        mergers = dict(self._create_mergers(compaction_packets))
        return in_memory_fusion.merge_and_fuse(mergers, self.weightings, self.fusion, self.format_remedy, total_counts)

    def _create_mergers(self, packets: list[Packet]) -> Iterator[tuple[str, ListMerger]]:
        """Yield each model's name and a merger of its hits, given a bucket's packets from step 1."""
        received = compaction_shuffle.ReceivedPackets(list(self.empty_evidence.values()), packets)
        for model_index, model in enumerate(self.empty_evidence):
            merger = received.pop_merger(model_index)
            if model in self.listings:
                # Every reading task sends a packet to every bucket, so there is a first one.
                bucket = packets[0].bucket
                merger = DumpMerger(merger.evidence, merger.partial_lists, listing=self.listings[model], bucket=bucket)
            yield model, merger


def choose_bucket_count(spark: SparkSession, frames: Iterable[DataFrame], dumps: Iterable[ListedDump]) -> int:
    """Return a number of buckets, from Spark's estimates of the DataFrames' sizes and from the dumps' samples.

    If the size of any DataFrame is unknown, there is at least one bucket for each core that the cluster seems to have.
    """
    slots = _estimate_task_slots(spark)
    sizes = [_estimate_stored_bytes(frame) for frame in frames]
    decoded_bytes = _DECODED_BYTES_PER_STORED_BYTE * sum(size for size in sizes if size is not None)
    decoded_bytes += sum(dump.decoded_bytes for dump in dumps)
    min_buckets = slots if None in sizes else 1
    return sizing.choose_bucket_count(decoded_bytes, slots, min_buckets)


def _estimate_task_slots(spark: SparkSession) -> int:
    """Return about how many tasks a session can run concurrently, rounded down to a power of two."""
    setting = spark.conf.get("spark.sql.shuffle.partitions") or ""
    partitions = int(setting) if setting.isdigit() else _DEFAULT_SHUFFLE_PARTITIONS
    slots = max(partitions // _SHUFFLE_PARTITIONS_PER_SLOT, 1)
    return 1 << (slots.bit_length() - 1)


def _estimate_stored_bytes(frame: DataFrame) -> float | None:
    """Return the query optimiser's estimate of a DataFrame's size, or None if it has no useful one."""
    # `explain` can only print. SQL's EXPLAIN would need a view of the frame, and dropping a view uncaches its rows.
    with redirect_stdout(StringIO()) as output:
        frame.explain("cost")
    plan = output.getvalue()
    # Spark estimates a join as the product of both sides, which is far too large.
    if "Join" in plan:
        return None
    size = re.search(r"sizeInBytes=(?P<number>[\d.]+) (?P<unit>\w)", plan)
    if not size or size["unit"] not in _BYTES_PER_UNIT:
        return None
    return float(size["number"]) * _BYTES_PER_UNIT[size["unit"]]


def _require_valid_id_types(schema: pa.Schema, mapping: ColumnMapping, read_options: ReadOptions) -> None:
    """Parse the ids of an empty batch, so that an unsuitable type, such as float, is refused before any job runs."""
    no_rows = row_extraction.extract_rows(pa.RecordBatch.from_pylist([], schema), mapping, str)
    conversion.parse_ids(no_rows.query_ids, mapping.layout.columns["query_id"], read_options.float_ids)
    conversion.parse_ids(no_rows.doc_ids, mapping.layout.columns["doc_id"], read_options.float_ids)


def _quote_column_name(name: str) -> str:
    """Quote a name so that Spark does not read a dot in it as access to a nested field."""
    return "`" + name.replace("`", "``") + "`"


def _extract_rows(batches: Batches, mapping: ColumnMapping) -> Iterator[RawRows]:
    """Yield the ids, ranks and scores in a partition's batches, joining small batches first."""
    # Where a row holds a whole list of hits, one batch is large enough already.
    rows_hold_lists = mapping.column_by_role["doc_id"].depth > 0
    pending: list[pa.RecordBatch] = []
    for batch in batches:
        pending.append(batch)
        if rows_hold_lists or sum(map(len, pending)) >= _MIN_ROWS_PER_BATCH:
            yield row_extraction.extract_rows(packed.concat_lists(pending), mapping, _describe_row)
            pending = []
    if pending:
        yield row_extraction.extract_rows(packed.concat_lists(pending), mapping, _describe_row)


def _describe_row(_row_number: int) -> str:
    """Return how an error message refers to a row. A DataFrame has no order, so a number would not help to find it."""
    return "a row"
