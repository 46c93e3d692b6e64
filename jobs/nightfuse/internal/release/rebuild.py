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


def fuse_again(store: Store, release: Manifest, exclude: IdFilter, fusion_block_commit_id: int) -> Manifest:
    """Fuse a release again from its compacted lists, and return it with the new files. Nothing is committed.

    Args:
        store: The store that holds the lists, and gets the files.
        release: The release, whose own settings apply.
        exclude: The documents to leave out.
        fusion_block_commit_id: The commit id of the block list that `exclude` comes from.
    """
    settings = release.fusion.settings
    buckets = fusion.plan_buckets(store, release.input_lists, release.weightings, settings, len(release.files), exclude)
    decoded_bytes = sum(lists_record.decoded_bytes for lists_record in release.input_lists.values())
    engine = create_local_engine(decoded_bytes, f"fuse {release.night}")
    files = [bucket.file for bucket in fusion.fuse_buckets(engine, buckets, release.night, release.release_id)]
    return release.without_block_filtering.with_files(files, fusion_block_commit_id=fusion_block_commit_id)
