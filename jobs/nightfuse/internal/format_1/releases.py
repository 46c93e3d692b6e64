"""Recognise the releases of format 1, and keep its rollbacks in force.

Format 1 is what version 0.1.0 wrote. It identified a dump (one model's hits for a night) by its files' names, sizes and
times, and had two ids for a release:

- The release id covered the settings and the files, including the time of each file's last change of status.
- The lineage left that time out, so that it survived a copy. A rollback excluded any run with the same lineage.

A run computes both ids, through `release.identity`, so that it neither publishes an old release a second time nor
undoes an old rollback.

An exclusion is a rollback's ban on publishing the same release or dump again.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from nightfuse.internal.format_1.upgrading import upgrade_lists
from nightfuse.internal.fusion import KERNEL_VERSION
from nightfuse.internal.store.history import History, HistoryEntry, ReleaseState, RollbackExclusion
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import digest
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.store import Store

# The versions of the dump readers and of the rerankers that format 1 put into its ids.
_READER_VERSION = 1
_RERANKER_VERSION = 1


@dataclass(frozen=True)
class OldIds:
    """The two ids that format 1 would have given the release of a run."""

    release_id: str
    lineage: str

    def is_excluded_by(self, exclusion: RollbackExclusion) -> bool:
        """Return whether a rollback has excluded this release under one of these ids."""
        return exclusion.release_id == self.release_id or exclusion.lineage == self.lineage


def compute_old_ids(
    run: Run,
    input_lists: Mapping[str, CompactedLists],
    model_settings: Mapping[str, tuple[dict[str, Any], dict[str, Any]]],
    fusion_settings: dict[str, Any],
    rerank_settings: dict[str, Any] | None,
    text_fingerprints: list[str],
) -> OldIds:
    """Compute the ids of format 1. The digested values must stay exactly as they are.

    Args:
        run: The run.
        input_lists: The record of the stored hits of each model that takes part in the fusion.
        model_settings: The weighting and the read options of each model with a weight above 0.
        fusion_settings: The fusion's settings. Here and in `model_settings`, neutral values (see `release.identity`)
            are left out.
        rerank_settings: The reranker's settings, or None without one.
        text_fingerprints: The fingerprints of the questions' and the corpus's files, if there is a reranker.
    """
    settings = [run.night, model_settings, fusion_settings, rerank_settings]
    lists_ids = {}
    for model, lists_record in input_lists.items():
        _, read_options = model_settings[model]
        lists_ids[model] = digest([lists_record.inputs.fingerprint, read_options, _READER_VERSION])
    inputs: list[object] = [lists_ids, KERNEL_VERSION]
    if run.rerank:
        inputs += [run.rerank.identity, text_fingerprints, _RERANKER_VERSION]
    files_as_written = {model: lists_record.inputs.as_written for model, lists_record in input_lists.items()}
    return OldIds(release_id=digest([settings, inputs]), lineage=digest([settings, files_as_written]))


def was_fused_from(store: Store, release: Manifest, dump_digests: Mapping[str, str]) -> bool:
    """Return whether a release's lists have these content digests.

    An old id that matches shows only that the files are the same, and this version may read them differently.
    """
    contents = {
        model: upgrade_lists(store, lists_record).content_digest for model, lists_record in release.input_lists.items()
    }
    return contents == dump_digests


def may_have_been_published(release: Manifest) -> bool:
    """Return whether a release could have been published although the store shows no sign of it.

    Format 1 recorded that only in the history and the Delta log, which may both be lost.
    """
    return not (release.held or release.dry_run or any(file.checksum for file in release.files))


def choose_lineage_to_exclude(undone: HistoryEntry, restored: HistoryEntry | None) -> str | None:
    """Return the lineage that a rollback excludes, or None if the release has none or the restored one shares it."""
    if restored and restored.lineage == undone.lineage:
        return None
    return undone.lineage


def read_exclusions(
    history: History,
    build_exclusion: Callable[[HistoryEntry, HistoryEntry | None], RollbackExclusion],
    read_dump_digests: Callable[[HistoryEntry], dict[str, str]],
) -> list[RollbackExclusion]:
    """Return the rollback exclusions of a history of any format.

    For format 1, they follow from the releases that were rolled back and not published again. Working them out reads
    those releases' lists, so it is done on demand and not whenever a history is loaded.

    Args:
        history: A night's history.
        build_exclusion: Returns the exclusion for a release that was rolled back, given the one that was restored.
        read_dump_digests: Returns the content digest of each model's lists in a release, as far as they can be read.
    """
    if history.exclusions is not None:
        return history.exclusions
    exclusions = []
    for entry in history.entries:
        if entry.state != ReleaseState.ROLLED_BACK:
            continue
        later_entries = [other for other in history.entries if entry.ended_at and other.published_at > entry.ended_at]
        if any(other.lineage == entry.lineage for other in later_entries):
            continue
        restored = None if entry.replaced is None else history.entries[entry.replaced]
        exclusion = build_exclusion(entry, restored)
        # Format 1 let other settings publish the same dumps, and what it has published must not be excluded now.
        were_dumps_published = any(exclusion.excludes(read_dump_digests(other)) for other in later_entries)
        # Without the restored release's dumps, there is no telling which of the dumps were rolled back.
        is_restored_unknown = restored is not None and not read_dump_digests(restored)
        if were_dumps_published or is_restored_unknown:
            exclusion = exclusion.model_copy(update={"dumps": {}})
        exclusions.append(exclusion)
    return exclusions
