"""`nightfuse.spark.fuse`. The frames' rows are packed into lists before the shuffle, and read as dumps are."""

import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial, reduce
from typing import Any

import pyarrow as pa

from nightfuse.errors import NightfuseError, errors_about, needs_extra
from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting, build_weightings, require_known_models
from nightfuse.internal.dumps.compaction.merge import MergeCounts
from nightfuse.internal.dumps.compaction.partial_lists import build_partial_lists
from nightfuse.internal.dumps.schema import conversion, row_extraction
from nightfuse.internal.dumps.schema.raw_rows import RawRows
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import in_memory_fusion, sizing
from nightfuse.internal.engine.jobs import compaction_shuffle
from nightfuse.internal.engine.protocol import Packet
from nightfuse.internal.engine.spark.engine import (
    PACKET_SCHEMA,
    Batches,
    batches_to_packets,
    map_in_arrow,
    packets_to_batches,
    prepare_worker_for_task,
)
from nightfuse.internal.fusion import kernel
from nightfuse.internal.lists import packed
from nightfuse.internal.serving.frames import remedy_as_reading_argument

with needs_extra("spark"):
    from pyspark import TaskContext
    from pyspark.sql import DataFrame
    from pyspark.sql.pandas.types import from_arrow_schema

_ROWS_AT_ONCE = 1 << 17
_COUNTS = -2  # a block's tag
_DECODED_PER_STORED = 2  # Spark knows the size of compressed files


def fuse(
    frames: Mapping[str, DataFrame],
    *,
    weights: Mapping[str, float] | None = None,
    depth: int | Mapping[str, int] | None = None,
    reading: Mapping[str, Mapping[str, Any]] | None = None,
    buckets: int | None = None,
    **fusion: Any,
) -> DataFrame:
    """Fuse a DataFrame of hits for each model into one with `query_id`, `doc_id`, `rank` and `score`.

    The frames follow the rules for dumps. `reading` gives a model the settings that a dump has in the config, as
    in `{"faiss": {"scores": "distance"}}`. `fusion` takes the config's `fusion` settings, such as `k` and `top_k`.
    A task holds one of `buckets` buckets, a power of two. The result is lazy, so bad rows fail its first action.
    """
    weightings, settings = build_weightings(frames, weights, depth), Fusion.parse(fusion, "fuse")
    require_known_models(reading or {}, frames, "reading")
    blank = {
        name: DumpEvidence(ReadOptions.parse(dict((reading or {}).get(name, {})), name).for_fusion(settings))
        for name in frames
        if weightings[name].weight
    }
    if buckets is None:
        buckets = buckets_for([frames[name] for name in blank])
    if not isinstance(buckets, int) or buckets < 1 or buckets & buckets - 1:
        raise NightfuseError(f"buckets must be a power of two, not {buckets!r}.")
    sent = [_sent(number, name, frames[name], blank[name].read_options, buckets) for number, name in enumerate(blank)]
    blocks = reduce(lambda first, second: first.union(second), sent).repartition(buckets, "route")
    if settings.method_info.needs_scores:
        blocks = map_in_arrow(blocks, partial(_with_counts, blank, buckets), PACKET_SCHEMA).repartition(
            buckets, "route"
        )
    schema = from_arrow_schema(kernel.build_ranking_schema(settings))
    return map_in_arrow(blocks, partial(_fuse_bucket, blank, weightings, settings), schema)


