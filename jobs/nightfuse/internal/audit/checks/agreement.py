"""Check that a model's top ten agrees with those of the other models about as much as it did before.

A model whose query ids or doc ids are mixed up still writes a valid dump, but its hits stop matching the others'. How
much two working models agree depends on the models, so tonight's figures are compared with earlier ones, and not with a
fixed limit. The figures are `agreement` and `stray` in the model's profile, which `audit.profiles` measures on a sample
of the queries.
"""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

from nightfuse.internal.audit.baseline import Usual
from nightfuse.internal.audit.check_input import ModelCheckInput
from nightfuse.internal.store.manifest import CheckResult, ModelProfile

# Two nights are compared only if both samples have this many queries.
_MIN_QUERIES = 30
# Two models that already agreed this much are near twins, so it is no surprise if their top tens become equal.
_TWIN_AGREEMENT = 0.9


def check(model: ModelCheckInput) -> Iterator[CheckResult]:
    """Fail a model that has become a copy of another, or agrees much less with the others on all or some queries."""
    tonight = model.profile
    if tonight is None or tonight.queries < _MIN_QUERIES:
        return
    usual_by_other = {}
    for other in sorted(tonight.agreement):
        usual = model.find_usual_in_profile(partial(_get_agreement, other))
        if usual:
            usual_by_other[other] = usual
    if not usual_by_other:
        return
    yield _detect_copy(model, tonight, usual_by_other) or _check_mean_agreement(model, tonight, usual_by_other)
    usual_stray = model.find_usual_in_profile(partial(_get_comparable_stray_share, tonight))
    if usual_stray:
        yield _check_stray_queries(model, tonight, usual_stray)


def _get_agreement(other: str, earlier: ModelProfile) -> float | None:
    return earlier.agreement.get(other) if earlier.queries >= _MIN_QUERIES else None


def _get_comparable_stray_share(tonight: ModelProfile, earlier: ModelProfile) -> float | None:
    # If a model is missing tonight, more queries find no match even when nothing is wrong.
    has_same_models = bool(earlier.agreement) and tonight.agreement.keys() >= earlier.agreement.keys()
    return earlier.stray if has_same_models and earlier.queries >= _MIN_QUERIES else None


def _detect_copy(model: ModelCheckInput, tonight: ModelProfile, usual_by_other: dict[str, Usual]) -> CheckResult | None:
    """Return a failure if the model's top tens have become the same as another model's, and otherwise None."""
    if not model.limits.min_agreement_ratio:
        return None
    for other, usual in usual_by_other.items():
        if tonight.agreement[other] == 1 and usual.value < _TWIN_AGREEMENT:
            return model.build_result(
                "agreement",
                passed=False,
                finding=(
                    f"{model.name} has the same top ten as {other} for every sampled query, although they had only "
                    f"{usual.value:.1%} in common {usual.when}."
                ),
                example=model.examples.shortest,
                advice="Check whether one dump is a copy of the other.",
                setting="min_agreement_ratio",
            )
    return None


def _check_mean_agreement(
    model: ModelCheckInput, tonight: ModelProfile, usual_by_other: dict[str, Usual]
) -> CheckResult:
    """Fail the model if its agreement has fallen with every other model.

    If it has fallen with only one of several, that other model is more likely to be the broken one.
    """
    min_ratio = model.limits.min_agreement_ratio
    fell_with_all = all(tonight.agreement[other] < min_ratio * usual.value for other, usual in usual_by_other.items())
    agreement = fmean(tonight.agreement[other] for other in usual_by_other)
    best_known = max(usual_by_other.values(), key=lambda usual: usual.sample_size)
    usual_mean = Usual(fmean(usual.value for usual in usual_by_other.values()), best_known.sample_size, best_known.when)
    return model.build_result(
        "agreement",
        passed=not (fell_with_all and usual_mean.differs_beyond_chance(agreement, tonight.queries)),
        finding=(
            f"{model.name} has {agreement:.1%} of its top ten in common with {', '.join(usual_by_other)}, "
            f"compared with {usual_mean.value:.1%} {usual_mean.when}."
        ),
        example=model.examples.stray,
        advice="Check whether its query ids or doc ids are mixed up.",
        setting="min_agreement_ratio",
    )


def _check_stray_queries(model: ModelCheckInput, tonight: ModelProfile, usual: Usual) -> CheckResult:
    """Fail the model if many more of its queries have no match at all in the other models' top tens.

    This finds a problem in a single shard, which moves the mean agreement too little.
    """
    has_risen = tonight.stray > usual.value + model.limits.max_stray_rise
    return model.build_result(
        "agreement",
        passed=not (has_risen and usual.differs_beyond_chance(tonight.stray, tonight.queries)),
        finding=(
            f"{model.name}'s top ten has nothing in common with any other model's for {tonight.stray:.1%} of its "
            f"queries, compared with {usual.value:.1%} {usual.when}."
        ),
        example=model.examples.stray,
        advice="Check whether the ids are mixed up in a part of the dump, such as one shard.",
        setting="max_stray_rise",
    )
