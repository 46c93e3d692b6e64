"""Give the lists, rows and caches of format 1 the checksums that later formats have from the start.

Format 1 is what version 0.1.0 wrote. *Lists* are the stored copy of one model's hits (`store.lists`), and *rows* are a
release's fused rankings. A checksum that is added now detects only later damage, so each file is validated first.
"""

from nightfuse.errors import DamagedError
from nightfuse.internal.format_1 import decoding
from nightfuse.internal.lists import content_digest, packed
from nightfuse.internal.lists.buckets import compute_buckets
from nightfuse.internal.store import bucket_files, model_caches
from nightfuse.internal.store.checksums import compute_checksum
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.store import Store


def has_row_checksums(release: Manifest) -> bool:
    """Return whether all of a release's Parquet files have checksums."""
    return all(file.checksum for file in release.files)


def is_old_cache(name: str) -> bool:
    """Return whether the cache file of this name has no checksum."""
    return name.endswith(decoding.CACHE_ENDING)


def can_trust_lists(lists_record: CompactedLists, needs_checksums: bool) -> bool:
    """Return whether to reuse these lists and not reread their dump. Validation can miss damage in old lists."""
    return bool(lists_record.content_digest) or not needs_checksums


def upgrade_lists(store: Store, lists_record: CompactedLists) -> CompactedLists:
    """Return the record of some lists with checksums and a content digest, without saving it.

    Lists that have them already are returned as they are, and are not read.

    Raises:
        DamagedError: The old lists are not valid.
    """
    if lists_record.content_digest:
        return lists_record
    hit_count = 0
    hash_sum = 0
    for bucket, file in enumerate(lists_record.bucket_files):
        batch = bucket_files.read(store, file)
        if (compute_buckets(batch["query_id"], len(lists_record.buckets)) != bucket).any():
            raise DamagedError.for_file(store.locate(file.name))
        # Packed lists are Arrow batches with one row of hits for each query.
        hit_count += packed.count_hits_per_list(batch).sum()
        hash_sum += content_digest.sum_list_hashes(batch)
    if hit_count != lists_record.summary.rows_kept:
        folder = lists_record.buckets[0].rpartition("/")[0]
        raise DamagedError.for_file(store.locate(folder), "does not hold the hits that it should")

    checksums = {}
    for file in lists_record.files:
        with store.open(file, whole=True) as opened:
            checksums[file.name] = compute_checksum(opened.read_buffer())
    digest = content_digest.format_content_digest(hash_sum, lists_record.summary.scores)
    return lists_record.model_copy(update={"checksums": checksums, "content_digest": digest})


def check_and_upgrade_lists(
    store: Store, lists_record: CompactedLists, verify_checksums: bool = True
) -> CompactedLists:
    """Check lists of any format, and return their record with checksums.

    Args:
        store: The store that holds the lists.
        lists_record: Their record.
        verify_checksums: Whether to read files that have checksums. If not, the right size is enough. Old files are
            always read.

    Raises:
        DamagedError: A file is missing or damaged.
    """
    if lists_record.content_digest and (verify_checksums or store.find_missing_or_wrong_size(lists_record.files)):
        store.require_intact(lists_record.files)
    return upgrade_lists(store, lists_record)


def upgrade_rows(store: Store, release: Manifest) -> Manifest:
    """Return a manifest with a checksum for each Parquet file. The caller must have checked the files."""

    def add_checksum(file: DataFile) -> DataFile:
        if file.checksum:
            return file
        return file.model_copy(update={"checksum": compute_checksum(store.read(store.table_file(file.path)))})

    unfiltered = list(map(add_checksum, release.unfiltered)) if release.unfiltered else release.unfiltered
    return release.with_files(list(map(add_checksum, release.files)), unfiltered=unfiltered)


def upgrade_cache(store: Store, name: str) -> None:
    """Replace an old cache file with one that has a checksum."""
    model_caches.write(store, name.removesuffix(decoding.CACHE_ENDING), model_caches.read(store, name))
    store.delete(name)
