"""Work out what a rollback excludes, so that the next run does not publish the bad rankings again.

A rollback does not say what was wrong, so the blame goes to whatever the undone release (a version of the night's
rankings) had and the restored one did not. If that is a dump (one model's files of hits), the dump is excluded under
any settings. If the two releases have the same dumps, only the undone combination of settings and texts is excluded.

A dump is recognised by its content digest and by its files' fingerprint, which `identity` explains. The exclusions are
saved in the night's history (`store.history`). A run tests them with `ReleaseIdentity.is_excluded_by`, and only
`--republish` overrides them.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import partial

from nightfuse.errors import DamagedError
from nightfuse.internal.format_1 import releases as old_releases
from nightfuse.internal.format_1.upgrading import upgrade_lists
from nightfuse.internal.store.history import History, HistoryEntry, RollbackExclusion
from nightfuse.internal.store.store import Store


def read_exclusions(store: Store, night: date, history: History) -> list[RollbackExclusion]:
    """Return the rollback exclusions that are in force for a night with this history.

    A history from version 0.1.0 records none, so they are worked out from its releases. Save the result in any new
    history that is derived from this one, because vacuum may later remove those releases.
    """
    return old_releases.read_exclusions(
        history, partial(build_exclusion, store, night), partial(_read_dump_digests, store, night)
    )


def build_exclusion(
    store: Store, night: date, undone: HistoryEntry, restored: HistoryEntry | None
) -> RollbackExclusion:
    """Return the exclusion for one release that is rolled back.

    Args:
        store: The store that holds both releases.
        night: Their night.
        undone: The release that is rolled back.
        restored: The release that becomes current again, or None if the night is withdrawn.
    """
    restored_digests = {}
    restored_fingerprints = {}
    if restored:
        restored_digests = _read_dump_digests(store, night, restored, fused_only=False)
        restored_fingerprints = _read_fingerprints(store, night, restored)
    return RollbackExclusion(
        release_id=_choose_id_to_exclude(undone, restored),
        dumps=_drop_shared_values(_read_dump_digests(store, night, undone), restored_digests),
        fingerprints=_drop_shared_values(_read_fingerprints(store, night, undone), restored_fingerprints),
        lineage=old_releases.choose_lineage_to_exclude(undone, restored),
    )


def _choose_id_to_exclude(undone: HistoryEntry, restored: HistoryEntry | None) -> str:
    """Return the ranking id, which ignores the texts, so that editing a text does not let the same rankings back in.

    If the restored release has the same rankings, only the texts were rolled back, and the release id is excluded.
    """
    if restored and (restored.ranking_id or restored.release_id) == undone.ranking_id:
        return undone.release_id
    return undone.ranking_id or undone.release_id


def _drop_shared_values(undone: Mapping[str, str], restored: Mapping[str, str]) -> dict[str, str]:
    """Return the models of `undone` whose value `restored` does not have under any model's name."""
    return {model: value for model, value in undone.items() if value not in restored.values()}


def _read_fingerprints(store: Store, night: date, entry: HistoryEntry) -> dict[str, str]:
    """Return the fingerprint of each fused model's dump files, or nothing if the manifest cannot be read."""
    release = store.manifest_file(night, entry.manifest_name).find_intact()
    if release is None:
        return {}
    return {model: lists_record.inputs.fingerprint for model, lists_record in release.input_lists.items()}


def _read_dump_digests(store: Store, night: date, entry: HistoryEntry, fused_only: bool = True) -> dict[str, str]:
    """Return the content digest of each model's lists in a release, as far as they can be read.

    The history's entry usually has the digests of the fused models. Any others have to come from the manifest.
    """
    digests = dict(entry.dumps or {})
    if digests and fused_only:
        return digests
    with suppress(DamagedError):  # A damaged release is a good reason for a rollback, and must not prevent it.
        for name, release_model in store.manifest_file(night, entry.manifest_name).load().models.items():
            if release_model.lists and (release_model.weighting.weight or not fused_only):
                digests[name] = str(upgrade_lists(store, release_model.lists).content_digest)
    return digests
