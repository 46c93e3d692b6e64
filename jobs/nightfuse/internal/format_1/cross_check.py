"""Find damage in a release of format 1 by fusing its lists again and comparing the result with its rows.

Format 1 is what version 0.1.0 wrote, and has no checksums. A release's *rows* are its fused rankings, and its *lists*
are the stored hits of each model. `integrity.verify` and `integrity.reuse` call this.

A flipped bit in an id or a score passes validation. But the rows were computed from the lists, so damage to either
can show as a stored row that a new fusion does not give.
"""

from datetime import date

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.engine.jobs import fusion
from nightfuse.internal.format_1.upgrading import has_row_checksums
from nightfuse.internal.fusion import kernel
from nightfuse.internal.store import table_files
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.store import Store

# The rank is not compared, because a reranker may have changed it.
_COMPARED_COLUMNS = ["query_id", "doc_id", "score"]


def rows_contradict_lists(store: Store, release: Manifest) -> bool:
    """Return whether a release has a row that its lists do not give. A release with checksums is not read."""
    if has_row_checksums(release):
        return False
    settings = release.fusion.settings
    schema = kernel.build_ranking_schema(settings)
    buckets = fusion.plan_buckets(store, release.input_lists, release.weightings, settings, len(release.files))
    for bucket, file in zip(buckets, release.files, strict=True):
        fused = pa.Table.from_batches(bucket.fuse_rows(kernel.FusionCounts()), schema).select(_COMPARED_COLUMNS)
        stored = pa.Table.from_batches(table_files.read(store, file, _COMPARED_COLUMNS), fused.schema)
        if len(stored.join(fused, _COMPARED_COLUMNS, join_type="left anti", use_threads=False)):
            return True
    return False


def require_agreement_with_rows(store: Store, night: date, model: str, lists_record: CompactedLists) -> None:
    """Raise a DamagedError if a release that was fused from these lists contradicts them.

    Lists with checksums pass without being read. A release that is itself unreadable proves nothing, and is skipped.
    """
    if lists_record.content_digest:
        return
    for file in store.manifest_files(night).values():
        release = file.find_intact()
        if (
            release is None
            or model not in release.input_lists
            or release.input_lists[model].buckets != lists_record.buckets
        ):
            continue
        try:
            is_contradicted = rows_contradict_lists(store, release)
        except DamagedError:
            continue
        if is_contradicted:
            raise DamagedError(f"they, or another model's, do not give the rows of release {release.release_id}.")
