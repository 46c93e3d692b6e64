"""Run the model checks before the fusion, and decide which optional models to leave out.

If a required model fails a check, the release is held, which means that it is not published. An optional model that
fails is left out instead, and the release is marked as degraded. Several checks compare the models with each other, so
one broken model can make a good one fail too. This module therefore also works out which of them to blame.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf

from nightfuse.internal.audit import fresh_lists, profiles
from nightfuse.internal.audit.check_input import ExampleQueries, ModelCheckInput
from nightfuse.internal.audit.checks import MODEL_CHECKS
from nightfuse.internal.audit.evidence import Evidence
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import CheckResult, ModelProfile
from nightfuse.internal.store.runs import Run

# A model can fail these checks merely because the model that it is compared with is broken.
_CHECKS_THAT_COMPARE_MODELS = ("agreement", "order")


@dataclass(frozen=True)
class ModelCheckOutcome:
    """The results of the model checks for one night.

    Attributes:
        profiles: The measurements of each model that stays in the fusion and has hits in the sample.
        checks: The passed and failed results of the models that stay in the fusion.
        left_out: For each optional model that is to be left out, the findings that say why.
    """

    profiles: dict[str, ModelProfile]
    checks: list[CheckResult]
    left_out: dict[str, str]


def run_model_checks(run: Run, input_lists: Mapping[str, CompactedLists], evidence: Evidence) -> ModelCheckOutcome:
    """Check every model. If optional models fail, leave them out and check the others again without them.

    A failed check raises no error here. The `audit` stage holds the release later.

    Args:
        run: The run, with its settings.
        input_lists: For each model with a weight above 0, the record that describes its files of hits for tonight.
        evidence: The samples of those lists, and the earlier releases to compare them with.
    """
    with_all_models = _check_models(run, input_lists, evidence)
    failures = [result for result in with_all_models.checks if not result.passed]
    failed_models = {result.model for result in failures}
    failed_optional_models = [name for name in input_lists if name in failed_models and not run.models[name].required]
    remaining = {name: record for name, record in input_lists.items() if name not in failed_optional_models}
    if not failed_optional_models or not remaining:
        return with_all_models
    # If the only remaining model has failed too, it might be the broken one. Checked without any other model, it
    # could pass, so no model is left out and the failures hold the release.
    if len(remaining) == 1 and remaining.keys() <= failed_models:
        return with_all_models

    with_remaining_models = _check_models(run, remaining, evidence.only_for(remaining))
    # `skip_audit` lets the optional models in only if the others pass. Otherwise an override that a required model
    # needs would also publish a broken optional one.
    if run.skip_audit and all(result.passed for result in with_remaining_models.checks):
        return with_all_models
    reasons = {}
    for name in failed_optional_models:
        reasons[name] = " ".join(result.finding for result in failures if result.model == name)
    # The profile of a model that is left out is kept, so that its page can show the figures on which it failed.
    all_profiles = with_all_models.profiles | with_remaining_models.profiles
    return replace(with_remaining_models, profiles=all_profiles, left_out=reasons)


def _check_models(run: Run, input_lists: Mapping[str, CompactedLists], evidence: Evidence) -> ModelCheckOutcome:
    """Run every model check on these models, comparing them only with each other, and leave none out."""
    whole = _run_checks(MODEL_CHECKS, run, input_lists, evidence)
    results = list(whole.checks)
    for names, fresh_evidence in evidence.fresh.items():
        sampled_lists = fresh_lists.describe_samples(input_lists, fresh_evidence.samples)
        fresh = _run_checks(fresh_lists.CHECKS, run, sampled_lists, fresh_evidence)
        results += [fresh_lists.label_result(result) for result in fresh.checks if result.model in names]
    return replace(whole, checks=results)


def _run_checks(
    checks: Sequence[Callable[[ModelCheckInput], Iterator[CheckResult]]],
    run: Run,
    input_lists: Mapping[str, CompactedLists],
    evidence: Evidence,
) -> ModelCheckOutcome:
    measured = profiles.build_profiles(input_lists, evidence.samples, run.fusion.method_info.needs_scores)
    profile_by_model = {name: profile for name, (profile, _) in measured.items()}
    samples = {name: evidence.samples[name] for name, record in input_lists.items() if record.summary.rows_kept}
    results: list[CheckResult] = []
    for name, lists_record in input_lists.items():
        profile, examples = measured.get(name, (None, ExampleQueries()))
        model = ModelCheckInput(
            name=name,
            lists=lists_record,
            limits=run.models[name].audit,
            depth_limit=run.models[name].depth or inf,
            profile=profile,
            examples=examples,
            samples=samples,
            baseline=evidence.baseline,
            comparisons=evidence.comparisons,
        )
        for check in checks:
            results.extend(check(model))

    blameless = _find_blameless_models(results, evidence)
    results = [
        result for result in results if not (result.model in blameless and result.name in _CHECKS_THAT_COMPARE_MODELS)
    ]
    return ModelCheckOutcome(profile_by_model, results, left_out={})


def _find_blameless_models(results: list[CheckResult], evidence: Evidence) -> set[str]:
    """Return the models that disagree with others only because those others have changed.

    When two models stop agreeing, both fail. One whose own lists have changed less than half as much is not to blame.
    """
    disagreeing = {result.model for result in results if result.name == "agreement" and not result.passed}
    change_by_model: dict[str, float] = {}
    for comparison in evidence.comparisons:
        for name, stability in comparison.stability.items():
            if name in disagreeing:
                change_by_model[name] = max(change_by_model.get(name, 0), 1 - stability.mean_similarity)
    largest_change = max(change_by_model.values(), default=0)
    return {name for name, change in change_by_model.items() if change < largest_change / 2}
