"""The job that lays an incremental dump over a model's lists of the night before, and writes all of tonight's lists.

`sources.incremental` runs it after compaction, and `sources.full_dump` uses it to take deleted documents out of a dump.
A list from tonight's dump is *fresh*, and one that is taken from the night before is *carried*. A bucket is a group of
queries that is chosen by a hash of `query_id`.

Most lists pass through the job in their stored layout, without being unpacked, and the digest of the result is worked
out from the few that change. A shuffle is needed only if a question has a new id, which can move its list to another
bucket.
"""

import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nightfuse.internal.arrays import (
    choose_hits_per_batch,
    close_up_ranks,
    compute_list_indices,
    mark_run_starts,
    split_into_batches,
    to_numpy_mask,
)
from nightfuse.internal.engine.protocol import Engine, Packet, pickle_aligned
from nightfuse.internal.lists import flat, packed
from nightfuse.internal.lists.buckets import compute_bucket, compute_buckets
from nightfuse.internal.lists.content_digest import format_content_digest, parse_content_digest, sum_list_hashes
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.list_keys import compute_keys, is_among
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store

# A packet holds the ids that a bucket's earlier lists lose, or lists that arrive in it under a new id.
_LOST_IDS_TAG = 0
_MOVED_LISTS_TAG = 1
# While lists are merged, an extra column has the id that each had on the night before. It is null for a fresh list.
_EARLIER_ID = "earlier_id"
_MERGE_SCHEMA = flat.SCHEMA.append(pa.field(_EARLIER_ID, pa.string()))
_NO_LISTS = pa.RecordBatch.from_pylist([], _MERGE_SCHEMA)
# A packed hit has an offset, a rank and a score besides its id.
_PACKED_BYTES_PER_HIT = 4 + 4 + 8


@dataclass(frozen=True)
class CarriedBucket:
    """One bucket of tonight's lists. Queries are named by their keys (`store.list_keys`).

    Attributes:
        file: The file that holds the lists.
        content_change: What has to be added to the sum of the earlier lists' hashes (`lists.content_digest`).
        counts: The numbers of `queries` with hits, of `hits`, of `decoded_bytes`, of `fresh_hits`, of `removed_hits`
            and of `dropped_lists`.
        fresh: The queries that have a fresh list.
        carried: The queries that have a carried list.
        carried_from: For each of `carried`, the query that had the list on the night before.
    """

    file: StoredFile
    content_change: int
    counts: Counter[str]
    fresh: np.ndarray
    carried: np.ndarray
    carried_from: np.ndarray


