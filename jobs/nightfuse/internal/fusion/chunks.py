"""Chunks and their documents. A pattern's match in a chunk's id is its document; an id without one is its own."""

import re

import numpy as np
import pyarrow as pa

from nightfuse.internal.arrays import compute_list_indices, compute_positions, mark_run_starts, stable_argsort
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion.candidates import find_candidates
from nightfuse.internal.lists import packed


def extract_document_id(chunk_id: str, pattern: str) -> str:
    match = re.search(pattern, chunk_id)
    return (match and match[0]) or chunk_id


def extract_document_ids(chunk_ids: pa.Array, pattern: str) -> pa.Array:
    distinct, search = chunk_ids.dictionary_encode(), re.compile(pattern).search
    found = [((match := search(chunk)) and match[0]) or chunk for chunk in distinct.dictionary.to_pylist()]
    return pa.array(found, pa.string()).take(distinct.indices)


def rank_chunks_within_documents(documents: pa.Array, lengths: np.ndarray) -> np.ndarray:
    """For the hits of lists laid end to end: 1 for a document's first chunk in its list, 2 for its second."""
    same = find_candidates(documents, lengths).candidate_index_by_hit
    order, places = stable_argsort(same), np.empty(len(same), np.int32)
    places[order] = compute_positions(np.diff(np.flatnonzero(mark_run_starts(same[order])), append=len(same)))
    return places


def collapse_to_documents(lists: pa.RecordBatch, pattern: str) -> pa.RecordBatch:
    """Packed lists of each document's best chunk, numbered again, with a last column of those chunks' ids."""
    chunk_ids, lengths = lists["doc_ids"].flatten(), packed.count_hits_per_list(lists)
    documents = extract_document_ids(chunk_ids, pattern)
    best = np.flatnonzero(rank_chunks_within_documents(documents, lengths) == 1)
    list_of = compute_list_indices(lengths)[best]
    ranks, scores = (lists[name].flatten().to_numpy()[best] for name in ("ranks", "scores"))
    lengths = np.bincount(list_of, minlength=len(lengths))
    is_untied = mark_run_starts(list_of, ranks)
    ranks = compute_positions(lengths)[is_untied][np.cumsum(is_untied) - 1]
    merged = packed.pack_lists(lists["query_id"], lengths, documents.take(best), ranks, scores)
    return merged.append_column("chunk_ids", pa.ListArray.from_arrays(merged["doc_ids"].offsets, chunk_ids.take(best)))


def collapse_if_merging_chunks(lists: pa.RecordBatch, fusion: Fusion) -> pa.RecordBatch:
    """Packed lists with the ids by which the fusion matches one model's hits with another's."""
    return (
        collapse_to_documents(lists, str(fusion.document)).select(packed.SCHEMA.names) if fusion.merge_chunks else lists
    )
