"""Packed lists: one row for each query of a model, holding its hits in rank order."""

import numpy as np
import pyarrow as pa

from nightfuse.arrays import offsets_of

# A missing score is NaN. No value is null.
SCHEMA = pa.schema(
    {
        "query_id": pa.string(),
        "doc_ids": pa.list_(pa.string()),
        "ranks": pa.list_(pa.int32()),
        "scores": pa.list_(pa.float64()),
    }
)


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
