"""Compute a digest that identifies the content of a model's lists, however they are divided into files and tasks.

Each list is hashed from its query id and, in order, the doc id, score and rank of every hit. The digest is the sum of
those hashes modulo 2^64. A sum does not depend on order, so each task can hash its own queries, and the driver adds
up the results.

Each dump (one model's files of hits for one night) has its digest stored. After a rollback, for example, that is how a
run recognises the dumps that must not be published again. So the computation must never change.
"""

import numpy as np
import pyarrow as pa
from numpy import uint64

from nightfuse.internal.compiled import Int32Array, Int64Array, UInt8Array, UInt64Array, compiled_loop
from nightfuse.internal.compiled.checks import compute_checked_offsets, get_checked_string_buffers
from nightfuse.internal.compiled.id_operations import hash_bytes, mix_bits
from nightfuse.internal.lists.packed import count_hits_per_list, unpack_hits


def sum_list_hashes(lists: pa.RecordBatch) -> int:
    """Return the sum of the hashes of some lists in the layout `lists.packed`, as a signed 64-bit integer.

    Add up the results for all parts of a dump, and pass the total to `format_content_digest`.
    """
    doc_ids, ranks, scores = unpack_hits(lists)
    list_offsets = compute_checked_offsets(count_hits_per_list(lists), doc_ids, ranks, scores)
    id_data, id_offsets = get_checked_string_buffers(doc_ids)
    query_data, query_offsets = get_checked_string_buffers(lists["query_id"])
    score_bits = scores.view(np.uint64)
    return _sum_hashes(len(lists), query_data, query_offsets, list_offsets, id_data, id_offsets, ranks, score_bits)


def format_content_digest(total: int, score_direction: str | None) -> str:
    """Return a dump's digest as 16 hexadecimal digits.

    Args:
        total: The sum of `sum_list_hashes` over all parts of the dump.
        score_direction: "similarity", "distance", or None if it is unknown. The same numbers fuse differently as
            distances, so they get another digest.
    """
    if score_direction == "distance":
        total += 1
    return f"{total % (1 << 64):016x}"


def parse_content_digest(content_digest: str, score_direction: str | None) -> int:
    """Return the `total` for which `format_content_digest` gives this digest."""
    total = int(content_digest, 16)
    return total - 1 if score_direction == "distance" else total


@compiled_loop
def _sum_hashes(
    list_count: int,
    query_data: UInt8Array,
    query_offsets: Int32Array,
    list_offsets: Int64Array,
    id_data: UInt8Array,
    id_offsets: Int32Array,
    ranks: Int32Array,
    score_bits: UInt64Array,
) -> int:
    total = uint64(0)
    for list_index in range(list_count):
        list_hash = hash_bytes(query_data, query_offsets[list_index], query_offsets[list_index + 1])
        for hit in range(list_offsets[list_index], list_offsets[list_index + 1]):
            hit_hash = mix_bits(hash_bytes(id_data, id_offsets[hit], id_offsets[hit + 1]) ^ score_bits[hit])
            list_hash = mix_bits(list_hash ^ hit_hash) + uint64(ranks[hit])
        total += mix_bits(list_hash)
    return np.int64(total)  # type: ignore[return-value]
