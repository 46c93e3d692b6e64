"""The `audit` stage, which holds a release that looks wrong, so that the last good one stays live.

Its input is the draft, a night's fused rankings that no reader sees yet. To hold a release is to leave it unpublished.
A `Snapshot` of the Delta table supplies the earlier releases to compare with.

The decision rests on three kinds of check:

- The checks that read samples of the lists, which `fuse` has run already and has left in the draft.
- The checks of the night as a whole, which are listed in `NIGHT_CHECKS`.
- The quality check, which compares the release with its predecessor on relevance judgements. It runs only if the
  config sets `evaluation.max_drop`.

The draft and the results are saved together as the release's `Manifest`. A held release gets one too, so that it can
be inspected.
"""

import logging
from typing import NamedTuple

from nightfuse.errors import DamagedError, HeldError, NightfuseError, Remedy
from nightfuse.internal.analysis import diff, evaluate
from nightfuse.internal.analysis.evaluate import Evaluation
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.audit.baseline import Baseline
from nightfuse.internal.audit.check_input import NightCheckInput
from nightfuse.internal.audit.checks import NIGHT_CHECKS
from nightfuse.internal.audit.decay import find_decays, list_releases_up_to
from nightfuse.internal.release import catalog
from nightfuse.internal.stages import fuse
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.manifest import NO_REASON, CheckResult, Draft, Manifest
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot

log = logging.getLogger("nightfuse.audit")

# A drop of exactly `max_drop` must pass, however the subtraction rounds.
_ROUNDING_TOLERANCE = 1e-12


class _Quality(NamedTuple):
    """What the relevance judgements show about a draft.

    Attributes:
        evaluation: The draft's evaluation, if one could be made.
        problem: Why there is no evaluation.
        check: The result of the quality check, if that check applies.
    """

    evaluation: Evaluation | None = None
    problem: str | None = None
    check: CheckResult | None = None


def plan(run: Run) -> Skip | Draft:
    """Return the draft to audit, or the reason why `fuse` made none.

    Raises:
        NightfuseError: `fuse` or `rerank` has not finished.
    """
    draft = fuse.load_result(run)
    if isinstance(draft, Draft) and run.rerank and not draft.rerank:
        raise NightfuseError(
            "The night was fused but not reranked. Run `rerank` again, or start a new run with ",
            Remedy("skip_rerank", True),
            ".",
        )
    return draft


def work(run: Run, draft: Draft) -> None:
    """Check the draft, and save its manifest.

    Raises:
        HeldError: A check failed and the run does not have `skip_audit`, or the draft has no rows at all.
    """
    snapshot = run.open_snapshot()
    quality = _assess_quality(run, draft, snapshot)
    checks = list(draft.checks)
    night = NightCheckInput(draft, run.audit, snapshot)
    for night_check in NIGHT_CHECKS:
        checks.extend(night_check(night))
    if quality.check:
        checks.append(quality.check)

    is_accepted = run.skip_audit or all(check.passed for check in checks)
    is_held = not is_accepted or not draft.rows  # Not even `skip_audit` publishes a release without rows.
    release = _build_manifest(draft, checks, is_held, quality, _estimate_churn(run, draft, snapshot))
    release = release.model_copy(update={"forced_reason": _find_forced_reason(run, release, night.baseline)})
    release = release.model_copy(update={"decays": find_decays(list_releases_up_to(snapshot, release))})
    run.store.manifest_file(run.night, draft.name).save(release)
    for decay in release.decays:
        log.warning("%s. %s", decay.title, decay.finding)
    if is_held:
        raise _build_held_error(release)
    _log_checks(checks)


def _find_forced_reason(run: Run, release: Manifest, baseline: Baseline) -> str | None:
    """Return why the release is forced past the audit, or None if it is not."""
    if release.is_forced:
        return run.skip_audit_reason or NO_REASON
    # Lists that were forced through once pass the checks when they are fused again, as with other weights. They must
    # keep their mark, which also tells later nights where the baseline starts.
    if baseline.with_same_lists and baseline.with_same_lists.is_forced and not release.held:
        return baseline.with_same_lists.why_forced
    return None


