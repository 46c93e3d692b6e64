"""Read the samples of queries on which the audit takes its measurements. A small night is read whole."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import map_in_threads
from nightfuse.internal.config.ranking import Fusion
from nightfuse.internal.fusion import chunks
from nightfuse.internal.lists import flat, packed
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.store import Store

# To keep the audit quick, the sample has at most about 2,000 queries, and fewer if that would be more than 400,000 hits
# of one model. The limit on hits never reduces the target below 200 queries. The sampling rate is then rounded down to
# a power of two, which can halve the sample.
_MAX_SAMPLE_QUERIES = 2000
_MAX_SAMPLE_HITS_PER_MODEL = 400_000
_SAMPLE_QUERIES_FOR_LONG_LISTS = 200
# If the questions were numbered afresh, their earlier lists are spread over all files. Only some of those are read.
_MAX_HITS_TO_SEARCH_PER_MODEL = 1_000_000


def sample_lists(
    store: Store, input_lists: Mapping[str, CompactedLists], step: int, fusion: Fusion
) -> dict[str, pa.RecordBatch]:
    """Read a sample of each model's lists.

    One query in `step` is sampled: those with `hash(query_id) % step == 0`. Every model is therefore sampled on the
    same queries. `input_lists` holds each model's record of its stored files, which are split by the same hash.

    Returns:
        For each model, a batch with a row for each sampled query that has hits, as `lists.packed` describes. If the
        fusion merges chunks, the hits are documents.

    Raises:
        DamagedError: A stored file of a model's lists is damaged.
    """

    def read_sample(lists_record: CompactedLists) -> pa.RecordBatch:
        # File n holds the queries with `hash % file_count == n`, and both `file_count` and `step` are powers of two.
        # So the sample is all of the files 0, step, 2 * step and so on. With fewer than `step` files, it is only a
        # part of file 0, and `read` filters out the rest.
        file_count = len(lists_record.buckets)
        batches = [
            bucket_files.read(store, file, bucket=0, buckets=step, stored_buckets=file_count)
            for file in lists_record.bucket_files[::step]
        ]
        return _prepare(packed.concat_lists(batches), fusion)

    return dict(zip(input_lists, map_in_threads(read_sample, input_lists.values()), strict=True))


def choose_queries_to_look_up(query_ids: list[str], input_lists: Mapping[str, CompactedLists], count: int) -> list[str]:
    """Choose up to `count` of an earlier release's queries, such that their lists are in few of its files."""
    file_count = max(len(lists_record.buckets) for lists_record in input_lists.values())
    hit_count = max(lists_record.summary.rows_kept for lists_record in input_lists.values())
    max_files = max(file_count * _MAX_HITS_TO_SEARCH_PER_MODEL // hit_count, 1)

    ids_by_file = defaultdict[int, list[str]](list)
    for query_id, file_number in zip(query_ids, compute_buckets(pa.array(query_ids), file_count), strict=True):
        ids_by_file[file_number].append(query_id)
    chosen: list[str] = []
    for ids in sorted(ids_by_file.values(), key=len, reverse=True)[:max_files]:
        # The ids are in order, and the first ones alone may all be of one kind, so they are taken at even intervals.
        wanted = min(count - len(chosen), len(ids))
        chosen += [ids[number * len(ids) // wanted] for number in range(wanted)]
    return chosen


def look_up_lists(
    store: Store,
    input_lists: Mapping[str, CompactedLists],
    query_ids: Collection[str],
    fusion: Fusion,
    with_scores: bool = True,
) -> dict[str, pa.RecordBatch]:
    """Read each model's lists for these queries, in the same form as `sample_lists`. The scores may be left out.

    Raises:
        DamagedError: A stored file of the lists is damaged.
    """
    wanted = pa.array(query_ids, pa.string())

    def look_up(lists_record: CompactedLists) -> pa.RecordBatch:
        batches = []
        for file_number in np.unique(compute_buckets(wanted, len(lists_record.buckets))):
            file = lists_record.bucket_files[file_number]
            lists = bucket_files.read_flat(store, file, bucket=0, buckets=1, stored_buckets=1, with_scores=with_scores)
            batches.append(flat.to_packed(lists.filter(pc.is_in(lists["query_id"], wanted))))
        return _prepare(packed.concat_lists(batches), fusion)

    return dict(zip(input_lists, map_in_threads(look_up, input_lists.values()), strict=True))


def _prepare(lists: pa.RecordBatch, fusion: Fusion) -> pa.RecordBatch:
    has_hits = packed.count_hits_per_list(lists) > 0
    return chunks.collapse_if_merging_chunks(lists if has_hits.all() else lists.filter(has_hits), fusion)


def choose_sampling_step(input_lists: Mapping[str, CompactedLists]) -> int:
    """Return a power of two, n, such that one query in n makes a small enough sample."""
    query_count = max(lists_record.summary.queries for lists_record in input_lists.values())
    hit_count = max(lists_record.summary.rows_kept for lists_record in input_lists.values())
    step_for_queries = query_count / _MAX_SAMPLE_QUERIES
    step_for_hits = min(hit_count / _MAX_SAMPLE_HITS_PER_MODEL, query_count / _SAMPLE_QUERIES_FOR_LONG_LISTS)
    return 1 << int(np.ceil(np.log2(max(step_for_queries, step_for_hits, 1))))
