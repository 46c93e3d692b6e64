"""Fuse the compacted lists into the files of a draft, which no reader sees before `publish`."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from uuid import uuid4

import pyarrow as pa

from nightfuse.engine import fusion
from nightfuse.engine.protocol import Engine
from nightfuse.engine.sizing import Sizing
from nightfuse.engine.usage import Meter
from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.fusion import KERNEL_VERSION
from nightfuse.release import holds, texts
from nightfuse.release.identity import Identity, identify
from nightfuse.release.screening import Screening, screen
from nightfuse.stages import ingest
from nightfuse.stages.ingest import Absent, DumpState
from nightfuse.stages.outcomes import Skip, State
from nightfuse.store import bucket_files, outside, table_files
from nightfuse.store.blocks import Blocks
from nightfuse.store.history import Entry
from nightfuse.store.lists import Lists
from nightfuse.store.manifest import Draft, Member, StoredFusion, StoredTexts, StoredVote, Usage
from nightfuse.store.records import now
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.fuse")


@dataclass(frozen=True)
class Planned:
    identity: Identity
    screening: Screening
    texts: texts.Sources
    blocks: Blocks


def plan(run: Run) -> Skip | Planned:
    dumps = ingest.dumps_of(run)
    if waiting := [name for name, dump in dumps.items() if isinstance(dump, ingest.Pending)]:
        raise NightfuseError(
            f"`compact` has not finished with {', '.join(waiting)}, so nothing is fused. Run it again."
        )
    snapshot = Snapshot(run.store)
    identity, sources = with_texts(run, dumps, snapshot)
    if skip := reason_to_skip(run, snapshot, identity):
        return skip
    sources.require()
    screening = screen(run, _voters(run, dumps), snapshot)
    pa.default_memory_pool().release_unused()  # this process only waits while Spark works
    if screening.left_out:
        dumps |= {name: Absent(reason=why) for name, why in screening.left_out.items()}
        identity, sources = with_texts(run, dumps, snapshot)
        skip = reason_to_skip(run, snapshot, identity)
    return skip or Planned(identity, screening, sources, snapshot.blocks)


def _voters(run: Run, dumps: Mapping[str, DumpState]) -> dict[str, Lists]:
    return {name: dump for name, dump in dumps.items() if isinstance(dump, Lists) and run.models[name].weight}


def identity_of(run: Run, dumps: Mapping[str, DumpState]) -> Identity:
    if not (present := _voters(run, dumps)):
        reasons = " ".join(f"{name}: {dump.reason}" for name, dump in dumps.items() if isinstance(dump, Absent))
        raise NightfuseError(f"No model has a usable dump for {run.night}. {reasons}")
    return identify(run, present)


def with_texts(run: Run, dumps: Mapping[str, DumpState], snapshot: Snapshot) -> tuple[Identity, texts.Sources]:
    identity = identity_of(run, dumps)
    sources = texts.sources(run, snapshot, identity.dumps)
    return identity.with_texts(sources.contents), sources


def seems_done(run: Run, dumps: Mapping[str, DumpState]) -> bool:
    """Without reading any rows."""
    snapshot = Snapshot(run.store)
    return reason_to_skip(run, snapshot, with_texts(run, dumps, snapshot)[0], thorough=False) is not None


def reason_to_skip(run: Run, snapshot: Snapshot, identity: Identity, thorough: bool = True) -> Skip | None:
    snapshot.require_whole(run.night)
    if not run.republish:
        snapshot.require_history(run.night)
    history = snapshot.history(run.night)
    if history.current and identity.names(history.current.release_id):
        return _as_published(run, snapshot, history.current, identity, thorough)
    if not run.republish and any(map(identity.is_kept_out_by, holds.of(run.store, run.night, history))):
        return Skip(state=State.ROLLED_BACK, release_id=identity.release_id)
    return None


def _as_published(run: Run, snapshot: Snapshot, entry: Entry, identity: Identity, thorough: bool) -> Skip | None:
    """None if the current release must be made again."""
    try:
        release = run.store.manifest(run.night, entry.manifest).load()
        if not snapshot.shows(release):
            commit = outside.outside_commit(snapshot, run.night)
            altered = Skip(state=State.ALTERED, release_id=entry.release_id, cause=commit)
            return altered if commit and not run.republish else None
        if entry.release_id != identity.release_id:  # format 1 named the files, which may be read otherwise now
            contents = {
                name: bucket_files.with_sums(run.store, lists).content for name, lists in release.voters.items()
            }
            if contents != identity.dumps or (run.republish and identity.release_id != identity.ranking_id):
                return None
        if snapshot.blocks.lifted_since(release.fused_at):
            return None
        if run.republish and (
            (release.rerank and release.rerank.failed) or (release.corpus and release.corpus.lacking)
        ):
            return None
        lists = [file for lists in release.voters.values() for file in lists.files]
        if run.republish or run.store.missing(lists + release.text_files):
            run.store.require_sound(lists + release.text_files)
        if thorough or run.store.missing(map(run.store.data_file, release.files)):
            table_files.require_sound(run.store, release)
    except DamagedError as error:
        log.warning("%s The release is rebuilt.", error.args[0])
        return None
    return Skip(state=State.UP_TO_DATE, release_id=entry.release_id)


def result(run: Run) -> Skip | Draft:
    """What this stage came to, with any reranking since."""
    found = run.note(Skip, "fuse").find() or run.note(Draft).find()
    if found is None:
        raise NightfuseError("`fuse` has not finished, so there is nothing to go on with. Run it again.")
    return found


def work(run: Run, planned: Planned, sizing: Sizing, engine: Engine) -> None:
    identity, screening = planned.identity, planned.screening
    for name, reason in screening.left_out.items():
        ingest.record(run, name, Absent(reason=reason))
    meter, dumps = Meter(sizing), ingest.dumps_of(run)
    votes = {name: model.vote for name, model in run.models.items()}
    blocked = planned.blocks.blocked(run.fusion.document)
    buckets = fusion.buckets_of(run.store, _voters(run, dumps), votes, run.fusion, sizing.buckets, blocked)
    fused = fusion.fuse(engine, buckets, run.night, identity.release_id)
    files = [bucket.file for bucket in fused]
    run.store.require_visible(map(run.store.data_file, files))

    shared = sum((bucket.counts.shared_hits for bucket in fused), Counter[str]())
    usage = {
        "compact": run.note(Usage).find(),
        "fuse": meter.usage([file.rows for file in files], max(bucket.peak_python for bucket in fused)),
    }
    draft = Draft(
        name=f"{identity.release_id}-{uuid4().hex[:8]}",
        release_id=identity.release_id,
        ranking_id=identity.ranking_id,
        fused_at=planned.blocks.marker,
        night=run.night,
        created_at=now(),
        kernel_version=KERNEL_VERSION,
        fusion=StoredFusion.of(run.fusion),
        models={
            name: Member(
                vote=StoredVote.of(votes[name]),
                lists=dump if isinstance(dump, Lists) else None,
                absent=dump.reason if isinstance(dump, Absent) else None,
                shared_hits=shared[name],
                profile=screening.profiles.get(name),
            )
            for name, dump in dumps.items()
        },
        checks=screening.checks,
        overrides=run.overrides,
        texts=StoredTexts.of(run.texts),
        dry_run=run.dry_run,
        queries=sum(bucket.counts.queries for bucket in fused),
        answers_all=all(bucket.counts.asked == bucket.counts.queries for bucket in fused),
        rows=sum(file.rows for file in files),
        files=files,
        usage={job: used for job, used in usage.items() if used},
    )
    run.note(Draft).save(texts.kept_by(draft, run.store, planned.texts, engine))
    log.info("%s rows for %s queries", f"{draft.rows:,}", f"{draft.queries:,}")
