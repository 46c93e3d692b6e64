"""Make a release's lists again from its dumps, and its rows from its lists, on this machine's threads."""

import os
from contextlib import suppress
from datetime import date

from nightfuse.config.ranking import Reading
from nightfuse.dumps.listing import list_dump
from nightfuse.engine import compaction, fusion, offer, sizing
from nightfuse.engine.local import LocalEngine
from nightfuse.errors import DamagedError, DumpError, NightfuseError
from nightfuse.release import identity, texts
from nightfuse.store import bucket_files, table_files
from nightfuse.store.blocks import Blocks
from nightfuse.store.checksums import checksum_of
from nightfuse.store.lists import Lists
from nightfuse.store.manifest import DataFile, Manifest
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot


def engine_for(decoded_bytes: int, job: str) -> LocalEngine:
    return LocalEngine(sizing.plan(sizing.Need(decoded_bytes), offer.of_machine()).tasks_at_once, job)


def sound_lists(store: Store, night: date, model: str, lists: Lists, distrust: bool = False) -> Lists:
    """These lists with checksums: as they are, from a sound twin, or from their dump if that has the same content."""
    twins = [other for other in store.lists_of(night, model) if other.content and other.content == lists.content]
    for candidate in [lists, *twins] if lists.content or not distrust else []:
        with suppress(DamagedError):
            store.require_sound(candidate.files)
            return bucket_files.with_sums(store, candidate)
    inputs = lists.inputs
    moved = os.path.normpath(f"{store.root}/{inputs.place}") if (inputs.place or "").startswith("..") else inputs.path
    in_place = list_dump(inputs.path, lists.reading.where).files
    found = [file for file in list_dump(moved, lists.reading.where).files or in_place if file.size]
    dump = compaction.Dump(found, lists.reading.as_settings(Reading), store.lists_folder(night, model, lists.id))
    is_as_written = identity.as_written(in_place) == inputs.as_written
    if found and (lists.content or is_as_written):
        engine = engine_for(lists.decoded_bytes, f"compact {night}")
        fresh = compaction.compact(engine, store, {model: dump}, len(lists.buckets)).dumps[model]
        if not isinstance(fresh, DumpError) and lists.content in (None, fresh.content):
            mended = lists.model_copy(update=dict(fresh))
            store.lists(night, model, lists.id).save(mended)
            return mended
    raise NightfuseError(
        f"The lists of {model} cannot be made again, since its dump at {inputs.path} is gone or has changed."
    )


def sound_release(store: Store, release: Manifest, distrust: bool) -> Manifest:
    """With checksums, and a new name if it has new rows. `distrust` is for format 1, whose damage may not show."""
    models, lost = dict(release.models), []
    for name, member in release.models.items():
        if member.lists:
            try:
                lists = sound_lists(store, release.night, name, member.lists, distrust)
                models[name] = member.model_copy(update={"lists": lists})
            except NightfuseError as error:
                lost.append(str(error))
    mended = release.model_copy(update={"models": models})
    if not _is_sound(store, release.as_made):
        if release.rerank:
            raise NightfuseError(
                f"Reranking may cost requests, so it is left to `nightfuse run --night {release.night}`."
            )
        mended = fused_again(store, mended, Snapshot(store).blocks, release.fused_at).renamed()
    elif not _is_sound(store, release):
        mended = mended.as_made.renamed()
    elif lost:
        raise NightfuseError(" ".join(lost))
    else:
        unfiltered = release.unfiltered and [_with_sum(store, file) for file in release.unfiltered]
        mended = mended.having([_with_sum(store, file) for file in release.files], unfiltered=unfiltered)
    return texts.mended(mended, store, engine_for(0, f"texts {release.night}"))


def _is_sound(store: Store, release: Manifest) -> bool:
    with suppress(DamagedError):
        table_files.require_sound(store, release)
        return True
    return False


def _with_sum(store: Store, file: DataFile) -> DataFile:
    return (
        file
        if file.checksum
        else file.model_copy(update={"checksum": checksum_of(store.read(store.table_file(file.path)))})
    )


def fused_again(store: Store, release: Manifest, blocks: Blocks, marker: int) -> Manifest:
    """From its lists, without what was blocked as of this marker."""
    blocked, settings = blocks.blocked(release.fusion.document, marker), release.fusion.settings
    buckets = fusion.buckets_of(store, release.voters, release.votes, settings, len(release.files), blocked)
    engine = engine_for(sum(lists.decoded_bytes for lists in release.voters.values()), f"fuse {release.night}")
    files = [bucket.file for bucket in fusion.fuse(engine, buckets, release.night, release.release_id)]
    return release.as_made.having(files, fused_at=marker)
