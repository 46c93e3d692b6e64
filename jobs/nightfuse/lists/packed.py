"""Packed lists: one row for each query of a model, holding its hits in rank order."""

import numpy as np
import pyarrow as pa

from nightfuse.arrays import offsets_of, positions, text_bytes

# A missing score is NaN. No value is null.
SCHEMA = pa.schema(
    {
        "query_id": pa.string(),
        "doc_ids": pa.list_(pa.string()),
        "ranks": pa.list_(pa.int32()),
        "scores": pa.list_(pa.float64()),
    }
)
# For storing and sending. Ranks are usually 1, 2, 3, and scores single precision or absent, so a batch holds null
# in the columns that it can do without. That is nearly as small as compressing them, and far quicker.
NARROW = SCHEMA.append(pa.field("single_scores", pa.list_(pa.float32())))


def pack(
    query_ids: pa.Array, lengths: np.ndarray, doc_ids: pa.Array, ranks: np.ndarray, scores: np.ndarray
) -> pa.RecordBatch:
    offsets = pa.array(offsets_of(lengths), pa.int32())
    values = (doc_ids, pa.array(ranks, pa.int32()), pa.array(scores, pa.float64()))
    return pa.record_batch([query_ids, *(pa.ListArray.from_arrays(offsets, items) for items in values)], schema=SCHEMA)


def lengths_of(lists: pa.RecordBatch) -> np.ndarray:
    return np.diff(lists["doc_ids"].offsets.to_numpy()) if len(lists) else np.zeros(0, np.int32)


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if not batches:
        return pa.RecordBatch.from_pylist([], SCHEMA)
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def taken(lists: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    """`lists.take(rows)`, which would copy hit by hit. Here a list's values are copied as one run of bytes."""
    if np.array_equal(rows, np.arange(len(lists))):
        return lists
    starts, chosen = offsets_of(lengths_of(lists)), pa.array(rows)
    offsets = pa.array(offsets_of(np.diff(starts)[rows]), pa.int32())

    def runs(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        buffers = [None, pa.py_buffer(starts.astype(np.int64) * values.itemsize), pa.py_buffer(values)]
        found = pa.Array.from_buffers(pa.large_binary(), len(lists), buffers).take(chosen)
        return np.frombuffer(found.buffers()[2], values.dtype, int(np.diff(starts)[rows].sum()))

    def of_column(column: pa.Array) -> pa.Array:
        if not pa.types.is_list(column.type) or column.null_count or not starts[-1]:
            return column.take(chosen)
        values = column.flatten()
        if values.type != pa.string():
            return pa.ListArray.from_arrays(offsets, runs(values.to_numpy(), starts))
        data, places = text_bytes(values)
        ends = np.zeros(offsets[-1].as_py() + 1, np.int32)
        np.cumsum(runs(np.diff(places), starts), out=ends[1:])
        texts = pa.StringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(runs(data, places[starts])))
        return pa.ListArray.from_arrays(offsets, texts)

    return pa.record_batch(list(map(of_column, lists.columns)), schema=lists.schema)


def narrowed(lists: pa.RecordBatch) -> pa.RecordBatch:
    held = {"query_id": lists["query_id"], "doc_ids": lists["doc_ids"]}
    if not np.array_equal(lists["ranks"].flatten().to_numpy(), positions(lengths_of(lists))):
        held["ranks"] = lists["ranks"]
    scores = lists["scores"].flatten().to_numpy()
    with np.errstate(over="ignore"):
        if (scores.astype(np.float32) == scores).all():
            held["single_scores"] = lists["scores"].cast(pa.list_(pa.float32()))
        elif not np.isnan(scores).all():
            held["scores"] = lists["scores"]
    columns = [held[field.name] if field.name in held else pa.nulls(len(lists), field.type) for field in NARROW]
    return pa.record_batch(columns, schema=NARROW)


def widened(lists: pa.RecordBatch) -> pa.RecordBatch:
    lengths, doc_ids = lengths_of(lists), lists["doc_ids"].flatten()
    held = {name: lists[name].flatten().to_numpy() for name in NARROW.names[2:] if not lists[name].null_count}
    ranks = held["ranks"] if "ranks" in held else positions(lengths)
    scores = held.get("scores", held.get("single_scores"))
    scores = np.full(len(doc_ids), np.nan) if scores is None else scores.astype(np.float64, copy=False)
    return pack(lists["query_id"], lengths, doc_ids, ranks, scores)
