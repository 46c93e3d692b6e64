"""Check that a model gives a question much the same documents as before. `audit.comparison` has the measures.

If every model's lists have changed, no single model is to blame, and the documents may merely have new ids. That case
is left to `audit.shared_faults`, which compares the documents by their texts.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nightfuse.internal.audit.baseline import Baseline, Usual
from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.audit.comparison import Comparison
from nightfuse.internal.store.manifest import CheckResult

# Fewer changed lists than this prove nothing.
_MIN_CHANGED_LISTS = 10
# A model must keep at least this fraction of the top hits that it usually keeps.
_MIN_FRACTION_OF_USUAL = 0.5
# This stands in for the usual value until a table has one. It is not assumed of a tiny corpus, in which many documents
# suit a question equally well.
_KEPT_TOP_AT_FIRST = 0.9
_MIN_DOCUMENTS_AT_FIRST = 100
# Another model vouches for a new order if their agreement is at least this fraction of the usual one.
_MIN_AGREEMENT_TO_VOUCH = 0.9


class Verdict(NamedTuple):
    """Whether one model's lists are stable.

    Attributes:
        passed: Whether they are.
        statement: What was measured, as a sentence that lacks its subject.
        example: The id of a query that shows the change.
        likely_cause: What the producer may have done, if the lists are not stable.
        is_about_order: Whether the lists failed only because other hits are on top.
    """

    passed: bool
    statement: str
    example: str | None
    likely_cause: str
    is_about_order: bool = False


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model whose lists have changed too much while another model's have not."""
    for comparison in model.comparisons:
        verdicts = {
            name: judge(comparison, name, model.limits.max_changed_queries, model.baseline)
            for name in comparison.stability
        }
        verdict = verdicts.pop(model.name, None)
        steady_models = [name for name, other in verdicts.items() if other.passed]
        if verdict is None or not steady_models:
            continue
        if verdict.is_about_order and any(_agrees_as_usual(model, other) for other in steady_models):
            continue  # The new order is as good as the old one, as after the model was retrained.
        yield model.build_result(
            "stability",
            passed=verdict.passed,
            finding=f"{model.name} {verdict.statement}.",
            example=verdict.example,
            advice=f"Unless the model is a new version, check whether its producer has {verdict.likely_cause}.",
            setting="max_changed_queries",
        )
        if not verdict.passed:
            return


def _agrees_as_usual(model: ModelCheckInput, other: str) -> bool:
    usual = model.find_usual_in_profile(lambda earlier: earlier.agreement.get(other))
    if usual is None or model.profile is None:
        return False
    return model.profile.agreement.get(other, 0) >= _MIN_AGREEMENT_TO_VOUCH * usual.value


def judge(comparison: Comparison, model: str, max_changed_queries: float, baseline: Baseline) -> Verdict:
    """Decide whether a model in `comparison.stability` has kept its documents, and has kept its best ones on top."""
    stability = comparison.stability[model]
    when = baseline.describe(comparison.release)
    by_documents = Verdict(
        passed=stability.changed_share <= max_changed_queries or len(stability.changed) < _MIN_CHANGED_LISTS,
        statement=f"gives {stability.changed_share:.0%} of the questions entirely other documents than {when}",
        example=next(iter(stability.changed), None),
        likely_cause="mixed up the ids of the queries or the documents",
    )
    kept = comparison.kept_top.get(model)
    if not by_documents.passed or kept is None or max_changed_queries == 1:
        return by_documents

    statement = f"keeps only {kept.share:.0%} of the top hits that the same questions had {when}"
    usual = baseline.compute_usual(
        (release, release.kept_top[model], kept.compared) for release in baseline.releases if model in release.kept_top
    )
    if usual:
        statement += f", where {usual.value:.0%} is usual"
    elif len(comparison.earlier_documents) >= _MIN_DOCUMENTS_AT_FIRST:
        usual = Usual(_KEPT_TOP_AT_FIRST, kept.compared, when)
    else:
        return by_documents
    if kept.share < _MIN_FRACTION_OF_USUAL * usual.value and usual.differs_beyond_chance(kept.share, kept.compared):
        likely_cause = "reordered the hits, dropped the first ones or put others first"
        return Verdict(False, statement, kept.example, likely_cause, is_about_order=True)
    return by_documents