def _assess_quality(run: Run, draft: Draft, snapshot: Snapshot) -> _Quality:
    """Evaluate the draft if the config names judgements, and run the quality check if it also sets `max_drop`."""
    settings = run.evaluation
    if settings is None:
        return _Quality(problem="Name relevance judgements as `evaluation.qrels` in the config to get one.")
    try:
        evaluator = Evaluator.from_settings(settings)
        evaluation = evaluate.evaluate_release(run.store, draft, evaluator)
    except NightfuseError as error:
        log.warning("the release could not be evaluated: %s", error)
        # Unusable judgements hold the release only if the config relies on them for the quality check.
        if settings.max_drop is None:
            return _Quality(problem=str(error))
        return _Quality(problem=str(error), check=CheckResult(name="quality", passed=False, finding=str(error)))
    for finding in evaluation.findings:
        log.info("%s", finding)

    predecessor = catalog.find_predecessor(snapshot, draft)
    if settings.max_drop is None or predecessor is None:
        return _Quality(evaluation)
    check = _check_quality_drop(run, evaluator, evaluation.published_score, predecessor, settings.max_drop)
    return _Quality(evaluation, check=check)


def _check_quality_drop(
    run: Run, evaluator: Evaluator, score: float, predecessor: Manifest, max_drop: float
) -> CheckResult:
    """Check that the draft's score is at most `max_drop` below that of the release before it."""
    earlier_score = _measure_predecessor(run, evaluator, predecessor)
    passed = bool(earlier_score - score <= max_drop + _ROUNDING_TOLERANCE)
    measure = f"Model-labelled {evaluator.main_measure}" if evaluator.model_labelled else evaluator.main_measure
    finding = (
        f"{measure} is {score:.4f}, and was {earlier_score:.4f} in {predecessor.release_id} of {predecessor.night}; "
        f"`max_drop` is {max_drop:g}."
    )
    return CheckResult(name="quality", passed=passed, finding=finding)


def _measure_predecessor(run: Run, evaluator: Evaluator, predecessor: Manifest) -> float:
    """Measure an earlier release again, since the judgements may have changed after it was audited.

    If its rows are damaged, the result is the score in its manifest, or 0 if the manifest has none.
    """
    try:
        return evaluate.measure_published_rankings(run.store, predecessor, evaluator).ndcg.mean()
    except DamagedError as error:
        log.warning("%s", error)
        system = evaluate.RERANKED_SYSTEM if predecessor.rerank else evaluate.FUSED_SYSTEM
        recorded_scores = (predecessor.quality or {}).get(system, {})
        return recorded_scores.get(evaluator.main_measure, 0)


def _estimate_churn(run: Run, draft: Draft, snapshot: Snapshot) -> float | None:
    """Return the share of the top 10 that is new since the previous night, or None if there is nothing to compare."""
    previous = catalog.find_previous_night_release(snapshot, draft.night)
    if previous is None:
        return None
    churn = diff.estimate_churn(run.store, previous, draft)
    return churn.mean_churn if churn else None


def _build_manifest(
    draft: Draft, checks: list[CheckResult], is_held: bool, quality: _Quality, churn: float | None
) -> Manifest:
    evaluation = quality.evaluation
    audit_fields = {
        "checks": checks,
        "held": is_held,
        "quality": evaluation.systems if evaluation else None,
        "model_labelled": bool(evaluation and evaluation.model_labelled),
        "evaluation": evaluation.model_dump(mode="json") if evaluation else None,
        "no_evaluation": quality.problem,
        "churn": churn,
    }
    return Manifest.model_validate(dict(draft) | audit_fields)


def _build_held_error(release: Manifest) -> HeldError:
    """Return an error that lists the failed checks and the models that were left out, and says what to do."""
    parts: list[str | Remedy] = [f"Release {release.release_id} of {release.night} is held. The table is unchanged.\n"]
    parts += [f"  - {finding}\n" for finding in release.why_held]
    parts += [f"  - {name} is left out: {release.models[name].absent}\n" for name in release.missing_models]
    parts.append("Fix the dumps or the settings, and run again.")
    if release.rows:
        parts += [
            " If this is as intended, confirm it once: run again with ",
            Remedy("skip_audit", True, takes_reason=True),
            ".",
        ]
    return HeldError(*parts, release_id=release.release_id, findings=release.why_held)


def _log_checks(checks: list[CheckResult]) -> None:
    """Log the checks of a release that is not held."""
    for check in checks:
        if not check.passed:
            log.warning("a failed check is overridden by `skip_audit`: %s", check.finding)
    # A model that repeats its previous night's lists passes the check "repeat", but its producer may be stuck.
    for check in checks:
        if check.name == "repeat":
            log.info("%s", check.finding)
    log.info("%d of %d checks passed", sum(check.passed for check in checks), len(checks))
