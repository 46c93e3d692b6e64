"""Compact dumps that belong to no night, into a store that lasts as long as one command."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import pyarrow as pa

from nightfuse.config.ranking import Fusion, Reading, Vote
from nightfuse.dumps.estimate import estimate
from nightfuse.dumps.evidence import Evidence
from nightfuse.dumps.listing import DumpFile, Listing, list_dump
from nightfuse.engine import compaction, fusion, offer, sizing
from nightfuse.engine.local import LocalEngine
from nightfuse.errors import DumpError, TransientError
from nightfuse.fusion.kernel import FusionCounts
from nightfuse.store.lists import Compacted
from nightfuse.store.store import Store

# Plain text below this size is not sampled.
_SMALL_BYTES = 4 << 20
_BUCKET_BYTES = 32 << 20


@dataclass(frozen=True)
class Scratch:
    store: Store
    lists: dict[str, Compacted]
    refusals: dict[str, DumpError]
    listings: dict[str, Listing]

    def unfit(self, votes: Mapping[str, Vote], settings: Fusion) -> dict[str, DumpError]:
        """The dumps that were refused, are empty, or lack what this fusion needs."""
        refusals = dict(self.refusals)
        for name, lists in self.lists.items():
            try:
                if not lists.summary.rows_kept:
                    raise DumpError("It holds no hits. Leave it out, or have it written again.")
                if votes[name].weight:
                    lists.summary.require_fit_for(settings)
            except DumpError as error:
                refusals[name] = error
        return refusals

    def fused(self, votes: Mapping[str, Vote], settings: Fusion, counts: FusionCounts) -> Iterator[pa.RecordBatch]:
        for bucket in fusion.buckets_of(self.store, self.lists, votes, settings):
            yield from bucket.rows(counts)


@contextmanager
def compacted(
    dumps: Mapping[str, tuple[str, Reading]], progress: Callable[[int, int], None] = lambda done, total: None
) -> Iterator[Scratch]:
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        scratch, decoded, readable = Scratch(Store(folder, is_scratch=True), {}, {}, {}), 0, {}
        for number, (name, (path, reading)) in enumerate(dumps.items()):
            try:
                scratch.listings[name] = listing = _complete(path, reading)
                found = listing.files
                size = sum(file.size for file in found)
                decoded += (
                    size
                    if size < _SMALL_BYTES and not any(map(_may_be_packed, found))
                    else estimate(found, Evidence(reading)).decoded_bytes
                )
                readable[name] = compaction.Dump(found, reading, str(number))
            except DumpError as error:
                scratch.refusals[name] = error
        plan = sizing.plan(sizing.Need(decoded, least_buckets=decoded // _BUCKET_BYTES), offer.of_machine())
        engine = LocalEngine(plan.tasks_at_once, "compact", progress)
        for name, outcome in compaction.compact(engine, scratch.store, readable, plan.buckets).dumps.items():
            path = dumps[name][0]
            if list_dump(path, dumps[name][1].where).files != scratch.listings[name].files:
                raise TransientError(f"{path} changed while it was read. Try again when its producer has finished.")
            if isinstance(outcome, DumpError):
                scratch.refusals[name] = outcome
            else:
                scratch.lists[name] = outcome
        yield scratch


def _may_be_packed(file: DumpFile) -> bool:
    return file.size > 4096 and not file.name.lower().endswith(
        (".trec", ".res", ".run", ".txt", ".tsv", ".csv", ".jsonl")
    )


def _complete(path: str, reading: Reading) -> Listing:
    listing = list_dump(path, reading.where)
    if listing.unfinished:
        raise DumpError(f"{path} is still being written: it holds {listing.unfinished[0]}.")
    if not listing.files:
        raise DumpError(f"There is no dump at {path}.")
    return listing
