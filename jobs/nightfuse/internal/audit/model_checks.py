"""Run the model checks before the fusion, and decide which optional models to leave out.

If a required model fails a check, the release is held, which means that it is not published. An optional model that
fails is left out instead, and the release is marked as degraded. Several checks compare the models with each other, so
one broken model can make a good one fail too. This module therefore also works out which of them to blame.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from math import inf

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.internal.audit import profiles
from nightfuse.internal.audit.check_input import Baseline, ModelCheckInput
from nightfuse.internal.audit.checks import MODEL_CHECKS
from nightfuse.internal.release import catalog
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import CheckResult, ModelProfile
from nightfuse.internal.store.runs import Run
from nightfuse.internal.store.table import Snapshot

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


def run_model_checks(run: Run, input_lists: Mapping[str, CompactedLists], snapshot: Snapshot) -> ModelCheckOutcome:
    """Check every model. If optional models fail, leave them out and check the others again without them.

    A failed check raises no error here. The `audit` stage holds the release later.

    Args:
        run: The run, with its settings.
        input_lists: For each model with a weight above 0, the record that describes its files of hits for tonight.
        snapshot: The current state of the Delta table of rankings, in which the earlier releases are looked up.
    """
    samples = profiles.sample_lists(run.store, input_lists, run.fusion)
    with_all_models = _check_models(run, input_lists, samples, snapshot)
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

    with_remaining_models = _check_models(run, remaining, samples, snapshot)
    # `skip_audit` lets the optional models in only if the others pass. Otherwise an override that a required model
    # needs would also publish a broken optional one.
    if run.skip_audit and all(result.passed for result in with_remaining_models.checks):
        return with_all_models
    reasons = {}
    for name in failed_optional_models:
        reasons[name] = " ".join(result.finding for result in failures if result.model == name)
    return replace(with_remaining_models, left_out=reasons)


def _check_models(
    run: Run, input_lists: Mapping[str, CompactedLists], samples: Mapping[str, pa.RecordBatch], snapshot: Snapshot
) -> ModelCheckOutcome:
    """Run every model check on these models, comparing them only with each other, and leave none out."""
    profile_by_model = profiles.build_profiles(input_lists, samples)
    inputs = {}
    results: list[CheckResult] = []
    for name, lists_record in input_lists.items():
        other_models = [other for other in input_lists if other != name and input_lists[other].summary.rows_kept]
        inputs[name] = ModelCheckInput(
            name=name,
            lists=lists_record,
            limits=run.models[name].audit,
            depth_limit=run.models[name].depth or inf,
            profile=profile_by_model.get(name),
            has_other_models=bool(other_models),
            baselines=_find_baselines(run, name, lists_record, snapshot),
            baselines_with_other_models=(
                _find_baselines(run, name, lists_record, snapshot, other_models) if other_models else []
            ),
        )
        for check in MODEL_CHECKS:
            results.extend(check(inputs[name]))

    # When two models stop agreeing, both fail, although usually only one of them has changed.
    disagreeing_models = {str(result.model) for result in results if result.name == "agreement" and not result.passed}
    if len(disagreeing_models) > 1:
        earlier_records = {name: inputs[name].baselines_with_other_models[0].lists for name in disagreeing_models}
        stable_models = _find_stable_models(run, samples, earlier_records)
        results = [
            result
            for result in results
            if not (result.model in stable_models and result.name in _CHECKS_THAT_COMPARE_MODELS)
        ]
    return ModelCheckOutcome(profile_by_model, results, left_out={})


def _find_baselines(
    run: Run, name: str, lists_record: CompactedLists, snapshot: Snapshot, other_models: Collection[str] = ()
) -> list[Baseline]:
    """Return the model as it was on its last published night and in the release that tonight's would replace.

    If `other_models` is not empty, only releases that have at least one of those models count.
    """
    replaced = catalog.find_intact_current(snapshot, run.night)
    if replaced and other_models and replaced.input_lists.keys().isdisjoint(other_models):
        replaced = None
    earlier = catalog.find_last_release_with_model(snapshot, name, run.night, other_models)

    baselines = []
    for release in (earlier, replaced):
        if not release or name not in release.input_lists or not release.input_lists[name].summary.rows_kept:
            continue
        baseline = Baseline(release, release is replaced, release.input_lists[name], release.models[name].profile)
        if baseline.is_same_night and baseline.lists.content_digest == lists_record.content_digest:
            # These very lists are already published, so they have passed the audit or a user has confirmed them.
            # Comparing them with the earlier night again would hold every rerun.
            return [baseline]
        baselines.append(baseline)
    return baselines


def _find_stable_models(
    run: Run, samples: Mapping[str, pa.RecordBatch], earlier_records: Mapping[str, CompactedLists]
) -> list[str]:
    """Return the models whose own top tens have changed less than half as much as those of the most changed one."""
    change_by_model = {}
    for name, lists_record in earlier_records.items():
        try:
            earlier_sample = profiles.sample_lists(run.store, {name: lists_record}, run.fusion)[name]
        except DamagedError:
            # Without its earlier lists, a model cannot be shown to be stable.
            continue
        agreement = profiles.measure_agreement(samples[name], earlier_sample)
        if agreement is not None:
            change_by_model[name] = 1 - agreement
    largest_change = max(change_by_model.values(), default=0)
    return [name for name, change in change_by_model.items() if change < largest_change / 2]
