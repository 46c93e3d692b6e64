"""Packed lists: one row for each query of a model, holding its hits in rank order."""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_offsets

# A missing score is NaN. No value is null.
SCHEMA = pa.schema(
    {
        "query_id": pa.string(),
        "doc_ids": pa.list_(pa.string()),
        "ranks": pa.list_(pa.int32()),
        "scores": pa.list_(pa.float64()),
    }
)
_LISTS = SCHEMA.types[1:]


def pack_lists(
    query_ids: pa.Array, lengths: np.ndarray, doc_ids: pa.Array, ranks: np.ndarray, scores: np.ndarray
) -> pa.RecordBatch:
    buffers = [None, pa.py_buffer(compute_offsets(lengths).astype(np.int32))]
    values = (doc_ids, pa.array(ranks, pa.int32()), pa.array(scores, pa.float64()))
    columns = [
        pa.Array.from_buffers(kind, len(lengths), buffers, children=[items])
        for kind, items in zip(_LISTS, values, strict=True)
    ]
    return pa.RecordBatch.from_arrays([query_ids, *columns], schema=SCHEMA)


def unpack_hits(lists: pa.RecordBatch) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The doc ids, ranks and scores of all lists, end to end."""
    doc_ids, ranks, scores = (lists.column(number).flatten() for number in (1, 2, 3))
    return doc_ids, ranks.to_numpy(), scores.to_numpy()


def count_hits_per_list(lists: pa.RecordBatch) -> np.ndarray:
    return np.diff(lists["doc_ids"].offsets.to_numpy()) if len(lists) else np.zeros(0, np.int32)


def concat_lists(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if not batches:
        return pa.RecordBatch.from_pylist([], SCHEMA)
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
