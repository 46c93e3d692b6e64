"""Fuse an existing release again, on this machine's threads.

A repair does this to replace damaged rankings, and `nightfuse unblock` to bring back a document that was taken down.
The input is the release's compacted lists, which are the store's copy of each model's hits (`store.lists`).
"""

from nightfuse.internal.engine import resources, sizing
from nightfuse.internal.engine.jobs import fusion
from nightfuse.internal.engine.local import LocalEngine
from nightfuse.internal.fusion.kernel import IdFilter
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.store import Store


def create_local_engine(decoded_bytes: int, job: str) -> LocalEngine:
    """Return an engine that runs as many tasks at a time as this machine has cores and memory for.

    Args:
        decoded_bytes: The size in memory of the lists that the job reads, or 0 if it reads none.
        job: A name for the job, such as "fuse 2026-12-30".
    """
    plan = sizing.plan_sizing(sizing.Workload(decoded_bytes), resources.detect_machine_resources())
    return LocalEngine(plan.tasks_at_once, job)


def plan_fusion(store: Store, release: Manifest, exclude: IdFilter) -> tuple[list[fusion.BucketToFuse], LocalEngine]:
    """Return the buckets of a release, to be fused with its own settings and without `exclude`, and an engine."""
    settings = release.fusion.settings
    buckets = fusion.plan_buckets(store, release.input_lists, release.weightings, settings, len(release.files), exclude)
    decoded_bytes = sum(lists_record.decoded_bytes for lists_record in release.input_lists.values())
    return buckets, create_local_engine(decoded_bytes, f"fuse {release.night}")


def fuse_again(store: Store, release: Manifest, exclude: IdFilter) -> Manifest:
    """Fuse a release again without the documents in `exclude`, and return it with the new files, uncommitted."""
    buckets, engine = plan_fusion(store, release, exclude)
    files = [bucket.file for bucket in fusion.fuse_buckets(engine, buckets, release.night, release.release_id)]
    return release.without_block_filtering.with_files(files)
