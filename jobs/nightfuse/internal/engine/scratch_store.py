"""Compaction of dumps that belong to no night, into a temporary store.

Commands such as `nightfuse fuse` and `nightfuse evaluate` accept dumps (the models' files of hits) by path. Compaction,
in `jobs.compaction`, checks every row and rewrites the hits as one file for each bucket of queries. This module runs it
with the local engine, so they pass the same checks and do not have to fit in memory.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import pyarrow as pa

from nightfuse.errors import DumpError, TransientError
from nightfuse.internal.config.ranking import Fusion, ReadOptions, Weighting
from nightfuse.internal.dumps.discovery.listing import DumpListing, list_dump
from nightfuse.internal.engine import dump_paths, resources, sizing
from nightfuse.internal.engine.jobs import compaction, fusion
from nightfuse.internal.engine.local import LocalEngine
from nightfuse.internal.engine.protocol import ProgressCallback, ignore_progress
from nightfuse.internal.fusion.kernel import FusionCounts
from nightfuse.internal.store.lists import CompactionResult
from nightfuse.internal.store.store import Store

# The caller fuses one bucket at a time, so buckets of about this size keep its memory low.
_BUCKET_BYTES = 32 << 20


@dataclass(frozen=True)
class ScratchDumps:
    """Dumps that have been compacted into a temporary store. Each dump's name is in either `lists` or `errors`.

    Attributes:
        store: The temporary store.
        lists: For each valid dump, the record that names its compacted files and summarises them.
        errors: The reason why each other dump was refused.
        listings: The files of each dump that was found and complete.
    """

    store: Store
    lists: dict[str, CompactionResult]
    errors: dict[str, DumpError]
    listings: dict[str, DumpListing]

    def find_unusable_dumps(self, weightings: Mapping[str, Weighting], settings: Fusion) -> dict[str, DumpError]:
        """Return an error for each dump that was refused, is empty, or is missing what the fusion method needs."""
        errors = dict(self.errors)
        for name, lists_record in self.lists.items():
            if not lists_record.summary.rows_kept:
                errors[name] = DumpError(dump_paths.NO_HITS_MESSAGE)
            elif weightings[name].weight:
                try:
                    lists_record.summary.require_usable_for(settings)
                except DumpError as error:
                    errors[name] = error
        return errors

    def fuse_rows(
        self, weightings: Mapping[str, Weighting], settings: Fusion, counts: FusionCounts
    ) -> Iterator[pa.RecordBatch]:
        """Yield the fused rows of the valid dumps, one bucket after another, and add their statistics to `counts`."""
        for bucket in fusion.plan_buckets(self.store, self.lists, weightings, settings):
            yield from bucket.fuse_rows(counts)


@contextmanager
def compact_to_scratch(
    dumps: Mapping[str, tuple[str, ReadOptions]],
    progress: ProgressCallback = ignore_progress,
    may_have_no_files: Collection[str] = (),
) -> Iterator[ScratchDumps]:
    """Compact dumps into a temporary store, which is deleted at the end of the `with` statement.

    Args:
        dumps: The path and the read options of each dump, by name.
        progress: Is called with the numbers of finished tasks and of all tasks.
        may_have_no_files: The dumps that count as empty, and not as missing, if they have no files.

    Yields:
        The compacted dumps. An invalid dump is reported in their `errors`, and does not stop the others.

    Raises:
        TransientError: A dump changed while it was read.
    """
    with TemporaryDirectory(prefix="nightfuse-") as folder:
        scratch = ScratchDumps(Store(folder, is_scratch=True), lists={}, errors={}, listings={})
        readable_dumps = {}
        decoded_bytes = 0
        for number, (name, (path, read_options)) in enumerate(dumps.items()):
            try:
                listing = dump_paths.list_complete_dump(path, read_options, needs_files=name not in may_have_no_files)
                scratch.listings[name] = listing
                decoded_bytes += dump_paths.estimate_decoded_bytes(listing.files, read_options)
                readable_dumps[name] = compaction.DumpToCompact(listing.files, read_options, folder=str(number))
            except DumpError as error:
                scratch.errors[name] = error

        workload = sizing.Workload(decoded_bytes, least_buckets=decoded_bytes // _BUCKET_BYTES)
        plan = sizing.plan_sizing(workload, resources.detect_machine_resources())
        engine = LocalEngine(plan.tasks_at_once, "compact", progress)
        result = compaction.compact_dumps(engine, scratch.store, readable_dumps, plan.buckets)

        for name, outcome in result.dumps.items():
            path, read_options = dumps[name]
            if list_dump(path, read_options.where).files != scratch.listings[name].files:
                raise TransientError(dump_paths.CHANGED_MESSAGE.format(path=path))
            if isinstance(outcome, DumpError):
                scratch.errors[name] = outcome
            else:
                scratch.lists[name] = outcome
        yield scratch
