"""Compact dumps that belong to no night, into a store that lasts as long as one command."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import pyarrow as pa

from nightfuse.errors import DumpError, TransientError
from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting
from nightfuse.internal.dumps.compaction.size_estimate import estimate_dump_size
from nightfuse.internal.dumps.discovery.listing import DumpFile, DumpListing, list_dump
from nightfuse.internal.dumps.validation.evidence import DumpEvidence
from nightfuse.internal.engine import resources, sizing
from nightfuse.internal.engine.jobs import compaction, fusion
from nightfuse.internal.engine.local import LocalEngine
from nightfuse.internal.fusion.kernel import FusionCounts
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.store import Store

# Plain text below this size is not sampled.
_SMALL_BYTES = 4 << 20
_BUCKET_BYTES = 32 << 20


@dataclass(frozen=True)
class ScratchDumps:
    store: Store
    lists: dict[str, CompactionResult]
    errors: dict[str, DumpError]
    listings: dict[str, DumpListing]

    def find_unusable_dumps(self, weightings: Mapping[str, Weighting], settings: Fusion) -> dict[str, DumpError]:
        """The dumps that were refused, are empty, or lack what this fusion needs."""
        refusals = dict(self.errors)
        for name, lists in self.lists.items():
            try:
                if not lists.summary.rows_kept:
                    raise DumpError("It holds no hits. Leave it out, or have it written again.")
                if weightings[name].weight:
                    lists.summary.require_usable_for(settings)
            except DumpError as error:
                refusals[name] = error
        return refusals

    def fuse_rows(
        self, weightings: Mapping[str, Weighting], settings: Fusion, counts: FusionCounts
    ) -> Iterator[pa.RecordBatch]:
        for bucket in fusion.plan_buckets(self.store, self.lists, weightings, settings):
            yield from bucket.fuse_rows(counts)


@contextmanager
def compact_to_scratch(
    dumps: Mapping[str, tuple[str, ReadOptions]], progress: Callable[[int, int], None] = lambda done, total: None
) -> Iterator[ScratchDumps]:
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        scratch, decoded, readable = ScratchDumps(Store(folder, is_scratch=True), {}, {}, {}), 0, {}
        for number, (name, (path, read_options)) in enumerate(dumps.items()):
            try:
                scratch.listings[name] = listing = _complete(path, read_options)
                found = listing.files
                size = sum(file.size for file in found)
                decoded += (
                    size
                    if size < _SMALL_BYTES and not any(map(_may_be_packed, found))
                    else estimate_dump_size(found, DumpEvidence(read_options)).decoded_bytes
                )
                readable[name] = compaction.DumpToCompact(found, read_options, str(number))
            except DumpError as error:
                scratch.errors[name] = error
        plan = sizing.plan_sizing(
            sizing.Workload(decoded, least_buckets=decoded // _BUCKET_BYTES), resources.detect_machine_resources()
        )
        engine = LocalEngine(plan.tasks_at_once, "compact", progress)
        for name, outcome in compaction.compact_dumps(engine, scratch.store, readable, plan.buckets).dumps.items():
            path = dumps[name][0]
            if list_dump(path, dumps[name][1].where).files != scratch.listings[name].files:
                raise TransientError(f"{path} changed while it was read. Try again when its producer has finished.")
            if isinstance(outcome, DumpError):
                scratch.errors[name] = outcome
            else:
                scratch.lists[name] = outcome
        yield scratch


def _may_be_packed(file: DumpFile) -> bool:
    return file.size > 4096 and not file.name.lower().endswith(
        (".trec", ".res", ".run", ".txt", ".tsv", ".csv", ".jsonl")
    )


def _complete(path: str, read_options: ReadOptions) -> DumpListing:
    listing = list_dump(path, read_options.where)
    if listing.unfinished_files:
        raise DumpError(f"{path} is still being written: it holds {listing.unfinished_files[0]}.")
    if not listing.files:
        raise DumpError(f"There is no dump at {path}.")
    return listing
