"""Hold a release that looks wrong, so that the last good one stays live."""

import logging
from collections.abc import Iterator

from nightfuse.analysis import evaluate, qrels
from nightfuse.analysis.evaluate import Evaluation
from nightfuse.analysis.measures import Judge
from nightfuse.config.project import Audit
from nightfuse.errors import NightfuseError
from nightfuse.release import catalog
from nightfuse.stages import fuse
from nightfuse.store import manifest
from nightfuse.store.manifest import Check, Manifest
from nightfuse.store.records import Record
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.audit")


class Quality(Record):
    evaluation: Evaluation | None = None
    problem: str | None = None
    """Why there is no evaluation."""


def audit(run: Run) -> bool:
    """Whether there was a release to check."""
    release, snapshot = fuse.draft(run), Snapshot(run.store)
    if release is None:
        if run.peek("fuse", Manifest):
            raise NightfuseError(
                "The night was fused but not reranked. Start a new run, if need be skipping reranking."
            )
        return False
    quality, gate = _quality(run, release, snapshot)
    run.put("quality", quality)
    checks = [*_model_checks(release, run.audit), *_history_checks(release, run.audit, snapshot), *gate]
    failed = [check for check in checks if not check.passed]
    held = (bool(failed) and not run.skip_audit) or not release.rows
    measures = quality.evaluation.systems if quality.evaluation else None
    release = release.model_copy(update={"checks": checks, "held": held, "quality": measures})
    release.save(manifest.location(run.store, run.night, release.name))
    if release.held:
        run.finish()
        findings = [check.finding for check in failed] if release.rows else ["No model has a hit for any query."]
        override = " If this is as intended, run again with --skip-audit." if release.rows else ""
        raise NightfuseError(
            f"Release {release.release_id} of {run.night} is held, and what was published stays as it was.\n"
            + "".join(f"  - {finding}\n" for finding in findings)
            + f"Mend the dumps and run again.{override}"
        )
    for check in failed:
        log.warning("overridden: %s", check.finding)
    log.info("%d of %d checks passed", len(checks) - len(failed), len(checks))
    return True


def _quality(run: Run, release: Manifest, snapshot: Snapshot) -> tuple[Quality, list[Check]]:
    """The evaluation, and its gate if one is set. Without a gate, faulty judgements hold up no night."""
    settings = run.evaluation
    if settings is None:
        return Quality(problem="Name relevance judgements as `evaluation.qrels` in the config to get one."), []
    try:
        judge = Judge(qrels.read(settings.qrels), settings.cutoff, settings.threshold)
        evaluation = evaluate.of_release(run.store, release, judge)
    except NightfuseError as error:
        log.warning("no evaluation: %s", error)
        gate = [Check(name="quality", passed=False, finding=str(error))] if settings.max_drop is not None else []
        return Quality(problem=str(error)), gate
    for finding in evaluation.findings:
        log.info("%s", finding)
    previous = catalog.predecessor(snapshot, release)
    if settings.max_drop is None or previous is None:
        return Quality(evaluation=evaluation), []
    # Measured again, since the judgements may have changed since then.
    before = judge.measure(evaluate.published(run.store, previous, judge), judge.cutoff)[judge.main].mean()
    finding = (
        f"{judge.main} is {evaluation.published:.4f}, and was {before:.4f} in {previous.release_id} of {previous.night}"
    )
    passed = bool(before - evaluation.published <= settings.max_drop + 1e-12)
    check = Check(name="quality", passed=passed, finding=f"{finding}; `max_drop` is {settings.max_drop:g}.")
    return Quality(evaluation=evaluation), [check]


def _model_checks(release: Manifest, limits: Audit) -> Iterator[Check]:
    for name, lists in release.voters.items():
        summary = lists.summary
        finding = f"{name} has {summary.rows_kept:,} hits." if summary.rows_kept else f"The dump of {name} is empty."
        yield Check(name="empty", passed=summary.rows_kept > 0 or limits.allow_empty, finding=finding)
    filled = {name: lists.summary for name, lists in release.voters.items() if lists.summary.rows_kept}
    if len(filled) < 2:
        return
    queries = max(release.queries, *(summary.queries for summary in filled.values()))
    for name, summary in filled.items():
        share = summary.queries / queries
        finding = f"{name} covers {summary.queries:,} of the night's {queries:,} queries ({share:.1%})"
        yield Check(
            name="coverage",
            passed=share >= limits.min_coverage,
            finding=f"{finding}; `min_coverage` is {limits.min_coverage:.0%}.",
        )
        shared = release.models[name].shared_hits
        finding = f"{name} shares {shared:,} hits with other models."
        if not shared:
            finding = f"{name} shares no doc id with any other model for any query. Do they use the same ids?"
        yield Check(name="overlap", passed=shared >= limits.min_shared_hits, finding=finding)


def _history_checks(release: Manifest, limits: Audit, snapshot: Snapshot) -> Iterator[Check]:
    if previous := catalog.of_night_before(snapshot, release.night):
        finding = f"The night has {release.queries:,} queries, and {previous.night} had {previous.queries:,}"
        yield Check(
            name="volume",
            passed=release.queries >= limits.min_query_ratio * previous.queries,
            finding=f"{finding}; `min_query_ratio` is {limits.min_query_ratio:.0%}.",
        )
    if check := downgrade(release, limits, snapshot):
        yield check


def downgrade(release: Manifest, limits: Audit, snapshot: Snapshot) -> Check | None:
    """Set where the release lacks a model that the one it would replace has, or is degraded while that is full."""
    current = snapshot.current(release.night)
    lost = [name for name in release.missing if current and (name in current.voters or not current.degraded)]
    if not (current and lost):
        return None
    finding = f"It lacks {', '.join(lost)}, and would replace the fuller release {current.release_id}."
    return Check(name="downgrade", passed=limits.allow_downgrade, finding=finding)
