"""Relate chunks to the documents that they were cut from.

The setting `fusion.document` is a regular expression, and its match in a chunk's id is the document's id. With the
pattern `^[^#]+`, the chunks "manual#1" and "manual#2" both belong to the document "manual".

Two settings build on this. `max_chunks` limits how many chunks of one document a ranking may have. `merge_chunks`
fuses documents instead of chunks, so that models which cut the documents differently can still agree.

*Packed lists* are Arrow batches with one row of hits for each query, as `lists.packed` describes.
"""

import re

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import (
    compute_list_indices,
    compute_positions,
    mark_run_starts,
    renumber_ranks,
    stable_argsort,
)
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.candidates import find_candidates
from nightfuse.internal.lists import packed


def extract_document_id(chunk_id: str, pattern: str) -> str:
    """Return the id of a chunk's document. If the pattern has no match or an empty one, the chunk is its own document.

    Example:
        >>> extract_document_id("manual#2", "^[^#]+")
        'manual'
    """
    match = re.search(pattern, chunk_id)
    return match[0] if match and match[0] else chunk_id


def extract_document_ids(chunk_ids: pa.Array, pattern: str) -> pa.Array:
    """Return the document id of each chunk, as `extract_document_id` would, but search each distinct id only once."""
    encoded = chunk_ids.dictionary_encode()
    search = re.compile(pattern).search
    document_ids = []
    for chunk_id in encoded.dictionary.to_pylist():
        match = search(chunk_id)
        document_id = match[0] if match else ""
        document_ids.append(document_id or chunk_id)
    return pa.array(document_ids, pa.string()).take(encoded.indices)


def rank_chunks_within_documents(documents: pa.Array, lengths: np.ndarray) -> np.ndarray:
    """Return 1 for each hit that is its document's first chunk in its list, 2 for the second chunk, and so on.

    Args:
        documents: The document id of each hit, for lists laid end to end.
        lengths: The number of hits in each list.

    Example:
        >>> rank_chunks_within_documents(pa.array(["manual", "faq", "manual"]), np.array([3])).tolist()
        [1, 1, 2]
    """
    # A group holds the hits of one document in one list. A stable sort brings them together in their rank order.
    group_by_hit = find_candidates(documents, lengths).candidate_index_by_hit
    order = stable_argsort(group_by_hit)
    group_starts = np.flatnonzero(mark_run_starts(group_by_hit[order]))
    group_sizes = np.diff(group_starts, append=len(group_by_hit))
    chunk_ranks = np.empty(len(group_by_hit), np.int32)
    chunk_ranks[order] = compute_positions(group_sizes)
    return chunk_ranks


def collapse_to_documents(lists: pa.RecordBatch, pattern: str) -> pa.RecordBatch:
    """Turn packed lists of chunks into packed lists of documents, each represented by its best chunk.

    The ranks are renumbered to close the gaps, and tied chunks stay tied. An extra last column, `chunk_ids`, holds the
    ids of the best chunks.

    Example:
        >>> row = {"query_id": "q1", "doc_ids": ["a#2", "a#1", "b#1"], "ranks": [1, 2, 3], "scores": [0.9, 0.8, 0.7]}
        >>> collapse_to_documents(pa.RecordBatch.from_pylist([row], packed.SCHEMA), "^[^#]+").to_pylist()
        [{'query_id': 'q1', 'doc_ids': ['a', 'b'], 'ranks': [1, 2], 'scores': [0.9, 0.7], 'chunk_ids': ['a#2', 'b#1']}]
    """
    chunk_ids, ranks, scores = packed.unpack_hits(lists)
    chunks_per_list = packed.count_hits_per_list(lists)
    document_ids = extract_document_ids(chunk_ids, pattern)
    best_hits = np.flatnonzero(rank_chunks_within_documents(document_ids, chunks_per_list) == 1)

    list_indices = compute_list_indices(chunks_per_list)[best_hits]
    documents_per_list = np.bincount(list_indices, minlength=len(lists))
    document_ranks = renumber_ranks(ranks[best_hits], documents_per_list, list_indices)
    document_lists = packed.pack_lists(
        lists["query_id"], documents_per_list, document_ids.take(best_hits), document_ranks, scores[best_hits]
    )
    best_chunk_ids = pa.ListArray.from_arrays(document_lists["doc_ids"].offsets, chunk_ids.take(best_hits))
    return document_lists.append_column("chunk_ids", best_chunk_ids)


def collapse_if_merging_chunks(lists: pa.RecordBatch, fusion: Fusion) -> pa.RecordBatch:
    """Return packed lists with the ids that the fusion matches across models: document ids if it merges chunks."""
    if not fusion.merge_chunks:
        return lists
    return collapse_to_documents(lists, str(fusion.document)).select(packed.SCHEMA.names)
