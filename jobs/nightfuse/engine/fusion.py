"""The fusion job. Lists are partitioned by query already, so a task fuses one bucket and nothing is shuffled."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING

import pyarrow as pa

from nightfuse.config.ranking import Fusion, Vote
from nightfuse.engine import usage
from nightfuse.fusion import kernel
from nightfuse.store import bucket_files, lists, table_files
from nightfuse.store.lists import Lists
from nightfuse.store.manifest import DataFile

if TYPE_CHECKING:
    from pyspark import SparkContext


@dataclass(frozen=True)
class FusedBucket:
    file: DataFile
    queries: int
    shared_hits: Counter[str]
    peak_python: int


@dataclass(frozen=True)
class Job:
    store: str
    night: date
    release_id: str
    votes: Mapping[str, Vote]
    fusion: Fusion
    buckets: int
    distances: list[str]

    def run(self, context: "SparkContext", voters: Mapping[str, Lists]) -> list[FusedBucket]:
        tasks = [
            (bucket, {model: (lists.file_for(stored, bucket), len(stored.buckets)) for model, stored in voters.items()})
            for bucket in range(self.buckets)
        ]
        return context.parallelize(tasks, self.buckets).map(self._fuse_bucket).collect()

    def _fuse_bucket(self, task: tuple[int, dict[str, tuple[str, int]]]) -> FusedBucket:
        usage.start_task()
        bucket, sources = task
        loaded = {
            model: bucket_files.read(f"{self.store}/{file}", bucket, self.buckets, stored)
            for model, (file, stored) in sources.items()
        }
        queries, shared = 0, Counter[str]()

        def rows() -> Iterator[pa.RecordBatch]:
            nonlocal queries
            for fused in kernel.fuse(loaded, self.votes, self.fusion, self.distances):
                queries += fused.queries
                shared.update(fused.shared_hits)
                yield fused.rows

        file = table_files.write(
            self.store, self.night, self.release_id, bucket, self.buckets, kernel.schema(self.fusion), rows()
        )
        return FusedBucket(file, queries, shared, usage.task_peak())
