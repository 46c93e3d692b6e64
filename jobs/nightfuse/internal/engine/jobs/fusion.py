"""The fusion job. Lists are partitioned by query already, so a task fuses one bucket and nothing is shuffled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial

import pyarrow as pa

from nightfuse.internal.config.ranking import Fusion, Weighting
from nightfuse.internal.engine import usage
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.fusion import kernel
from nightfuse.internal.store import bucket_files, table_files
from nightfuse.internal.store.lists import CompactionResult, models_with_distances
from nightfuse.internal.store.manifest import DataFile
from nightfuse.internal.store.records import StoredFile
from nightfuse.internal.store.store import Store


@dataclass(frozen=True)
class BucketToFuse:
    store: Store
    number: int
    bucket_count: int
    files: dict[str, tuple[StoredFile, int]]
    """For each model, the file that holds the bucket, and how many buckets its lists were written in."""
    weightings: Mapping[str, Weighting]
    fusion: Fusion
    distances: list[str]
    exclude: kernel.IdFilter | None

    def fuse_rows(self, counts: kernel.FusionCounts) -> Iterator[pa.RecordBatch]:
        with_scores = self.fusion.method_info.needs_scores or self.fusion.score_details
        lists = {
            model: bucket_files.read_flat(self.store, file, self.number, self.bucket_count, stored, with_scores)
            for model, (file, stored) in self.files.items()
        }
        return kernel.fuse(lists, self.weightings, self.fusion, self.distances, counts, self.exclude)


@dataclass(frozen=True)
class FusedBucket:
    file: DataFile
    counts: kernel.FusionCounts
    peak_python_mib: int


def plan_buckets(
    store: Store,
    fused_lists: Mapping[str, CompactionResult],
    weightings: Mapping[str, Weighting],
    fusion: Fusion,
    least: int = 1,
    exclude: kernel.IdFilter | None = None,
) -> list[BucketToFuse]:
    count = max([least, *(len(lists.buckets) for lists in fused_lists.values())])
    distances = models_with_distances({model: lists.summary for model, lists in fused_lists.items()})

    def files(number: int) -> dict[str, tuple[StoredFile, int]]:
        return {
            model: (lists.file(lists.buckets[number % len(lists.buckets)]), len(lists.buckets))
            for model, lists in fused_lists.items()
        }

    return [
        BucketToFuse(store, number, count, files(number), weightings, fusion, distances, exclude)
        for number in range(count)
    ]


def fuse_buckets(engine: Engine, buckets: list[BucketToFuse], night: date, release_id: str) -> list[FusedBucket]:
    return engine.map([partial(_write, bucket, night, release_id) for bucket in buckets])


def _write(bucket: BucketToFuse, night: date, release_id: str) -> FusedBucket:
    counts, schema = kernel.FusionCounts(), kernel.build_ranking_schema(bucket.fusion)
    file = table_files.write(
        bucket.store, night, release_id, bucket.number, bucket.bucket_count, schema, bucket.fuse_rows(counts)
    )
    return FusedBucket(file, counts, usage.peak())
