"""Choose Spark's buckets and memory from what was ingested."""

import logging
from collections.abc import Mapping

from nightfuse.engine import sizing
from nightfuse.engine.sizing import Offer, Sizing
from nightfuse.stages.ingest import all_ingested
from nightfuse.store.records import Record
from nightfuse.store.runs import Run

log = logging.getLogger("nightfuse.size")

# A bucket's texts, and for a cross-encoder also PyTorch and a model of about 100 million parameters.
_TEXTS_MIB, _RERANKER_MIB = 300, {"cross-encoder": 1600}


class Sized(Record):
    offer: Offer
    sizing: Sizing


def size(run: Run, master: str, conf: Mapping[str, str]) -> Sizing:
    return _plan(run, sizing.offer_of(master, conf), 0)


def planned(run: Run) -> Sizing:
    return run.get("size", Sized).sizing


def grow(run: Run) -> Sizing:
    """After a job ran out of memory, so that its retry does not fail the same way."""
    sized = run.get("size", Sized)
    log.warning("Spark ran out of memory; the next attempt gets more buckets and more memory")
    return _plan(run, sized.offer, sized.sizing.growth + 1)


def _plan(run: Run, offer: Offer, growth: int) -> Sizing:
    ingested = all_ingested(run).values()
    volumes = [model.pending.volume for model in ingested if model.pending]
    decoded = sum(volume.decoded_bytes for volume in volumes)
    decoded += sum(model.lists.decoded_bytes for model in ingested if model.lists)
    reranker = _RERANKER_MIB.get(run.rerank.method, _TEXTS_MIB) * sizing.MIB if run.rerank else 0
    extra = max([reranker, *(volume.whole_file_bytes for volume in volumes)])
    # A cross-encoder has hours of work in a night that would fit one bucket, and so one core.
    least_buckets = 4 * offer.slots if run.rerank and run.rerank.method == "cross-encoder" else 1
    plan = sizing.plan(decoded, extra, offer, growth, least_buckets)
    for reason in plan.reasons:
        log.info("%s", reason)
    run.put("size", Sized(offer=offer, sizing=plan))
    return plan
