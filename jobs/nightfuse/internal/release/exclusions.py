"""What a rollback keeps out."""

from contextlib import suppress
from datetime import date
from functools import partial

from nightfuse.errors import DamagedError
from nightfuse.internal.format_1 import releases as old_releases
from nightfuse.internal.format_1.upgrading import upgrade_lists
from nightfuse.internal.store.history import History, HistoryEntry, RollbackExclusion
from nightfuse.internal.store.store import Store


def build_exclusion(
    store: Store, night: date, undone: HistoryEntry, restored: HistoryEntry | None
) -> RollbackExclusion:
    """The release itself, and under any settings those of its dumps that the restored one lacks."""
    innocent = _contents(store, night, restored, voters_only=False).values() if restored else []
    dumps = {model: content for model, content in _contents(store, night, undone).items() if content not in innocent}
    read_by_restored = _fingerprints(store, night, restored).values() if restored else []
    prints = {
        model: files for model, files in _fingerprints(store, night, undone).items() if files not in read_by_restored
    }
    lineage = old_releases.choose_lineage_to_exclude(undone, restored)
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
                    found[model] = str(upgrade_lists(store, member.lists).content)
    return found


def exclusions_in(store: Store, night: date, history: History) -> list[RollbackExclusion]:
    """Return the rollback exclusions that are in force for a night with this history."""
    return old_releases.read_exclusions(
        history, partial(build_exclusion, store, night), partial(_contents, store, night)
    )
