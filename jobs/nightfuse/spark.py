"""Fuse DataFrames. Their rows are packed into lists before the shuffle, and go through the same steps as files."""

import pickle
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial, reduce
from itertools import chain
from typing import Any
from zipimport import zipimporter

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from nightfuse.config.ranking import Fusion, Reading, Vote, require_known, votes_of
from nightfuse.dumps import scatter, tabular, values
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.merge import MergeCounts, merge
from nightfuse.dumps.partial_lists import partial_lists_of
from nightfuse.dumps.rows import Layout, Rows
from nightfuse.errors import DumpError, NightfuseError
from nightfuse.fusion import kernel
from nightfuse.lists import packed

# A row holds either a block of lists, or the evidence that one task gathered, which every bucket needs.
_SHUFFLED = pa.schema({"bucket": pa.int32(), "model": pa.string(), "is_facts": pa.bool_(), "payload": pa.binary()})
_ROWS_PER_STRETCH = 1 << 17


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

    The frames follow the orderings for dumps. `reading` gives a model the settings that a dump has in the config, as
    in `{"faiss": {"scores": "distance"}}`. `fusion` takes the config's `fusion` settings, such as `k` and `top_k`.
    A task holds one of `buckets` buckets, a power of two. The result is lazy, so bad rows fail its first action.
    """
    votes, settings = votes_of(frames, weights, depth), Fusion.checked(fusion, "fuse")
    require_known(reading or {}, frames, "reading")
    readings = {
        name: Reading.checked(dict((reading or {}).get(name, {})), name) for name in frames if votes[name].weight
    }
    if buckets is None:
        partitions = int(next(iter(frames.values())).sparkSession.conf.get("spark.sql.shuffle.partitions") or 200)
        buckets = 1 << max(partitions // 8, 1).bit_length() - 1
    if buckets < 1 or buckets & buckets - 1:
        raise NightfuseError(f"buckets must be a power of two, not {buckets}.")
    blocks = reduce(
        DataFrame.union, (_scattered(name, frames[name], of_model, buckets) for name, of_model in readings.items())
    )
    fused = partial(_fuse_bucket, readings, votes, settings)
    return blocks.repartitionById(buckets, "bucket").mapInArrow(fused, from_arrow_schema(kernel.schema(settings)))


def _scattered(model: str, frame: DataFrame, reading: Reading, buckets: int) -> DataFrame:
    schema = to_arrow_schema(frame.schema, timezone="UTC")
    try:
        layout = tabular.layout_of(schema, "dataframe", reading)
        empty = tabular.rows_of(pa.RecordBatch.from_pylist([], schema), layout, str)
        values.ids(empty.query_ids, layout.columns["query_id"])
        values.ids(empty.doc_ids, layout.columns["doc_id"])
    except DumpError as error:
        raise DumpError(f"{model}: {error}") from None
    needed = frame.select(["`" + name.replace("`", "``") + "`" for name in tabular.top_columns(schema, layout)])
    return needed.mapInArrow(partial(_scatter, model, layout, reading, buckets), from_arrow_schema(_SHUFFLED))


def _forget_archives() -> None:
    """Before each task, PySpark has every cached importer read its archive's directory again, for over 0.1 s."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


def _row_batches(batches: Iterable[pa.RecordBatch], layout: Layout) -> Iterator[Rows]:
    """Spark's batches are too small to make up for the checks' fixed costs, so several are joined."""
    held: list[pa.RecordBatch] = []
    for batch in chain(batches, [None]):
        held += [] if batch is None else [batch]
        if held and (batch is None or sum(map(len, held)) >= _ROWS_PER_STRETCH or layout.by_position):
            yield tabular.rows_of(packed.joined(held), layout, lambda _: "a row")
            held = []


def _scatter(
    model: str, layout: Layout, reading: Reading, buckets: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    _forget_archives()
    evidence = Evidence()
    # A DataFrame's partitions are no producer's shards, so all its rows count as one file.
    partials = partial_lists_of(_row_batches(batches, layout), model, 0, reading, evidence)
    for bucket, block in scatter.scatter(partials, buckets):
        yield pa.record_batch([[bucket], [model], [False], [block.to_pybytes()]], schema=_SHUFFLED)
    evidence.check_bad_rows(reading)
    columns = [range(buckets), [model] * buckets, [True] * buckets, [pickle.dumps(evidence)] * buckets]
    yield pa.record_batch([list(column) for column in columns], schema=_SHUFFLED)


def _fuse_bucket(
    readings: dict[str, Reading], votes: dict[str, Vote], fusion: Fusion, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    _forget_archives()
    blocks, evidence = defaultdict(list), defaultdict[str, Evidence](Evidence)
    for batch in batches:
        for model, is_facts, payload in zip(*(batch[name] for name in _SHUFFLED.names[1:]), strict=True):
            name = model.as_py()
            if is_facts.as_py():
                evidence[name].absorb(pickle.loads(payload.as_py()), readings[name])
            else:
                blocks[name].append(scatter.decode(payload.as_py()))
    ranked, distances = {}, []
    for model, of_model in blocks.items():
        if evidence[model].must_reread_by_score:
            raise DumpError(f"{model}: its ranks are all the same, so the scores give the order, but some are missing.")
        ordering, counts = evidence[model].ordering(readings[model], 1), MergeCounts()
        ranked[model] = packed.joined(list(merge(of_model, ordering, counts, partial(_name, model))))
        distances += [model] * ordering.distances
        # No bucket sees all the ranks, so here they can contradict the scores' direction but not decide it.
        if (
            fusion.method != "rrf"
            and (counts.steps_up > counts.steps_down) != ordering.distances
            and counts.steps_up != counts.steps_down
        ):
            other = "similarity" if ordering.distances else "distance"
            raise DumpError(f"{model}: its ranks show that the scores are {other} values. Say so in `reading`.")
    for fused in kernel.fuse(ranked, votes, fusion, distances):
        yield fused.rows


def _name(model: str, _: int) -> str:
    return model