@dataclass(frozen=True)
class CarryJob:
    """The job for one model.

    Attributes:
        store: The store that holds all the lists.
        folder: The folder for the new files, relative to the store.
        earlier: The model's lists of the night before.
        fresh: The lists of tonight's dump, or None if the job only takes documents out of `earlier`.
        gone: The sorted keys of the documents that have left the corpus, which are taken out of the fresh lists.
        newly_gone: Those of them that the earlier lists can still have.
    """

    store: Store
    folder: str
    earlier: CompactionResult
    fresh: CompactionResult | None
    gone: np.ndarray
    newly_gone: np.ndarray

    @property
    def bucket_count(self) -> int:
        """The number of buckets that are written."""
        return max(len(self.earlier.buckets), len(self.fresh.buckets) if self.fresh else 0)

    def run(self, engine: Engine, new_ids: Mapping[str, str | None]) -> list[CarriedBucket]:
        """Write tonight's lists.

        Args:
            engine: Runs the tasks.
            new_ids: For each earlier query id whose list must not stay under that id, the id that the list moves to,
                or None if it is dropped.

        Raises:
            DamagedError: A file of lists is damaged.
        """
        new_ids_by_bucket = defaultdict[int, dict[str, str | None]](dict)
        for earlier_id, new_id in new_ids.items():
            new_ids_by_bucket[compute_bucket(earlier_id, self.bucket_count)][earlier_id] = new_id
        buckets = [(bucket, new_ids_by_bucket[bucket]) for bucket in range(self.bucket_count)]
        if any(new_id is not None for new_id in new_ids.values()):
            senders = [partial(self._send_moves, *bucket) for bucket in buckets]
            return engine.shuffle(senders, self.bucket_count, self._receive_moves)

        # A bucket takes less time than Spark needs to start a task, so each task gets several.
        task_count = min(engine.count_task_slots(), self.bucket_count)
        results = engine.map([partial(self._write_buckets, buckets[task::task_count]) for task in range(task_count)])
        return [results[bucket % task_count][bucket // task_count] for bucket in range(self.bucket_count)]

    def compute_content_digest(self, buckets: list[CarriedBucket], score_direction: str | None) -> str:
        """Return the digest of the lists that `run` has written."""
        content_sum = parse_content_digest(str(self.earlier.content_digest), self.earlier.summary.scores)
        return format_content_digest(content_sum + sum(bucket.content_change for bucket in buckets), score_direction)

    def _read(self, lists_record: CompactionResult, bucket: int) -> pa.RecordBatch:
        file_count = len(lists_record.buckets)
        file = lists_record.file(lists_record.buckets[bucket % file_count])
        return flat.to_flat(bucket_files.read_flat(self.store, file, bucket, self.bucket_count, file_count))

    def _send_moves(self, bucket: int, new_ids: Mapping[str, str | None]) -> Iterator[Packet]:
        """Tell a bucket which of its ids lose their lists, and send the lists that move to their new buckets."""
        yield Packet(bucket, _LOST_IDS_TAG, pickle_aligned(new_ids))
        moving_ids = [earlier_id for earlier_id, new_id in new_ids.items() if new_id is not None]
        if not moving_ids:
            return
        earlier = self._read(self.earlier, bucket)
        moving = earlier.filter(_has_id(earlier, moving_ids))
        query_ids = pa.array([new_ids[earlier_id] for earlier_id in moving["query_id"].to_pylist()], pa.string())
        moved = pa.record_batch([query_ids, *moving.columns[1:], moving["query_id"]], schema=_MERGE_SCHEMA)
        targets = compute_buckets(query_ids, self.bucket_count)
        for target in np.unique(targets).tolist():
            yield Packet(target, _MOVED_LISTS_TAG, moved.filter(targets == target).serialize())

    def _receive_moves(self, bucket: int, packets: Iterable[Packet]) -> CarriedBucket:
        return self._write_bucket(bucket, *_decode_packets(packets))

    def _write_buckets(self, buckets: list[tuple[int, dict[str, str | None]]]) -> list[CarriedBucket]:
        return [self._write_bucket(bucket, new_ids, moved=_NO_LISTS) for bucket, new_ids in buckets]

    def _write_bucket(self, bucket: int, new_ids: Mapping[str, str | None], moved: pa.RecordBatch) -> CarriedBucket:
        """Write one bucket. Each earlier list is either kept untouched or removed, and any others are added."""
        fresh = self._read(self.fresh, bucket) if self.fresh else _NO_LISTS.select(flat.SCHEMA.names)
        fresh = pa.record_batch([*fresh.columns, pa.nulls(len(fresh), pa.string())], schema=_MERGE_SCHEMA)
        earlier = self._read(self.earlier, bucket)
        earlier = pa.record_batch([*earlier.columns, earlier["query_id"]], schema=_MERGE_SCHEMA)

        fresh_ids = fresh["query_id"].to_pylist()
        is_replaced = _has_id(earlier, fresh_ids)
        is_dropped = _has_id(earlier, [query_id for query_id, new_id in new_ids.items() if new_id is None])
        stays = ~is_replaced & ~_has_id(earlier, list(new_ids))
        loses_hits = _has_any_document(earlier, self.newly_gone)
        is_kept = stays & ~loses_hits
        arriving = [fresh, moved.filter(~_has_id(moved, fresh_ids)), earlier.filter(stays & loses_hits)]
        added = _remove_documents(packed.concat_lists(arriving), self.gone)
        removed = earlier.filter(~is_kept)

        lists = _merge_by_query_id(earlier, is_kept, added)
        file = bucket_files.write_flat(self.store, self.folder, bucket, _split(lists.select(flat.SCHEMA.names)))
        is_fresh = to_numpy_mask(lists[_EARLIER_ID].is_null())
        lengths = flat.count_hits_per_list(lists)
        counts = Counter(
            queries=int(np.count_nonzero(lengths)),
            hits=int(lengths.sum()),
            decoded_bytes=flat.count_id_bytes(lists) + _PACKED_BYTES_PER_HIT * int(lengths.sum()),
            fresh_hits=int(lengths[is_fresh].sum()),
            removed_hits=sum(map(_count_hits, arriving)) - _count_hits(added),
            dropped_lists=int(np.count_nonzero(is_dropped & ~is_replaced)),
        )
        keys = compute_keys(lists["query_id"])
        return CarriedBucket(
            file=file,
            content_change=_sum_hashes(added) - _sum_hashes(removed),
            counts=counts,
            fresh=keys[is_fresh],
            carried=keys[~is_fresh],
            carried_from=compute_keys(lists[_EARLIER_ID].drop_null()),
        )


def _decode_packets(packets: Iterable[Packet]) -> tuple[dict[str, str | None], pa.RecordBatch]:
    """Return the new ids of a bucket's earlier lists, and the lists that have moved into it."""
    new_ids = {}
    moved = [_NO_LISTS]
    for packet in packets:
        if packet.tag == _LOST_IDS_TAG:
            new_ids = pickle.loads(packet.data)
        else:
            moved.append(pa.ipc.read_record_batch(packet.data, _MERGE_SCHEMA))
    return new_ids, packed.concat_lists(moved)


def _merge_by_query_id(earlier: pa.RecordBatch, is_kept: np.ndarray, added: pa.RecordBatch) -> pa.RecordBatch:
    """Return the kept and the added lists, sorted by query id."""
    is_wanted = np.concatenate([is_kept, np.ones(len(added), bool)])
    order = pc.sort_indices(pa.concat_arrays([earlier["query_id"], added["query_id"]])).to_numpy()
    rows = order[is_wanted[order]]
    # Most lists stay next to their neighbours, and copying whole runs of them is much faster than `take`.
    is_added = rows >= len(earlier)
    run_starts = np.flatnonzero(mark_run_starts(rows - np.arange(len(rows)), is_added))
    runs = [earlier[:0]]
    for start, stop in pairwise([*run_starts, len(rows)]):
        if is_added[start]:
            runs.append(added.slice(rows[start] - len(earlier), stop - start))
        else:
            runs.append(earlier.slice(rows[start], stop - start))
    return packed.concat_lists(runs)


def _has_id(lists: pa.RecordBatch, query_ids: list[str]) -> np.ndarray:
    return to_numpy_mask(pc.is_in(lists["query_id"], pa.array(query_ids, pa.string())))


def _count_hits(lists: pa.RecordBatch) -> int:
    return int(flat.count_hits_per_list(lists).sum())


def _split(lists: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    """Cut flat lists into batches that are small enough to be unpacked."""
    lengths = flat.count_hits_per_list(lists)
    for start, stop in split_into_batches(lengths, choose_hits_per_batch(flat.count_id_bytes(lists), lengths)):
        yield lists[start:stop]


def _sum_hashes(lists: pa.RecordBatch) -> int:
    return sum(sum_list_hashes(flat.to_packed(batch)) for batch in _split(lists))


def _has_any_document(lists: pa.RecordBatch, documents: np.ndarray) -> np.ndarray:
    """Return whether each list has one of the documents with these sorted keys."""
    if not (len(documents) and len(lists)):
        return np.zeros(len(lists), bool)
    counts = []
    for batch in map(flat.to_packed, _split(lists)):
        is_match = is_among(compute_keys(batch["doc_ids"].flatten()), documents)
        list_indices = compute_list_indices(packed.count_hits_per_list(batch))
        counts.append(np.bincount(list_indices[is_match], minlength=len(batch)))
    return np.concatenate(counts) > 0


def _remove_documents(lists: pa.RecordBatch, documents: np.ndarray) -> pa.RecordBatch:
    """Return the lists, in any order, without these documents. The hits below a removed one move up."""
    is_affected = _has_any_document(lists, documents)
    batches = [lists.filter(~is_affected)]
    for batch in map(flat.to_packed, _split(lists.filter(is_affected))):
        doc_ids, ranks, scores = packed.unpack_hits(batch)
        is_removed = is_among(compute_keys(doc_ids), documents)
        kept_hits = np.flatnonzero(~is_removed)
        list_indices = compute_list_indices(packed.count_hits_per_list(batch))
        lengths = np.bincount(list_indices[kept_hits], minlength=len(batch))
        new_ranks = close_up_ranks(ranks, is_removed, list_indices)
        shortened = packed.pack_lists(batch["query_id"], lengths, doc_ids.take(kept_hits), new_ranks, scores[kept_hits])
        batches.append(pa.record_batch([*flat.to_flat(shortened).columns, batch[_EARLIER_ID]], schema=_MERGE_SCHEMA))
    return packed.concat_lists(batches)
