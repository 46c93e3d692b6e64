"""Fuse the compacted lists into the files of a draft, which no reader sees before `publish`."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from uuid import uuid4

import pyarrow as pa

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.audit.model_checks import ModelCheckOutcome, run_model_checks
from nightfuse.internal.engine.jobs import fusion
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.usage import UsageMeter
from nightfuse.internal.fusion import KERNEL_VERSION
from nightfuse.internal.integrity import reuse
from nightfuse.internal.release import exclusions, texts
from nightfuse.internal.release.identity import ReleaseIdentity, identify_release
from nightfuse.internal.stages import ingest
from nightfuse.internal.stages.ingest import Absent, DumpState
from nightfuse.internal.stages.outcomes import RunState, Skip
from nightfuse.internal.store.history import HistoryEntry
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import (
    Draft,
    JobUsage,
    ReleaseModel,
    StoredFusion,
    StoredTextPaths,
    StoredWeighting,
)
from nightfuse.internal.store.other_writers import NightInTable
from nightfuse.internal.store.records import now
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.takedowns.block_list import BlockList

log = logging.getLogger("nightfuse.fuse")


@dataclass(frozen=True)
class Planned:
    identity: ReleaseIdentity
    screening: ModelCheckOutcome
    texts: texts.TextSources
    blocks: BlockList


def plan(run: Run) -> Skip | Planned:
    dumps = ingest.load_dump_states(run)
    if waiting := [name for name, dump in dumps.items() if isinstance(dump, ingest.Pending)]:
        raise NightfuseError(
            f"`compact` has not finished with {', '.join(waiting)}, so nothing is fused. Run it again."
        )
    snapshot = Snapshot(run.store)
    identity, sources = identify_with_texts(run, dumps, snapshot)
    if skip := reason_to_skip(run, snapshot, identity):
        return skip
    sources.require()
    screening = run_model_checks(run, _voters(run, dumps), snapshot)
    pa.default_memory_pool().release_unused()  # this process only waits while Spark works
    if screening.left_out:
        dumps |= {name: Absent(reason=why) for name, why in screening.left_out.items()}
        identity, sources = identify_with_texts(run, dumps, snapshot)
        skip = reason_to_skip(run, snapshot, identity)
    return skip or Planned(identity, screening, sources, snapshot.block_list)


def _voters(run: Run, dumps: Mapping[str, DumpState]) -> dict[str, CompactedLists]:
    return {name: dump for name, dump in dumps.items() if isinstance(dump, CompactedLists) and run.models[name].weight}


def compute_identity(run: Run, dumps: Mapping[str, DumpState]) -> ReleaseIdentity:
    if not (present := _voters(run, dumps)):
        reasons = " ".join(f"{name}: {dump.reason}" for name, dump in dumps.items() if isinstance(dump, Absent))
        raise NightfuseError(f"No model has a usable dump for {run.night}. {reasons}")
    return identify_release(run, present)


def identify_with_texts(
    run: Run, dumps: Mapping[str, DumpState], snapshot: Snapshot
) -> tuple[ReleaseIdentity, texts.TextSources]:
    identity = compute_identity(run, dumps)
    sources = texts.choose_text_sources(run, snapshot, identity.dumps)
    return identity.with_texts(sources.contents), sources


def seems_done(run: Run, dumps: Mapping[str, DumpState]) -> bool:
    """Without reading any rows."""
    snapshot = Snapshot(run.store)
    return reason_to_skip(run, snapshot, identify_with_texts(run, dumps, snapshot)[0], thorough=False) is not None


def reason_to_skip(run: Run, snapshot: Snapshot, identity: ReleaseIdentity, thorough: bool = True) -> Skip | None:
    snapshot.require_no_lost_commit(run.night)
    if not run.republish:
        snapshot.require_history(run.night)
    history = snapshot.history(run.night)
    if history.current and identity.matches(history.current.release_id):
        return _as_published(run, snapshot, history.current, identity, thorough)
    if not run.republish and any(map(identity.is_excluded_by, exclusions.exclusions_in(run.store, run.night, history))):
        return Skip(state=RunState.ROLLED_BACK, release_id=identity.release_id)
    return None


def _as_published(
    run: Run, snapshot: Snapshot, entry: HistoryEntry, identity: ReleaseIdentity, thorough: bool
) -> Skip | None:
    """None if the current release must be made again."""
    try:
        release = run.store.manifest_file(run.night, entry.manifest).load()
        in_table = NightInTable(snapshot, run.night)
        if not in_table.holds(release):
            commit = in_table.describe_foreign_commit()
            altered = Skip(state=RunState.ALTERED, release_id=entry.release_id, cause=commit)
            return altered if commit and not run.republish else None
        if not identity.is_fulfilled_by(run.store, release, run.republish):
            return None
        if snapshot.block_list.has_unblocked_since(release.fused_at):
            return None
        if run.republish and (
            (release.rerank and release.rerank.failed) or (release.corpus and release.corpus.lacking)
        ):
            return None
        reuse.check_release(run.store, release, read_inputs=run.republish, read_rows=thorough)
    except DamagedError as error:
        log.warning("%s The release is rebuilt.", error.args[0])
        return None
    return Skip(state=RunState.UP_TO_DATE, release_id=entry.release_id)


def load_result(run: Run) -> Skip | Draft:
    """What this stage came to, with any reranking since."""
    found = run.record_file(Skip, "fuse").find() or run.record_file(Draft).find()
    if found is None:
        raise NightfuseError("`fuse` has not finished, so there is nothing to go on with. Run it again.")
    return found


def work(run: Run, planned: Planned, sizing: Sizing, engine: Engine) -> None:
    identity, screening = planned.identity, planned.screening
    for name, reason in screening.left_out.items():
        ingest.record(run, name, Absent(reason=reason))
    meter, dumps = UsageMeter(sizing), ingest.load_dump_states(run)
    weightings = {name: model.weighting for name, model in run.models.items()}
    blocked = planned.blocks.build_filter(run.fusion.document)
    buckets = fusion.plan_buckets(run.store, _voters(run, dumps), weightings, run.fusion, sizing.buckets, blocked)
    fused = fusion.fuse_buckets(engine, buckets, run.night, identity.release_id)
    files = [bucket.file for bucket in fused]
    run.store.require_visible(map(run.store.data_file, files))

    shared = sum((bucket.counts.shared_hits for bucket in fused), Counter[str]())
    usage = {
        "compact": run.record_file(JobUsage).find(),
        "fuse": meter.measure_usage([file.rows for file in files], max(bucket.peak_python_mib for bucket in fused)),
    }
    draft = Draft(
        name=f"{identity.release_id}-{uuid4().hex[:8]}",
        release_id=identity.release_id,
        ranking_id=identity.ranking_id,
        fused_at=planned.blocks.marker,
        night=run.night,
        created_at=now(),
        kernel_version=KERNEL_VERSION,
        fusion=StoredFusion.from_settings(run.fusion),
        models={
            name: ReleaseModel(
                weighting=StoredWeighting.from_settings(weightings[name]),
                lists=dump if isinstance(dump, CompactedLists) else None,
                absent=dump.reason if isinstance(dump, Absent) else None,
                shared_hits=shared[name],
                profile=screening.profiles.get(name),
            )
            for name, dump in dumps.items()
        },
        checks=screening.checks,
        overrides=run.overrides,
        texts=StoredTextPaths.from_settings(run.texts),
        dry_run=run.dry_run,
        queries=sum(bucket.counts.queries_with_hits for bucket in fused),
        answers_all=all(bucket.counts.input_queries == bucket.counts.queries_with_hits for bucket in fused),
        rows=sum(file.rows for file in files),
        files=files,
        usage={job: used for job, used in usage.items() if used},
    )
    run.record_file(Draft).save(texts.store_texts(draft, run.store, planned.texts, engine))
    log.info("%s rows for %s queries", f"{draft.rows:,}", f"{draft.queries:,}")
