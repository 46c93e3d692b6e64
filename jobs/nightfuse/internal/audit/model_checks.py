"""Check each model before the fusion, and say which optional ones to leave out."""

from collections.abc import Collection, Mapping
from contextlib import suppress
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


@dataclass(frozen=True)
class ModelCheckOutcome:
    profiles: dict[str, ModelProfile]
    checks: list[CheckResult]
    left_out: dict[str, str]
    """Each with its reason."""


def run_model_checks(run: Run, fused_lists: Mapping[str, CompactedLists], snapshot: Snapshot) -> ModelCheckOutcome:
    sampled = profiles.sample_lists(run.store, fused_lists, run.fusion)
    whole = _checked(run, fused_lists, sampled, snapshot)
    failed = [check for check in whole.checks if not check.passed]
    failing = {check.model for check in failed}
    optional = [name for name in fused_lists if name in failing and not run.models[name].required]
    rest = {name: lists for name, lists in fused_lists.items() if name not in optional}
    # A model that failed too, and would be left alone, has nobody to clear it.
    if not optional or not rest or (len(rest) == 1 and rest.keys() <= failing):
        return whole
    without = _checked(run, rest, sampled, snapshot)
    # An override that a required model needs does not also let in an optional one.
    if run.skip_audit and all(check.passed for check in without.checks):
        return whole
    reasons = {name: " ".join(check.finding for check in failed if check.model == name) for name in optional}
    return replace(without, left_out=reasons)


def _baselines(
    run: Run, name: str, lists: CompactedLists, snapshot: Snapshot, peers: Collection[str] = ()
) -> list[Baseline]:
    replaced = catalog.find_intact_current(snapshot, run.night)
    if replaced and peers and replaced.fused_lists.keys().isdisjoint(peers):
        replaced = None
    found = [
        Baseline(release, release is replaced, release.fused_lists[name], release.models[name].profile)
        for release in (catalog.find_last_release_with_model(snapshot, name, run.night, peers), replaced)
        if release and name in release.fused_lists and release.fused_lists[name].summary.rows_kept
    ]
    # Lists that are published already have been judged, or confirmed, and are not held against another night.
    return [before for before in found if before.is_replaced and before.lists.content == lists.content] or found


def _checked(
    run: Run, fused_lists: Mapping[str, CompactedLists], sampled: Mapping[str, pa.RecordBatch], snapshot: Snapshot
) -> ModelCheckOutcome:
    measured, subjects = profiles.build_profiles(fused_lists, sampled), dict[str, ModelCheckInput]()
    for name, lists in fused_lists.items():
        peers = [other for other in fused_lists if other != name and fused_lists[other].summary.rows_kept]
        subjects[name] = ModelCheckInput(
            name=name,
            lists=lists,
            limits=run.models[name].audit,
            counted_depth=run.models[name].depth or inf,
            profile=measured.get(name),
            has_peers=bool(peers),
            baselines=_baselines(run, name, lists, snapshot),
            baselines_with_peers=_baselines(run, name, lists, snapshot, peers) if peers else [],
        )
    checks = [finding for subject in subjects.values() for check in MODEL_CHECKS for finding in check(subject)]
    blamed = {str(check.model) for check in checks if check.name == "agreement" and not check.passed}
    if len(blamed) > 1:
        steady = _steady(run, sampled, {name: subjects[name].baselines_with_peers[0].lists for name in blamed})
        checks = [check for check in checks if not (check.model in steady and check.name in ("agreement", "order"))]
    return ModelCheckOutcome(measured, checks, {})


def _steady(run: Run, sampled: Mapping[str, pa.RecordBatch], earlier: Mapping[str, CompactedLists]) -> list[str]:
    """Of models that have fallen out with each other, those whose own lists have changed much less."""
    change = {}
    for name, lists in earlier.items():
        with suppress(DamagedError):
            if (
                share := profiles.measure_agreement(
                    sampled[name], profiles.sample_lists(run.store, {name: lists}, run.fusion)[name]
                )
            ) is not None:
                change[name] = 1 - share
    return [name for name, share in change.items() if share < max(change.values()) / 2]
