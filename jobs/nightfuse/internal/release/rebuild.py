"""Make a release's lists again from its dumps, and its rows from its lists, on this machine's threads."""

import os
from contextlib import suppress
from datetime import date

from nightfuse.errors import DamagedError, DumpError, NightfuseError
from nightfuse.internal.config.ranking import ReadOptions
from nightfuse.internal.dumps.discovery.listing import list_dump
from nightfuse.internal.engine import resources, sizing
from nightfuse.internal.engine.jobs import compaction, fusion
from nightfuse.internal.engine.local import LocalEngine
from nightfuse.internal.fusion.kernel import IdFilter
from nightfuse.internal.release import identity, texts
from nightfuse.internal.store import bucket_files, table_files
from nightfuse.internal.store.checksums import compute_checksum
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import DataFile, Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot


def create_local_engine(decoded_bytes: int, job: str) -> LocalEngine:
    return LocalEngine(
        sizing.plan_sizing(sizing.Workload(decoded_bytes), resources.detect_machine_resources()).tasks_at_once, job
    )


def rebuild_lists(
    store: Store, night: date, model: str, lists: CompactedLists, distrust: bool = False
) -> CompactedLists:
    """These lists with checksums: as they are, from a sound twin, or from their dump if that has the same content."""
    twins = [
        other for other in store.load_compacted_lists(night, model) if other.content and other.content == lists.content
    ]
    for candidate in [lists, *twins] if lists.content or not distrust else []:
        with suppress(DamagedError):
            store.require_intact(candidate.files)
            return bucket_files.add_checksums(store, candidate)
    inputs = lists.inputs
    moved = os.path.normpath(f"{store.root}/{inputs.place}") if (inputs.place or "").startswith("..") else inputs.path
    in_place = list_dump(inputs.path, lists.read_options.where).files
    found = [file for file in list_dump(moved, lists.read_options.where).files or in_place if file.size]
    dump = compaction.DumpToCompact(
        found, lists.read_options.to_settings(ReadOptions), store.lists_folder(night, model, lists.id)
    )
    is_as_written = identity.fingerprint_without_ctime(in_place) == inputs.as_written
    if found and (lists.content or is_as_written):
        engine = create_local_engine(lists.decoded_bytes, f"compact {night}")
        fresh = compaction.compact_dumps(engine, store, {model: dump}, len(lists.buckets)).dumps[model]
        if not isinstance(fresh, DumpError) and lists.content in (None, fresh.content):
            mended = lists.model_copy(update=dict(fresh))
            store.lists_file(night, model, lists.id).save(mended)
            return mended
    raise NightfuseError(
        f"The lists of {model} cannot be made again, since its dump at {inputs.path} is gone or has changed."
    )


def rebuild_release(store: Store, release: Manifest, distrust: bool) -> Manifest:
    """With checksums, and a new name if it has new rows. `distrust` is for format 1, whose damage may not show."""
    models, lost = dict(release.models), []
    for name, member in release.models.items():
        if member.lists:
            try:
                lists = rebuild_lists(store, release.night, name, member.lists, distrust)
                models[name] = member.model_copy(update={"lists": lists})
            except NightfuseError as error:
                lost.append(str(error))
    mended = release.model_copy(update={"models": models})
    if not _is_sound(store, release.without_block_filtering):
        if release.rerank:
            raise NightfuseError(
                f"Reranking may cost requests, so it is left to `nightfuse run --night {release.night}`."
            )
        blocked = Snapshot(store).block_list.filter_at_fusion(release)
        mended = fuse_again(store, mended, blocked, release.fused_at).with_new_name()
    elif not _is_sound(store, release):
        mended = mended.without_block_filtering.with_new_name()
    elif lost:
        raise NightfuseError(" ".join(lost))
    else:
        unfiltered = release.unfiltered and [_with_sum(store, file) for file in release.unfiltered]
        mended = mended.with_files([_with_sum(store, file) for file in release.files], unfiltered=unfiltered)
    return texts.rebuild_damaged_texts(mended, store, create_local_engine(0, f"texts {release.night}"))


def _is_sound(store: Store, release: Manifest) -> bool:
    with suppress(DamagedError):
        table_files.require_intact(store, release)
        return True
    return False


def _with_sum(store: Store, file: DataFile) -> DataFile:
    return (
        file
        if file.checksum
        else file.model_copy(update={"checksum": compute_checksum(store.read(store.table_file(file.path)))})
    )


def fuse_again(store: Store, release: Manifest, exclude: IdFilter, fused_at: int) -> Manifest:
    """Fuse a release again from its compacted lists, and return it with the new files. Nothing is committed.

    Args:
        store: The store that holds the lists, and gets the files.
        release: The release, whose own settings apply.
        exclude: The documents to leave out.
        fused_at: The commit id of the block list that `exclude` comes from.
    """
    settings = release.fusion.settings
    buckets = fusion.plan_buckets(store, release.fused_lists, release.weightings, settings, len(release.files), exclude)
    engine = create_local_engine(
        sum(lists.decoded_bytes for lists in release.fused_lists.values()), f"fuse {release.night}"
    )
    files = [bucket.file for bucket in fusion.fuse_buckets(engine, buckets, release.night, release.release_id)]
    return release.without_block_filtering.with_files(files, fused_at=fused_at)
