"""Decide whether a run has to make its release, or can leave the night as it is.

A release is one version of a night's rankings. Its id is a digest of everything that decides its content: the models'
compacted lists (their hits as `compact` stored them), the settings and the texts. A run therefore knows the id before
it fuses anything, and can look for that id in the night's history, which it reads from a `Snapshot` of the Delta table.
The run has nothing to do if the release is already current and intact, or if a rollback excludes it.

`fuse` asks before it starts. `publish` asks again when it commits, since another run may have been faster.
"""

import logging
from collections.abc import Mapping

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.integrity import reuse
from nightfuse.internal.release import exclusions, texts
from nightfuse.internal.release.identity import ReleaseIdentity, identify_release
from nightfuse.internal.stages.ingest import Absent, DumpState
from nightfuse.internal.stages.outcomes import RunState, Skip
from nightfuse.internal.store.history import HistoryEntry
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.fuse")


def select_lists_to_fuse(run: Run, dumps: Mapping[str, DumpState]) -> dict[str, CompactedLists]:
    """Return the record of the compacted lists of each model that has them and has a weight above 0."""
    return {name: dump for name, dump in dumps.items() if isinstance(dump, CompactedLists) and run.models[name].weight}


def identify_rankings(run: Run, dumps: Mapping[str, DumpState]) -> ReleaseIdentity:
    """Return the identity of the release that these dumps would give, apart from the texts that it would store.

    Raises:
        NightfuseError: No model has lists to fuse.
    """
    lists_to_fuse = select_lists_to_fuse(run, dumps)
    if not lists_to_fuse:
        reasons = " ".join(f"{name}: {dump.reason}" for name, dump in dumps.items() if isinstance(dump, Absent))
        raise NightfuseError(f"No model has a usable dump for {run.night}. {reasons}")
    return identify_release(run, lists_to_fuse)


def identify_release_and_text_sources(
    run: Run, dumps: Mapping[str, DumpState], snapshot: Snapshot
) -> tuple[ReleaseIdentity, texts.TextSources]:
    """Return the full identity of the release that these dumps would give, and where its texts would come from.

    Raises:
        NightfuseError: No model has lists to fuse.
    """
    identity = identify_rankings(run, dumps)
    text_sources = texts.choose_text_sources(run, snapshot, select_lists_to_fuse(run, dumps))
    return identity.with_texts(text_sources.content_digests), text_sources


def find_reason_to_skip(
    run: Run, snapshot: Snapshot, identity: ReleaseIdentity, verify_checksums: bool = True
) -> Skip | None:
    """Return why the run should not make a release, or None if it should.

    Args:
        run: The run, which gives the night and says whether to republish.
        snapshot: The version of the table to decide on.
        identity: The identity of the release that the run would make.
        verify_checksums: Whether to read the rows of a release that seems up to date, in order to find damage.

    Raises:
        DamagedError: The Delta log has lost the night's last commit, or the night's history is lost. A run with
            `republish` may go on without the history.
    """
    snapshot.require_no_lost_commit(run.night)
    if not run.republish:
        snapshot.require_history(run.night)
    history = snapshot.effective_history(run.night)

    if history.current and identity.matches(history.current.release_id):
        try:
            return _check_current_release(run, snapshot, history.current, identity, verify_checksums)
        except DamagedError as error:
            # The error's first argument is the problem without the advice to repair, which this run makes needless.
            log.warning("%s The release will be rebuilt.", error.args[0])
            return None

    if not run.republish:
        # An exclusion is a rollback's ban on publishing the same release or dump again.
        for exclusion in exclusions.read_exclusions(run.store, run.night, history):
            if identity.is_excluded_by(exclusion):
                return Skip(state=RunState.ROLLED_BACK, release_id=identity.release_id)
    return None


def seems_to_need_no_fusion(run: Run, dumps: Mapping[str, DumpState]) -> bool:
    """Return whether `fuse` is going to skip these dumps, as far as that can be told without reading any rows."""
    snapshot = run.open_snapshot()
    identity, _ = identify_release_and_text_sources(run, dumps, snapshot)
    return find_reason_to_skip(run, snapshot, identity, verify_checksums=False) is not None


def _check_current_release(
    run: Run, snapshot: Snapshot, entry: HistoryEntry, identity: ReleaseIdentity, verify_checksums: bool
) -> Skip | None:
    """Return why a current release that has the right id can stay, or None if it has to be made again.

    Raises:
        DamagedError: The release's manifest or one of its files is damaged.
    """
    release = run.store.manifest_file(run.night, entry.manifest_name).load()
    in_table = NightInTable(snapshot, run.night)
    if not in_table.holds(release):
        # Another writer's change may be deliberate, so only a run with `republish` overwrites it.
        foreign_commit = in_table.describe_foreign_commit()
        if foreign_commit and not run.republish:
            return Skip(state=RunState.CHANGED_BY_OTHER_WRITER, release_id=entry.release_id, cause=foreign_commit)
        return None
    if not identity.is_fulfilled_by(run.store, release, run.republish):
        return None
    if snapshot.block_list.lifted_since_fusion(release):
        return None  # The release was fused without a document that may now appear again.
    if run.republish and _has_gaps(release):
        return None
    reuse.check_release(run.store, release, verify_input_checksums=run.republish, verify_row_checksums=verify_checksums)
    return Skip(state=RunState.UP_TO_DATE, release_id=entry.release_id)


def _has_gaps(release: Manifest) -> bool:
    """Return whether reranking failed for some queries or some hits have no text, which another attempt may fix."""
    has_failed_queries = bool(release.rerank and release.rerank.failed)
    has_missing_texts = bool(release.corpus and release.corpus.lacking)
    return has_failed_queries or has_missing_texts
