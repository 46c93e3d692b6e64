"""Write a release's files of rankings again, so that they agree with the block list. Nothing here commits.

A release has one file for each *bucket*, which is a group of queries. Only the buckets that a block or an unblock
concerns get a new file. The new manifest also names the files as they were fused, so that lifting a block can bring the
hits back.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from nightfuse.errors import NightfuseError
from nightfuse.internal.engine.jobs import fusion
from nightfuse.internal.release import rebuild, texts
from nightfuse.internal.store import bucket_files, table_files
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns import checks
from nightfuse.internal.takedowns.block_filter import BlockFilter

log = logging.getLogger("nightfuse.block")


class _FilteredBucket(NamedTuple):
    """A bucket's file without blocked documents, the ids that were removed, and whether a query lost all its hits."""

    file: DataFile
    removed: set[str]
    has_emptied: bool


def rewrite_release(
    snapshot: Snapshot, release: Manifest, before_writing: Callable[[], None]
) -> tuple[Manifest, set[str]]:
    """Put unblocked documents back into a release, and take blocked ones out.

    Args:
        snapshot: The version of the table, whose block list applies.
        release: The release's manifest.
        before_writing: Is called before any file is written.

    Returns:
        The manifest, which equals `release` if nothing has to change, and the ids that were taken out.
    """
    store = snapshot.store
    block_list = snapshot.block_list
    if release.is_fused_with(block_list.commit_id):
        return release, set()
    fused_before = release.without_block_filtering
    fused = fused_before
    if block_list.lifted_since_fusion(release):
        before_writing()
        try:
            fused = _fuse_with_unblocked(snapshot, fused_before)
        except NightfuseError as error:  # This failure must not keep a block from taking effect.
            log.warning("%s is still missing the unblocked documents: %s", release.night, error)

    # A bucket that gets a document back starts again from its fused file. The others keep what was filtered before.
    restored_buckets = checks.find_buckets_to_restore(store, release, block_list)
    files = list(release.files)
    for bucket, fused_file in enumerate(fused.files):
        if bucket in restored_buckets or fused_file != fused_before.files[bucket]:
            files[bucket] = fused_file

    results = []
    blocked = block_list.filter_for(release)
    if blocked:
        engine = rebuild.create_local_engine(decoded_bytes=0, job=f"block {release.night}")
        filter_bucket = partial(_filter_bucket, store, release, blocked, before_writing)
        results = engine.map([partial(filter_bucket, bucket, file) for bucket, file in enumerate(files)])
        files = [result.file for result in results]
    removed = {doc_id for result in results for doc_id in result.removed}

    if files == fused.files:
        return fused, removed
    if files == release.files and fused is fused_before:
        return release, removed
    filtered = fused.with_files(
        files,
        unfiltered=fused.files,
        filter_block_commit_id=block_list.commit_id,
        has_emptied=release.has_emptied or any(result.has_emptied for result in results),
    )
    return filtered, removed


def _fuse_with_unblocked(snapshot: Snapshot, release: Manifest) -> Manifest:
    """Fuse those buckets again whose lists have a document that was blocked at the fusion, and no longer is.

    A reranked release that has such a bucket is returned as it is, because only a run may ask the reranker.
    """
    block_list = snapshot.block_list
    lifted = block_list.lifted_since_fusion(release)
    updated = release.model_copy(update={"fusion_unblock_commit_id": block_list.commit_id})
    buckets, engine = rebuild.plan_fusion(snapshot.store, release, block_list.filter_at_fusion(updated))
    is_concerned = engine.map([partial(_lists_have_match, bucket, lifted) for bucket in buckets])
    buckets = [bucket for bucket in buckets if is_concerned[bucket.number]]
    if not buckets:
        return updated
    if release.rerank:
        return release

    files = list(release.files)
    results = fusion.fuse_buckets(engine, buckets, release.night, release.release_id)
    for bucket, result in zip(buckets, results, strict=True):
        # The file is the same if the document ranks below `top_k`.
        if result.file.checksum != files[bucket.number].checksum:
            files[bucket.number] = result.file
    if files == release.files:
        return updated
    return texts.add_missing_texts(updated.with_files(files), snapshot, engine)


def _lists_have_match(bucket: fusion.BucketToFuse, documents: BlockFilter) -> bool:
    """Return whether any model has one of these documents in its lists for a bucket."""
    for file, stored_bucket_count in bucket.files.values():
        lists = bucket_files.read(bucket.store, file, bucket.number, bucket.bucket_count, stored_bucket_count)
        if documents.match_ids(lists["doc_ids"].flatten()).any():
            return True
    return False


def _filter_bucket(
    store: Store,
    release: Manifest,
    blocked: BlockFilter,
    before_writing: Callable[[], None],
    bucket: int,
    file: DataFile,
) -> _FilteredBucket:
    """Write a bucket's file again without the blocked documents, if it has any."""
    schema = table_files.release_schema(release)
    with table_files.open_file(store, file) as read_columns:
        blocked_ids = checks.find_blocked_in_columns(read_columns, release, blocked)
        if not blocked_ids:
            return _FilteredBucket(file, blocked_ids, has_emptied=False)
        before = list(read_columns(schema.names))
    before_writing()
    after = list(map(blocked.remove_blocked, before))
    file = table_files.write(store, release.night, release.release_id, bucket, len(release.files), schema, after)
    has_emptied = table_files.count_rankings(after) < table_files.count_rankings(before)
    return _FilteredBucket(file, blocked_ids, has_emptied)
