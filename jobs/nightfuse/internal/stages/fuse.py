"""The `fuse` stage, which combines the models' compacted lists into one ranking for each query.

The compacted lists are the hits that the `compact` stage checked and stored. Each task of the job, in
`engine.jobs.fusion`, fuses one bucket (a group of queries) and writes one Parquet file. Together the files make up a
`Draft`, a release that has not been audited yet. They are written into the Delta table's folder, but no reader sees
them until `publish` commits them.

The audit's per-model checks run here and not in `audit`, so that an optional model that fails one can still be
left out of the fusion.
"""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from uuid import uuid4

import pyarrow as pa

from nightfuse.errors import NightfuseError, Remedy
from nightfuse.internal.audit import repeated_texts, shared_faults
from nightfuse.internal.audit.evidence import Evidence, gather_evidence
from nightfuse.internal.audit.model_checks import ModelCheckOutcome, run_model_checks
from nightfuse.internal.engine.jobs import fusion
from nightfuse.internal.engine.jobs.fusion import FusedBucket
from nightfuse.internal.engine.protocol import Engine
from nightfuse.internal.engine.sizing import Sizing
from nightfuse.internal.engine.usage import UsageMeter
from nightfuse.internal.fusion import KERNEL_VERSION
from nightfuse.internal.release import texts
from nightfuse.internal.release.identity import ReleaseIdentity
from nightfuse.internal.stages import ingest
from nightfuse.internal.stages.ingest import Absent, DumpState, Pending
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.stages.up_to_date import (
    find_reason_to_skip,
    identify_release_and_text_sources,
    select_lists_to_fuse,
)
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import (
    Draft,
    JobUsage,
    ReleaseModel,
    StoredFusion,
    StoredTextPaths,
    StoredWeighting,
)
from nightfuse.internal.store.records import now
from nightfuse.internal.store.runs import Run
from nightfuse.internal.takedowns.block_list import BlockList
from nightfuse.internal.takedowns.stored_filter import StoredBlockFilter

log = logging.getLogger("nightfuse.fuse")


@dataclass(frozen=True)
class FusionPlan:
    """What `plan` has decided about the release.

    Attributes:
        identity: The ids that the release will have.
        model_checks: The results of the model checks, including the optional models to leave out.
        evidence: What the audit has read about the models that are fused.
        text_sources: Where the questions and the corpus that are stored with the release come from.
        block_list: The documents to leave out of every ranking.
    """

    identity: ReleaseIdentity
    model_checks: ModelCheckOutcome
    evidence: Evidence
    text_sources: texts.TextSources
    block_list: BlockList


def plan(run: Run) -> Skip | FusionPlan:
    """Decide whether the night has to be fused, and from which models.

    Returns:
        The plan, or a `Skip` if the release is up to date, was rolled back, or was changed by another writer.

    Raises:
        NightfuseError: `compact` has not finished, no model has a usable dump, or the configured texts are missing.
    """
    dump_states = ingest.load_dump_states(run)
    pending = [name for name, dump in dump_states.items() if isinstance(dump, Pending)]
    if pending:
        raise NightfuseError(
            f"`compact` has not finished with {', '.join(pending)}, so nothing is fused. Run `compact` again."
        )

    snapshot = run.open_snapshot()
    identity, text_sources = identify_release_and_text_sources(run, dump_states, snapshot)
    skip = find_reason_to_skip(run, snapshot, identity)
    if skip:
        return skip
    text_sources.require_files()

    input_lists = select_lists_to_fuse(run, dump_states)
    _require_same_questions(input_lists, text_sources)
    evidence = gather_evidence(run, input_lists, texts.load_questions(run.store, text_sources.questions), snapshot)
    model_checks = run_model_checks(run, input_lists, evidence)
    # The checks have read whole files of lists. This process needs none of that memory while it waits for Spark.
    pa.default_memory_pool().release_unused()
    if model_checks.left_out:
        # Fewer models give a different release, and an earlier run may have published that one.
        dump_states |= {name: Absent(reason=reason) for name, reason in model_checks.left_out.items()}
        identity, text_sources = identify_release_and_text_sources(run, dump_states, snapshot)
        skip = find_reason_to_skip(run, snapshot, identity)
        if skip:
            return skip
    evidence = evidence.only_for(select_lists_to_fuse(run, dump_states))
    return FusionPlan(identity, model_checks, evidence, text_sources, snapshot.block_list)


def work(run: Run, planned: FusionPlan, sizing: Sizing, engine: Engine) -> None:
    """Fuse every bucket, store the texts of the hits, and save the draft as a run record."""
    for name, reason in planned.model_checks.left_out.items():
        ingest.save_dump_state(run, name, Absent(reason=reason))
    meter = UsageMeter(sizing)
    dump_states = ingest.load_dump_states(run)

    lists_by_model = select_lists_to_fuse(run, dump_states)
    weightings = {name: model.weighting for name, model in run.models.items()}
    block_filter = None
    if planned.block_list.active:
        block_filter = StoredBlockFilter(run.store, planned.block_list.commit_id, run.fusion.document)
    tasks = fusion.plan_buckets(run.store, lists_by_model, weightings, run.fusion, sizing.buckets, block_filter)
    buckets = fusion.fuse_buckets(engine, tasks, run.night, planned.identity.release_id)
    run.store.require_visible_to_driver(run.store.data_file(bucket.file) for bucket in buckets)

    draft = _build_draft(run, planned, dump_states, buckets, _collect_usage(run, meter, buckets))
    draft = _store_and_check_texts(run, draft, planned, engine)
    run.record_file(Draft).save(draft)
    log.info("fused %s rows for %s queries", f"{draft.rows:,}", f"{draft.queries:,}")