def buckets_for(frames: list[DataFrame]) -> int:
    partitions = frames[0].sparkSession.conf.get("spark.sql.shuffle.partitions") or ""
    slots = 1 << max(int(partitions if partitions.isdigit() else 200) // 8, 1).bit_length() - 1
    sizes = [size for size in map(_bytes_of, frames) if size is not None]
    return sizing.choose_bucket_count(
        _DECODED_PER_STORED * sum(sizes), slots, 1 if len(sizes) == len(frames) else slots
    )


def _bytes_of(frame: DataFrame) -> float | None:
    plan = frame.sparkSession.sql("EXPLAIN COST SELECT * FROM {frame}", frame=frame).collect()[0][0]
    # Spark says 8 EiB where it does not know, and for a join the product of both sides.
    size = re.search(r"sizeInBytes=([\d.]+) (\w)", plan)
    if not size or size[2] not in "BKMGT" or "Join" in plan:
        return None
    return float(size[1]) * 1024 ** "BKMGT".index(size[2])


def _sent(number: int, model: str, frame: DataFrame, read_options: ReadOptions, buckets: int) -> DataFrame:
    schema = frame.limit(0).toArrow().schema
    with errors_about(model, remedy_as_reading_argument):
        shape = row_extraction.infer_column_mapping(schema, "dataframe", read_options)
        empty = row_extraction.extract_rows(pa.RecordBatch.from_pylist([], schema), shape, str)
        conversion.parse_ids(empty.query_ids, shape.layout.columns["query_id"], read_options.float_ids)
        conversion.parse_ids(empty.doc_ids, shape.layout.columns["doc_id"], read_options.float_ids)
    needed = frame.select(["`" + name.replace("`", "``") + "`" for name in shape.columns_to_read])
    return map_in_arrow(needed, partial(_send, number, shape, read_options, buckets), PACKET_SCHEMA)


def _rows(batches: Batches, shape: row_extraction.ColumnMapping) -> Iterator[RawRows]:
    """Spark's batches are too small to make up for the checks' fixed costs, so several are joined."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _ROWS_AT_ONCE or shape.column_by_role["doc_id"].depth:
            yield row_extraction.extract_rows(packed.concat_lists(held), shape, lambda _: "a row")
            held = []
    if held:
        yield row_extraction.extract_rows(packed.concat_lists(held), shape, lambda _: "a row")


def _send(
    dump: int, shape: row_extraction.ColumnMapping, read_options: ReadOptions, buckets: int, batches: Batches
) -> Iterator[pa.RecordBatch]:
    prepare_worker_for_task()
    evidence, task = DumpEvidence(read_options), TaskContext.get()
    # A DataFrame's partitions are no producer's shards, so all its rows count as one file.
    partials = build_partial_lists(_rows(batches, shape), "its DataFrame", 0, evidence)
    return packets_to_batches(
        compaction_shuffle.send_partial_lists(task.partitionId() if task else 0, dump, partials, evidence, buckets)
    )


def _with_counts(blank: dict[str, DumpEvidence], buckets: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    """The same blocks, and this bucket's counts for every bucket: all the ranks decide which way scores run."""
    prepare_worker_for_task()
    blocks = list(batches_to_packets(batches))
    arrivals, counts = compaction_shuffle.ReceivedPackets(list(blank.values()), blocks), {}
    for number, model in enumerate(blank):
        merge = arrivals.pop_merge(number)
        with errors_about(model, remedy_as_reading_argument):
            for _ in merge.merge_lists():
                pass
        counts[model] = merge.counts
    told = compaction_shuffle.pickle_aligned(counts)
    return packets_to_batches([*blocks, *(Packet(bucket, _COUNTS, told) for bucket in range(buckets))])


def _fuse_bucket(
    blank: dict[str, DumpEvidence], weightings: dict[str, Weighting], fusion: Fusion, batches: Batches
) -> Iterator[pa.RecordBatch]:
    prepare_worker_for_task()
    blocks, totals = list(batches_to_packets(batches)), defaultdict[str, MergeCounts](MergeCounts)
    for block in (block for block in blocks if block.tag == _COUNTS):
        for model, counts in pickle.loads(block.data).items():
            totals[model] += counts
    arrivals = compaction_shuffle.ReceivedPackets(
        list(blank.values()), (block for block in blocks if block.tag != _COUNTS)
    )
    return in_memory_fusion.merge_and_fuse(
        {model: arrivals.pop_merge(number) for number, model in enumerate(blank)},
        weightings,
        fusion,
        remedy_as_reading_argument,
        totals,
    )
