"""Hold a release that looks wrong, so that the last good one stays live."""

import logging
from typing import NamedTuple

from nightfuse.errors import DamagedError, HeldError, NightfuseError, Remedy
from nightfuse.internal.analysis import diff, evaluate
from nightfuse.internal.analysis.evaluate import Evaluation
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.audit.checks import NIGHT_CHECKS
from nightfuse.internal.release import catalog
from nightfuse.internal.stages import fuse
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.manifest import CheckResult, Draft, Manifest
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.audit")


class Quality(NamedTuple):
    evaluation: Evaluation | None = None
    problem: str | None = None
    """Why there is no evaluation."""


def plan(run: Run) -> Skip | Draft:
    draft = fuse.load_result(run)
    if isinstance(draft, Draft) and run.rerank and not draft.rerank:
        advice = "Run `rerank` again, or start a new run with ", Remedy("skip_rerank", True), "."
        raise NightfuseError("The night was fused but not reranked. ", *advice)
    return draft


def work(run: Run, draft: Draft) -> None:
    snapshot = Snapshot(run.store)
    quality, gate = _quality(run, draft, snapshot)
    checks = [
        *draft.checks,
        *(finding for check in NIGHT_CHECKS for finding in check(draft, run.audit, snapshot)),
        *gate,
    ]
    failed = [check for check in checks if not check.passed]
    held = (bool(failed) and not run.skip_audit) or not draft.rows
    evaluation, previous = quality.evaluation, catalog.find_previous_night_release(snapshot, draft.night)
    churn = diff.estimate_churn(run.store, previous, draft) if previous else None
    verdicts = {
        "checks": checks,
        "held": held,
        "quality": evaluation.systems if evaluation else None,
        "model_labelled": bool(evaluation and evaluation.model_labelled),
        "evaluation": evaluation.model_dump(mode="json") if evaluation else None,
        "no_evaluation": quality.problem,
        "churn": churn.mean_churn if churn else None,
    }
    release = Manifest.model_validate(dict(draft) | verdicts)
    run.store.manifest_file(run.night, draft.name).save(release)
    if held:
        override = (" If this is as intended, run again with ", Remedy("skip_audit", True), ".") if draft.rows else ()
        raise HeldError(
            f"Release {draft.release_id} of {run.night} is held, and what was published stays as it was.\n",
            *(f"  - {finding}\n" for finding in release.why_held),
            *(f"  - {name} is left out: {draft.models[name].absent}\n" for name in draft.missing_models),
            "Mend the dumps and run again.",
            *override,
            release_id=draft.release_id,
            findings=release.why_held,
        )
    for check in failed:
        log.warning("overridden: %s", check.finding)
    for check in (check for check in checks if check.name == "repeat"):
        log.info("%s", check.finding)
    log.info("%d of %d checks passed", len(checks) - len(failed), len(checks))


def _quality(run: Run, release: Draft, snapshot: Snapshot) -> tuple[Quality, list[CheckResult]]:
    """The evaluation, and its gate if one is set. Without a gate, faulty judgements hold up no night."""
    settings = run.evaluation
    if settings is None:
        return Quality(problem="Name relevance judgements as `evaluation.qrels` in the config to get one."), []
    try:
        judge = Evaluator.from_settings(settings)
        evaluation = evaluate.evaluate_release(run.store, release, judge)
    except NightfuseError as error:
        log.warning("no evaluation: %s", error)
        gate = [CheckResult(name="quality", passed=False, finding=str(error))] if settings.max_drop is not None else []
        return Quality(problem=str(error)), gate
    for finding in evaluation.findings:
        log.info("%s", finding)
    previous = catalog.find_predecessor(snapshot, release)
    if settings.max_drop is None or previous is None:
        return Quality(evaluation=evaluation), []
    try:
        # Measured again, since the judgements may have changed since then.
        before = evaluate.measure_published_rankings(run.store, previous, judge).mean()
    except DamagedError as error:
        log.warning("%s", error)
        measured = (previous.quality or {}).get(
            evaluate.RERANKED_SYSTEM if previous.rerank else evaluate.FUSED_SYSTEM, {}
        )
        before = measured.get(judge.main_measure, 0)
    finding = f"{judge.main_measure} is {evaluation.published_score:.4f}, and was {before:.4f} in {previous.release_id} of {previous.night}"
    passed = bool(before - evaluation.published_score <= settings.max_drop + 1e-12)
    finding = "Model-labelled " * judge.model_labelled + finding
    check = CheckResult(name="quality", passed=passed, finding=f"{finding}; `max_drop` is {settings.max_drop:g}.")
    return Quality(evaluation=evaluation), [check]
