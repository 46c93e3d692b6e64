"""Check that a model's top ten agrees with those of the other models about as much as it did before.

A model whose query ids or doc ids are mixed up still writes a valid dump, but its hits stop matching the others'. How
much two working models agree depends on the models, so tonight's figures are compared with earlier ones, and not with a
fixed limit. The figures are `agreement` and `stray` in the model's profile, which `audit.profiles` measures on a sample
of the queries.
"""

from collections.abc import Iterator
from math import sqrt
from statistics import fmean

from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult, ModelProfile

# Two nights are compared only if both samples have this many queries.
_MIN_QUERIES = 30
# A change of fewer standard errors than this could be sampling noise.
_MIN_STANDARD_ERRORS = 3
# Two models that already agreed this much are near twins, so it is no surprise if their top tens become equal.
_TWIN_AGREEMENT = 0.9


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model that has become a copy of another, or agrees much less with the others on all or some queries."""
    tonight = model.profile
    if tonight is None:
        return
    for baseline in model.baselines_with_other_models:
        earlier = baseline.profile
        if earlier is None or min(tonight.queries, earlier.queries) < _MIN_QUERIES:
            continue
        other_models = sorted(tonight.agreement.keys() & earlier.agreement.keys())
        if not other_models:
            continue
        copy_failure = _detect_copy(model, tonight, earlier, other_models, baseline.when)
        yield copy_failure or _check_mean_agreement(model, tonight, earlier, other_models, baseline.when)
        # If a model is missing tonight, more queries find no match even when nothing is wrong.
        if tonight.agreement.keys() >= earlier.agreement.keys():
            yield _check_stray_queries(model, tonight, earlier, baseline.when)


def _detect_copy(
    model: ModelCheckInput, tonight: ModelProfile, earlier: ModelProfile, other_models: list[str], when: str
) -> CheckResult | None:
    """Return a failure if the model's top tens have become the same as another model's, and otherwise None."""
    if not model.limits.min_agreement_ratio:
        return None
    for other in other_models:
        if tonight.agreement[other] == 1 and earlier.agreement[other] < _TWIN_AGREEMENT:
            return model.build_result(
                "agreement",
                passed=False,
                finding=(
                    f"{model.name} has the same top ten as {other} for every sampled query, although they had only "
                    f"{earlier.agreement[other]:.1%} in common {when}."
                ),
                advice="Check whether one dump is a copy of the other.",
                setting="min_agreement_ratio",
            )
    return None


def _check_mean_agreement(
    model: ModelCheckInput, tonight: ModelProfile, earlier: ModelProfile, other_models: list[str], when: str
) -> CheckResult:
    """Fail the model if its agreement has fallen with every other model.

    If it has fallen with only one of several, that other model is more likely to be the broken one.
    """
    min_ratio = model.limits.min_agreement_ratio
    agreement = fmean(tonight.agreement[other] for other in other_models)
    earlier_agreement = fmean(earlier.agreement[other] for other in other_models)
    fell_with_all = all(tonight.agreement[other] < min_ratio * earlier.agreement[other] for other in other_models)
    failed = fell_with_all and _is_significant(earlier_agreement - agreement, earlier_agreement, tonight, earlier)
    return model.build_result(
        "agreement",
        passed=not failed,
        finding=(
            f"{model.name} has {agreement:.1%} of its top ten in common with {', '.join(other_models)}, "
            f"compared with {earlier_agreement:.1%} {when}."
        ),
        advice=(
            f"It needs at least {min_ratio * earlier_agreement:.1%}. "
            "Check whether its query ids or doc ids are mixed up."
        ),
        setting="min_agreement_ratio",
    )


def _check_stray_queries(
    model: ModelCheckInput, tonight: ModelProfile, earlier: ModelProfile, when: str
) -> CheckResult:
    """Fail the model if many more of its queries have no match at all in the other models' top tens.

    This finds a problem in a single shard, which moves the mean agreement too little.
    """
    rise = tonight.stray - earlier.stray
    failed = rise > model.limits.max_stray_rise and _is_significant(rise, tonight.stray, tonight, earlier)
    return model.build_result(
        "agreement",
        passed=not failed,
        finding=(
            f"{model.name}'s top ten has nothing in common with any other model's for {tonight.stray:.1%} of its "
            f"queries, compared with {earlier.stray:.1%} {when}."
        ),
        advice="Check whether the ids are mixed up in a part of the dump, such as one shard.",
        setting="max_stray_rise",
    )


def _is_significant(change: float, share: float, tonight: ModelProfile, earlier: ModelProfile) -> bool:
    """Return whether a change in a share is too large to be sampling noise, given the smaller of the two samples."""
    standard_error = sqrt(share * (1 - share) / min(tonight.queries, earlier.queries))
    return change > _MIN_STANDARD_ERRORS * standard_error
