"""The `size` stage, which chooses the number of buckets and the memory for `compact`, `fuse` and `rerank`.

A bucket is a group of queries that one task holds in memory. This module gathers the two inputs: how large the night
is, and what the machine or cluster has. The arithmetic is in `engine.sizing`.
"""

import logging

from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine import resources, sizing
from nightfuse.internal.engine.sizing import Sizing, Workload
from nightfuse.internal.stages import ingest
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.size")


def plan(run: Run, spark: Spark) -> Sizing:
    """Choose the buckets and the memory for the dumps that the run has ingested.

    Args:
        run: The run, which names the engine.
        spark: The Spark settings, which show the cluster's resources. The local engine ignores them.
    """
    if run.engine == "local":
        available = resources.detect_machine_resources()
    else:
        available = resources.detect_spark_resources(spark.master, spark.conf)
    return sizing.plan_sizing(_estimate_workload(run, available.slots), available)


def work(run: Run, planned: Sizing) -> None:
    """Log the sizing, and save it for the stages that run on an engine."""
    for line in planned.summary_lines:
        log.info("%s", line)
    run.record_file(Sizing).save(planned)


def _estimate_workload(run: Run, task_slots: int) -> Workload:
    """Estimate what the night needs, on an engine that can run `task_slots` tasks concurrently."""
    decoded_bytes = 0
    # Besides its bucket, a task may hold a file that cannot be streamed or a reranker, but only one at a time.
    extra_bytes = 0
    for dump in ingest.load_dump_states(run).values():
        if isinstance(dump, ingest.Pending):
            decoded_bytes += dump.volume.decoded_bytes + dump.source.carried_bytes
            extra_bytes = max(extra_bytes, dump.volume.whole_file_bytes)
        elif isinstance(dump, CompactedLists):
            decoded_bytes += dump.decoded_bytes

    min_buckets = 1
    if run.rerank:
        reranker = run.rerank.method_info
        extra_bytes = max(extra_bytes, reranker.memory_mib * resources.MIB)
        min_buckets = max(min_buckets, reranker.buckets_per_core * task_slots)
    return Workload(decoded_bytes, extra_bytes=extra_bytes, least_buckets=min_buckets)
