"""`nightfuse.spark.fuse`. The frames' rows are packed into lists before the shuffle, and read as dumps are."""

import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial, reduce
from typing import Any

import pyarrow as pa

from nightfuse.config.ranking import Fusion, Reading, Vote, require_known, votes_of
from nightfuse.dumps import tabular, values
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.merge import MergeCounts
from nightfuse.dumps.partial_lists import partial_lists_of
from nightfuse.dumps.rows import Rows
from nightfuse.engine import exchange, in_memory, sizing
from nightfuse.engine.protocol import Block
from nightfuse.engine.spark import BLOCKS, Batches, as_blocks, as_rows, mapped, start_task
from nightfuse.errors import NightfuseError, about, needs_extra
from nightfuse.fusion import kernel
from nightfuse.lists import packed
from nightfuse.serving.frames import as_reading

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
    votes, settings = votes_of(frames, weights, depth), Fusion.checked(fusion, "fuse")
    require_known(reading or {}, frames, "reading")
    blank = {
        name: Evidence(Reading.checked(dict((reading or {}).get(name, {})), name).for_fusion(settings))
        for name in frames
        if votes[name].weight
    }
    if buckets is None:
        buckets = buckets_for([frames[name] for name in blank])
    if not isinstance(buckets, int) or buckets < 1 or buckets & buckets - 1:
        raise NightfuseError(f"buckets must be a power of two, not {buckets!r}.")
    sent = [_sent(number, name, frames[name], blank[name].reading, buckets) for number, name in enumerate(blank)]
    blocks = reduce(lambda first, second: first.union(second), sent).repartition(buckets, "route")
    if settings.traits.needs_scores:
        blocks = mapped(blocks, partial(_with_counts, blank, buckets), BLOCKS).repartition(buckets, "route")
    schema = from_arrow_schema(kernel.schema(settings))
    return mapped(blocks, partial(_fuse_bucket, blank, votes, settings), schema)


def buckets_for(frames: list[DataFrame]) -> int:
    partitions = frames[0].sparkSession.conf.get("spark.sql.shuffle.partitions") or ""
    slots = 1 << max(int(partitions if partitions.isdigit() else 200) // 8, 1).bit_length() - 1
    sizes = [size for size in map(_bytes_of, frames) if size is not None]
    return sizing.buckets_for(_DECODED_PER_STORED * sum(sizes), slots, 1 if len(sizes) == len(frames) else slots)


def _bytes_of(frame: DataFrame) -> float | None:
    plan = frame.sparkSession.sql("EXPLAIN COST SELECT * FROM {frame}", frame=frame).collect()[0][0]
    # Spark says 8 EiB where it does not know, and for a join the product of both sides.
    size = re.search(r"sizeInBytes=([\d.]+) (\w)", plan)
    if not size or size[2] not in "BKMGT" or "Join" in plan:
        return None
    return float(size[1]) * 1024 ** "BKMGT".index(size[2])


def _sent(number: int, model: str, frame: DataFrame, reading: Reading, buckets: int) -> DataFrame:
    schema = frame.limit(0).toArrow().schema
    with about(model, as_reading):
        shape = tabular.shape_of(schema, "dataframe", reading)
        empty = tabular.rows_of(pa.RecordBatch.from_pylist([], schema), shape, str)
        values.ids(empty.query_ids, shape.layout.columns["query_id"], reading.float_ids)
        values.ids(empty.doc_ids, shape.layout.columns["doc_id"], reading.float_ids)
    needed = frame.select(["`" + name.replace("`", "``") + "`" for name in shape.top_columns])
    return mapped(needed, partial(_send, number, shape, reading, buckets), BLOCKS)


def _rows(batches: Batches, shape: tabular.Shape) -> Iterator[Rows]:
    """Spark's batches are too small to make up for the checks' fixed costs, so several are joined."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= _ROWS_AT_ONCE or shape.roles["doc_id"].depth:
            yield tabular.rows_of(packed.joined(held), shape, lambda _: "a row")
            held = []
    if held:
        yield tabular.rows_of(packed.joined(held), shape, lambda _: "a row")


def _send(
    dump: int, shape: tabular.Shape, reading: Reading, buckets: int, batches: Batches
) -> Iterator[pa.RecordBatch]:
    start_task()
    evidence, task = Evidence(reading), TaskContext.get()
    # A DataFrame's partitions are no producer's shards, so all its rows count as one file.
    partials = partial_lists_of(_rows(batches, shape), "its DataFrame", 0, evidence)
    return as_rows(exchange.send(task.partitionId() if task else 0, dump, partials, evidence, buckets))


def _with_counts(blank: dict[str, Evidence], buckets: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    """The same blocks, and this bucket's counts for every bucket: all the ranks decide which way scores run."""
    start_task()
    blocks = list(as_blocks(batches))
    arrivals, counts = exchange.Arrivals(list(blank.values()), blocks), {}
    for number, model in enumerate(blank):
        merge = arrivals.take(number)
        with about(model, as_reading):
            for _ in merge.lists():
                pass
        counts[model] = merge.counts
    told = exchange.pickled(counts)
    return as_rows([*blocks, *(Block(bucket, _COUNTS, told) for bucket in range(buckets))])


def _fuse_bucket(
    blank: dict[str, Evidence], votes: dict[str, Vote], fusion: Fusion, batches: Batches
) -> Iterator[pa.RecordBatch]:
    start_task()
    blocks, totals = list(as_blocks(batches)), defaultdict[str, MergeCounts](MergeCounts)
    for block in (block for block in blocks if block.tag == _COUNTS):
        for model, counts in pickle.loads(block.data).items():
            totals[model] += counts
    arrivals = exchange.Arrivals(list(blank.values()), (block for block in blocks if block.tag != _COUNTS))
    return in_memory.fuse(
        {model: arrivals.take(number) for number, model in enumerate(blank)}, votes, fusion, as_reading, totals
    )
