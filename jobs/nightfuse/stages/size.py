"""Choose buckets and memory from what was ingested."""

import logging

from nightfuse.config.project import Spark
from nightfuse.engine import offer, sizing
from nightfuse.engine.sizing import Need, Sizing
from nightfuse.stages import ingest
from nightfuse.store.lists import Lists
from nightfuse.store.runs import Run

log = logging.getLogger("nightfuse.size")


def plan(run: Run, spark: Spark) -> Sizing:
    offered = offer.of_machine() if run.engine == "local" else offer.of_spark(spark.master, spark.conf)
    dumps = ingest.dumps_of(run).values()
    volumes = [dump.volume for dump in dumps if isinstance(dump, ingest.Pending)]
    decoded = sum(volume.decoded_bytes for volume in volumes)
    decoded += sum(dump.decoded_bytes for dump in dumps if isinstance(dump, Lists))
    reranker = run.rerank.traits if run.rerank else None
    extra = max([reranker.memory_mib * offer.MIB if reranker else 0, *(volume.whole_file_bytes for volume in volumes)])
    least_buckets = max(1, reranker.buckets_per_core * offered.slots if reranker else 1)
    return sizing.plan(Need(decoded, extra, least_buckets), offered)


def work(run: Run, planned: Sizing) -> None:
    for reason in planned.reasons:
        log.info("%s", reason)
    run.note(Sizing).save(planned)
