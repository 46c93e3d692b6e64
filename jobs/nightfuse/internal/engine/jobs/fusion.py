"""The fusion job, which fuses the models' compacted lists and writes the files of a draft release.

The `fuse` stage runs it. Compacted lists are a model's checked hits as `jobs.compaction` stored them, in one file for
each bucket (a group of queries). A draft is a release that has not been audited yet.

Compaction has already put each query in the same bucket for every model. One task therefore reads one bucket, fuses it
and writes one file, and nothing is shuffled.

Lists that were compacted with fewer buckets can still be used, because bucket counts are powers of two. For example,
the queries of bucket 5 of 8 are all in bucket 1 of 4, so the task reads that file and picks out its own queries.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial

import pyarrow as pa

from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.files import map_overlapping
from nightfuse.internal.fusion import kernel
from nightfuse.internal.store import bucket_files, table_files
from nightfuse.internal.store.lists import CompactionResult, models_with_distances
from nightfuse.internal.store.manifest import DataFile
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store


@dataclass(frozen=True)
class BucketToFuse:
    """Everything that a task needs to fuse one bucket.

    Attributes:
        store: The store that holds the compacted lists.
        number: The bucket's number.
        bucket_count: The number of buckets in this fusion.
        files: For each model, the file that holds the bucket's queries, and the number of buckets that the model's
            lists were compacted into.
        weightings: How much each model counts.
        fusion: The fusion settings.
        distance_models: The models whose scores are distances, so that the lowest score is the best.
        exclude: Matches the documents to leave out of the rankings.
    """

    store: Store
    number: int
    bucket_count: int
    files: dict[str, tuple[StoredFile, int]]
    weightings: Mapping[str, Weighting]
    fusion: Fusion
    distance_models: list[str]
    exclude: kernel.IdFilter | None

    def fuse_rows(self, counts: kernel.FusionCounts) -> Iterator[pa.RecordBatch]:
        """Read the bucket's lists and return the fused rows. Iterating over them adds their statistics to `counts`."""
        with_scores = self.fusion.method_info.needs_scores or self.fusion.score_details

        def read_lists(model: str) -> pa.RecordBatch:
            file, stored_buckets = self.files[model]
            return bucket_files.read_flat(self.store, file, self.number, self.bucket_count, stored_buckets, with_scores)

        lists = dict(zip(self.files, map_overlapping(read_lists, self.files, self.store.root), strict=True))
        return kernel.fuse(lists, self.weightings, self.fusion, self.distance_models, counts, self.exclude)


@dataclass(frozen=True)
class FusedBucket:
    """The result of fusing one bucket.

    Attributes:
        file: The file of rankings that the task wrote. It is not part of the table until a release commits it.
        counts: The fusion's statistics for this bucket.
        peak_python_mib: The peak memory of the process that ran the task.
    """

    file: DataFile
    counts: kernel.FusionCounts
    peak_python_mib: int


def plan_buckets(
    store: Store,
    input_lists: Mapping[str, CompactionResult],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    min_buckets: int = 1,
    exclude: kernel.IdFilter | None = None,
) -> list[BucketToFuse]:
    """Divide a fusion into buckets, without reading any lists.

    Args:
        store: The store that holds the compacted lists.
        input_lists: For each model to fuse, the record that names the files of its compacted lists.
        weightings: How much each model counts.
        fusion: The fusion settings.
        min_buckets: The smallest acceptable number of buckets, a power of two. A model whose lists have more
            buckets raises the number to its own.
        exclude: Matches the documents to leave out of the rankings.

    Returns:
        The buckets, in the order of their numbers.
    """
    bucket_count = max([min_buckets, *(len(record.buckets) for record in input_lists.values())])
    distance_models = models_with_distances({model: record.summary for model, record in input_lists.items()})
    buckets = []
    for number in range(bucket_count):
        files = {}
        for model, lists_record in input_lists.items():
            stored_bucket_count = len(lists_record.buckets)
            file_name = lists_record.buckets[number % stored_bucket_count]
            files[model] = (lists_record.file(file_name), stored_bucket_count)
        buckets.append(BucketToFuse(store, number, bucket_count, files, weightings, fusion, distance_models, exclude))
    return buckets


def fuse_buckets(engine: Engine, buckets: list[BucketToFuse], night: date, release_id: str) -> list[FusedBucket]:
    """Fuse each bucket in a task of its own, and write its rankings as one file of the given night and release."""
    return engine.map([partial(_fuse_and_write, bucket, night, release_id) for bucket in buckets])


def _fuse_and_write(bucket: BucketToFuse, night: date, release_id: str) -> FusedBucket:
    counts = kernel.FusionCounts()
    schema = kernel.build_ranking_schema(bucket.fusion)
    rows = bucket.fuse_rows(counts)
    file = table_files.write(bucket.store, night, release_id, bucket.number, bucket.bucket_count, schema, rows)
    return FusedBucket(file, counts, usage.read_peak_memory_mib())