def load_result(run: Run) -> Skip | Draft:
    """Return the run's draft, or the reason why `fuse` made none. After `rerank`, the draft is the reranked one.

    When `plan` returns a `Skip`, `engine_stages.run_stage` saves it as a run record, which this function reads.

    Raises:
        NightfuseError: `fuse` has not finished.
    """
    result = run.record_file(Skip, "fuse").find() or run.record_file(Draft).find()
    if result is None:
        raise NightfuseError("`fuse` has not finished, so this run has no release to work on. Run `fuse` again.")
    return result


def _require_same_questions(input_lists: Mapping[str, CompactedLists], text_sources: texts.TextSources) -> None:
    """Refuse carried lists that were matched with other questions than those that the release is going to have."""
    questions = text_sources.questions
    for name, lists_record in input_lists.items():
        if questions and lists_record.carried and lists_record.carried.questions_digest != questions.content_digest:
            raise NightfuseError(
                f"{name}: its lists were carried over for other questions than those in {questions.location}. Restore "
                "the night's questions. Or, if the dump still exists and fits the present ones, run again with ",
                Remedy("republish", True),
                ".",
            )


def _store_and_check_texts(run: Run, draft: Draft, planned: FusionPlan, engine: Engine) -> Draft:
    """Return the draft with its texts, and with the results of the checks that compare those with earlier ones."""
    vanished = shared_faults.VanishedDocuments(run.store, planned.evidence)
    draft, still_in_corpus = texts.store_texts(draft, run.store, planned.text_sources, engine, vanished.checksums)
    evidence = planned.evidence
    comparisons = shared_faults.match_documents(run.store, draft, evidence)
    checks = [
        *draft.checks,
        *shared_faults.check_stability(run, draft, comparisons, evidence.baseline),
        *vanished.check(run, still_in_corpus),
    ]
    audited: dict[str, object] = {
        "checks": checks,
        "kept_top": shared_faults.get_kept_top(comparisons, evidence.baseline),
    }
    questions = texts.load_questions(run.store, planned.text_sources.questions)
    if questions:
        audited["question_match"] = evidence.match_questions(questions)
    sample = max(evidence.samples.values(), key=len)
    if questions and len(sample):
        audited["repeated_question"] = repeated_texts.count_repeated_question(sample, questions)
    if draft.corpus and len(sample):
        audited["repeated_document"] = repeated_texts.count_repeated_document(sample, run.store, draft.corpus)
    return draft.model_copy(update=audited)


def _collect_usage(run: Run, meter: UsageMeter, buckets: list[FusedBucket]) -> dict[str, JobUsage]:
    """Return the time and memory that this job took, and those of `compact` if it had work to do."""
    usage = {}
    compact_usage = run.record_file(JobUsage).find()
    if compact_usage:
        usage["compact"] = compact_usage
    peak_python_mib = max(bucket.peak_python_mib for bucket in buckets)
    usage["fuse"] = meter.measure_usage([bucket.file.rows for bucket in buckets], peak_python_mib)
    return usage


def _build_draft(
    run: Run,
    planned: FusionPlan,
    dump_states: Mapping[str, DumpState],
    buckets: list[FusedBucket],
    usage: dict[str, JobUsage],
) -> Draft:
    """Describe the fused files, and everything that went into them."""
    release_id = planned.identity.release_id
    return Draft(
        name=f"{release_id}-{uuid4().hex[:8]}",  # The same release can be made twice, so its id is no unique name.
        release_id=release_id,
        # Unlike `release_id`, this id ignores the stored texts. Releases that share it have the same rankings.
        ranking_id=planned.identity.ranking_id,
        fusion_block_commit_id=planned.block_list.commit_id,
        fusion_unblock_commit_id=planned.block_list.commit_id,
        night=run.night,
        created_at=now(),
        kernel_version=KERNEL_VERSION,
        fusion=StoredFusion.from_settings(run.fusion),
        models=_describe_models(run, dump_states, planned.model_checks, buckets),
        checks=planned.model_checks.checks,
        overrides=run.overrides,
        texts=StoredTextPaths.from_settings(run.texts),
        dry_run=run.dry_run,
        queries=sum(bucket.counts.queries_with_hits for bucket in buckets),
        every_query_has_hits=all(bucket.counts.input_queries == bucket.counts.queries_with_hits for bucket in buckets),
        rows=sum(bucket.file.rows for bucket in buckets),
        files=[bucket.file for bucket in buckets],
        usage=usage,
    )


def _describe_models(
    run: Run, dump_states: Mapping[str, DumpState], model_checks: ModelCheckOutcome, buckets: list[FusedBucket]
) -> dict[str, ReleaseModel]:
    """Return each model's part in the release. A model that was left out is listed too, with the reason."""
    # For each model, count its hits that another model also returned for the same query.
    shared_hits = sum((bucket.counts.shared_hits for bucket in buckets), Counter[str]())
    return {
        name: ReleaseModel(
            weighting=StoredWeighting.from_settings(run.models[name].weighting),
            lists=dump if isinstance(dump, CompactedLists) else None,
            absent=dump.reason if isinstance(dump, Absent) else None,
            shared_hits=shared_hits[name],
            longest_list=max((bucket.counts.longest_lists[name] for bucket in buckets), default=0),
            # A profile is the statistics that the model checks measured on the model's hits.
            profile=model_checks.profiles.get(name),
        )
        for name, dump in dump_states.items()
    }
