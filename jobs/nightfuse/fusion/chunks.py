"""Chunks and their documents. A pattern's match in a chunk's id is its document; an id without one is its own."""

import re

import numpy as np
import pyarrow as pa

from nightfuse.arrays import changes, owners, positions, stable_order
from nightfuse.config.ranking import Fusion
from nightfuse.fusion.candidates import candidates_of
from nightfuse.lists import packed


def document_of(chunk_id: str, pattern: str) -> str:
    match = re.search(pattern, chunk_id)
    return (match and match[0]) or chunk_id


def documents_of(chunk_ids: pa.Array, pattern: str) -> pa.Array:
    distinct, search = chunk_ids.dictionary_encode(), re.compile(pattern).search
    found = [((match := search(chunk)) and match[0]) or chunk for chunk in distinct.dictionary.to_pylist()]
    return pa.array(found, pa.string()).take(distinct.indices)


def place_in_document(documents: pa.Array, lengths: np.ndarray) -> np.ndarray:
    """For the hits of lists laid end to end: 1 for a document's first chunk in its list, 2 for its second."""
    same = candidates_of(documents, lengths).of_hit
    order, places = stable_order(same), np.empty(len(same), np.int32)
    places[order] = positions(np.diff(np.flatnonzero(changes(same[order])), append=len(same)))
    return places


def by_document(lists: pa.RecordBatch, pattern: str) -> pa.RecordBatch:
    """Packed lists of each document's best chunk, numbered again, with a last column of those chunks' ids."""
    chunk_ids, lengths = lists["doc_ids"].flatten(), packed.lengths_of(lists)
    documents = documents_of(chunk_ids, pattern)
    best = np.flatnonzero(place_in_document(documents, lengths) == 1)
    list_of = owners(lengths)[best]
    ranks, scores = (lists[name].flatten().to_numpy()[best] for name in ("ranks", "scores"))
    lengths = np.bincount(list_of, minlength=len(lengths))
    is_untied = changes(list_of, ranks)
    ranks = positions(lengths)[is_untied][np.cumsum(is_untied) - 1]
    merged = packed.pack(lists["query_id"], lengths, documents.take(best), ranks, scores)
    return merged.append_column("chunk_ids", pa.ListArray.from_arrays(merged["doc_ids"].offsets, chunk_ids.take(best)))


def comparable(lists: pa.RecordBatch, fusion: Fusion) -> pa.RecordBatch:
    """Packed lists with the ids by which the fusion matches one model's hits with another's."""
    return by_document(lists, str(fusion.document)).select(packed.SCHEMA.names) if fusion.merge_chunks else lists
