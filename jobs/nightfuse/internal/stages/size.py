"""Choose buckets and memory from what was ingested."""

import logging

from nightfuse.internal.config.schema import Spark
from nightfuse.internal.engine import resources, sizing
from nightfuse.internal.engine.sizing import Sizing, Workload
from nightfuse.internal.stages import ingest
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.size")


def plan(run: Run, spark: Spark) -> Sizing:
    offered = (
        resources.detect_machine_resources()
        if run.engine == "local"
        else resources.detect_spark_resources(spark.master, spark.conf)
    )
    dumps = ingest.load_dump_states(run).values()
    volumes = [dump.volume for dump in dumps if isinstance(dump, ingest.Pending)]
    decoded = sum(volume.decoded_bytes for volume in volumes)
    decoded += sum(dump.decoded_bytes for dump in dumps if isinstance(dump, CompactedLists))
    reranker = run.rerank.method_info if run.rerank else None
    extra = max(
        [reranker.memory_mib * resources.MIB if reranker else 0, *(volume.whole_file_bytes for volume in volumes)]
    )
    least_buckets = max(1, reranker.buckets_per_core * offered.slots if reranker else 1)
    return sizing.plan_sizing(Workload(decoded, extra, least_buckets), offered)


def work(run: Run, planned: Sizing) -> None:
    for reason in planned.summary_lines:
        log.info("%s", reason)
    run.record_file(Sizing).save(planned)
