"""Build and take apart packed lists, the layout in which a model's lists are processed.

Packed lists are an Arrow record batch with one row for each query. A row holds the query's hits in rank order:

    query_id   doc_ids        ranks    scores
    "q1"       ["d7", "d2"]   [1, 2]   [0.9, 0.4]
    "q2"       ["d5"]         [1]      [NaN]

No value is null, so that NumPy can use the columns without a copy. A missing score is NaN.
"""

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_offsets, concat_batches

SCHEMA = pa.schema(
    {
        "query_id": pa.string(),
        "doc_ids": pa.list_(pa.string()),
        "ranks": pa.list_(pa.int32()),
        "scores": pa.list_(pa.float64()),
    }
)
_LIST_TYPES = SCHEMA.types[1:]


def pack_lists(
    query_ids: pa.Array, lengths: np.ndarray, doc_ids: pa.Array, ranks: np.ndarray, scores: np.ndarray
) -> pa.RecordBatch:
    """Build packed lists from an id and a length for each query, and the hits of all queries laid end to end.

    Example:
        >>> doc_ids = pa.array(["d7", "d2", "d5"])
        >>> lists = pack_lists(pa.array(["q1", "q2"]), np.array([2, 1]), doc_ids, np.array([1, 2, 1]), np.zeros(3))
        >>> lists["doc_ids"].to_pylist()
        [['d7', 'd2'], ['d5']]
    """
    # The three list columns share one buffer of offsets, and have no buffer that marks nulls.
    buffers = [None, pa.py_buffer(compute_offsets(lengths).astype(np.int32))]
    hit_columns = (doc_ids, pa.array(ranks, pa.int32()), pa.array(scores, pa.float64()))
    list_columns = [
        pa.Array.from_buffers(list_type, len(lengths), buffers, children=[values])
        for list_type, values in zip(_LIST_TYPES, hit_columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays([query_ids, *list_columns], schema=SCHEMA)


def unpack_hits(lists: pa.RecordBatch) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the doc ids, ranks and scores of all the lists, laid end to end."""
    doc_ids = lists.column(1).flatten()
    ranks = lists.column(2).flatten().to_numpy()
    scores = lists.column(3).flatten().to_numpy()
    return doc_ids, ranks, scores


def count_hits_per_list(lists: pa.RecordBatch) -> np.ndarray:
    """Return the length of each list."""
    if not len(lists):
        return np.zeros(0, np.int32)
    return np.diff(lists["doc_ids"].offsets.to_numpy())


def concat_lists(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Join batches that have the same schema. A lone batch is not copied, and an empty input gives an empty batch."""
    if not batches:
        return pa.RecordBatch.from_pylist([], SCHEMA)
    if len(batches) == 1:
        return batches[0]
    return concat_batches(batches)
