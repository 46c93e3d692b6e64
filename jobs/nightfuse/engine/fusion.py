"""The fusion job. Lists are partitioned by query already, so a task fuses one bucket and nothing is shuffled."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import partial

import pyarrow as pa

from nightfuse.config.ranking import Fusion, Vote
from nightfuse.engine import usage
from nightfuse.engine.protocol import Engine
from nightfuse.fusion import kernel
from nightfuse.fusion.blocked import NOTHING, Blocked
from nightfuse.store import bucket_files, table_files
from nightfuse.store.lists import Compacted, with_distances
from nightfuse.store.manifest import DataFile
from nightfuse.store.records import StoredFile
from nightfuse.store.store import Store


@dataclass(frozen=True)
class BucketToFuse:
    store: Store
    number: int
    of: int
    files: dict[str, tuple[StoredFile, int]]
    """For each model, the file that holds the bucket, and how many buckets its lists were written in."""
    votes: Mapping[str, Vote]
    fusion: Fusion
    distances: list[str]
    blocked: Blocked

    def rows(self, counts: kernel.FusionCounts) -> Iterator[pa.RecordBatch]:
        with_scores = self.fusion.traits.needs_scores or self.fusion.score_details
        lists = {
            model: bucket_files.read_flat(self.store, file, self.number, self.of, stored, with_scores)
            for model, (file, stored) in self.files.items()
        }
        return kernel.fuse(lists, self.votes, self.fusion, self.distances, counts, self.blocked)


@dataclass(frozen=True)
class FusedBucket:
    file: DataFile
    counts: kernel.FusionCounts
    peak_python: int


def buckets_of(
    store: Store,
    voters: Mapping[str, Compacted],
    votes: Mapping[str, Vote],
    fusion: Fusion,
    least: int = 1,
    blocked: Blocked = NOTHING,
) -> list[BucketToFuse]:
    count = max([least, *(len(lists.buckets) for lists in voters.values())])
    distances = with_distances({model: lists.summary for model, lists in voters.items()})

    def files(number: int) -> dict[str, tuple[StoredFile, int]]:
        return {
            model: (lists.file(lists.buckets[number % len(lists.buckets)]), len(lists.buckets))
            for model, lists in voters.items()
        }

    return [
        BucketToFuse(store, number, count, files(number), votes, fusion, distances, blocked) for number in range(count)
    ]


def fuse(engine: Engine, buckets: list[BucketToFuse], night: date, release_id: str) -> list[FusedBucket]:
    return engine.map([partial(_write, bucket, night, release_id) for bucket in buckets])


def _write(bucket: BucketToFuse, night: date, release_id: str) -> FusedBucket:
    counts, schema = kernel.FusionCounts(), kernel.schema(bucket.fusion)
    file = table_files.write(bucket.store, night, release_id, bucket.number, bucket.of, schema, bucket.rows(counts))
    return FusedBucket(file, counts, usage.peak())
