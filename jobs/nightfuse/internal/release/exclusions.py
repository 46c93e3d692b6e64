"""What a rollback keeps out."""

from contextlib import suppress
from datetime import date

from nightfuse.errors import DamagedError
from nightfuse.internal.store import bucket_files
from nightfuse.internal.store.history import History, HistoryEntry, ReleaseState, RollbackExclusion
from nightfuse.internal.store.store import Store


def build_exclusion(
    store: Store, night: date, undone: HistoryEntry, restored: HistoryEntry | None
) -> RollbackExclusion:
    """The release itself, and under any settings those of its dumps that the restored one lacks."""
    innocent = _contents(store, night, restored, voters_only=False).values() if restored else []
    dumps = {model: content for model, content in _contents(store, night, undone).items() if content not in innocent}
    is_same_line = restored and restored.lineage == undone.lineage
    read_by_restored = _fingerprints(store, night, restored).values() if restored else []
    prints = {
        model: files for model, files in _fingerprints(store, night, undone).items() if files not in read_by_restored
    }
    lineage = None if is_same_line else undone.lineage
    # Edited texts must not let the same ranking back in, unless the texts were all that was rolled back.
    is_same_ranking = restored and (restored.ranking_id or restored.release_id) == undone.ranking_id
    release_id = undone.ranking_id if undone.ranking_id and not is_same_ranking else undone.release_id
    return RollbackExclusion(release_id=release_id, dumps=dumps, fingerprints=prints, lineage=lineage)


def _fingerprints(store: Store, night: date, entry: HistoryEntry) -> dict[str, str]:
    release = store.manifest_file(night, entry.manifest).find_intact()
    return {model: lists.inputs.fingerprint for model, lists in release.fused_lists.items()} if release else {}


def _contents(store: Store, night: date, entry: HistoryEntry, voters_only: bool = True) -> dict[str, str]:
    found = dict(entry.dumps or {})
    if not (entry.dumps and voters_only):
        with suppress(DamagedError):
            for model, member in store.manifest_file(night, entry.manifest).load().models.items():
                if member.lists and (member.weighting.weight or not voters_only):
                    found[model] = str(bucket_files.add_checksums(store, member.lists).content)
    return found


def exclusions_in(store: Store, night: date, history: History) -> list[RollbackExclusion]:
    """Format 1 has no holds, so they are worked out from the releases that it rolled back and did not publish again."""
    if history.exclusions is not None:
        return history.exclusions
    holds = []
    for entry in (entry for entry in history.entries if entry.state == ReleaseState.ROLLED_BACK):
        later = [other for other in history.entries if entry.ended_at and other.published_at > entry.ended_at]
        if all(other.lineage != entry.lineage for other in later):
            restored = None if entry.replaced is None else history.entries[entry.replaced]
            hold = build_exclusion(store, night, entry, restored)
            # Format 1 let other settings publish the same dumps, and what it published is not kept out now.
            is_overtaken = any(hold.excludes(_contents(store, night, other)) for other in later)
            is_unknown = restored and not _contents(store, night, restored)
            holds.append(hold.model_copy(update={"dumps": {}}) if is_overtaken or is_unknown else hold)
    return holds
