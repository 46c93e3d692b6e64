"""Check each model before the fusion, and say which optional ones to leave out."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf

import pyarrow as pa

from nightfuse.errors import DamagedError
from nightfuse.release import catalog, profiles
from nightfuse.release.checks import OF_MODELS
from nightfuse.release.checks.subject import Baseline, Subject
from nightfuse.store.lists import Lists
from nightfuse.store.manifest import Check, Profile
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot


@dataclass(frozen=True)
class Screening:
    profiles: dict[str, Profile]
    checks: list[Check]
    left_out: dict[str, str]
    """Each with its reason."""


def screen(run: Run, voters: Mapping[str, Lists], snapshot: Snapshot) -> Screening:
    sampled, baselines = profiles.sample(run.store, voters), {name: _baselines(run, name, snapshot) for name in voters}
    whole = _checked(run, voters, sampled, baselines)
    failed = [check for check in whole.checks if not check.passed]
    failing = {check.model for check in failed}
    optional = [name for name in voters if name in failing and not run.models[name].required]
    rest = {name: lists for name, lists in voters.items() if name not in optional}
    # A model that failed too, and would be left alone, has nobody to clear it.
    if run.skip_audit or not optional or not rest or (len(rest) == 1 and rest.keys() <= failing):
        return whole
    reasons = {name: " ".join(check.finding for check in failed if check.model == name) for name in optional}
    return replace(_checked(run, rest, sampled, baselines), left_out=reasons)


def _baselines(run: Run, name: str, snapshot: Snapshot) -> list[Baseline]:
    return [
        Baseline(release, release.night == run.night, release.voters[name], release.models[name].profile)
        for release in (catalog.last_with(snapshot, name, run.night), catalog.sound_current(snapshot, run.night))
        if release and name in release.voters and release.voters[name].summary.rows_kept
    ]


def _checked(
    run: Run,
    voters: Mapping[str, Lists],
    sampled: Mapping[str, pa.RecordBatch],
    baselines: Mapping[str, list[Baseline]],
) -> Screening:
    measured, checks = profiles.profiles(voters, sampled), list[Check]()
    has_peers = sum(bool(lists.summary.rows_kept) for lists in voters.values()) > 1
    for name, lists in voters.items():
        model = run.models[name]
        # Lists that are published already have been judged, or confirmed, and are not held against another night.
        same = [before for before in baselines[name] if before.is_replaced and before.lists.content == lists.content]
        subject = Subject(
            name, lists, model.audit, model.depth or inf, measured.get(name), has_peers, same or baselines[name]
        )
        checks += [finding for check in OF_MODELS for finding in check(subject)]
    blamed = {check.model for check in checks if check.name == "agreement" and not check.passed}
    if blamed and blamed == measured.keys():
        steady = _steady(run, {name: sampled[name] for name in measured}, baselines)
        checks = [check for check in checks if not (check.model in steady and check.name in ("agreement", "order"))]
    return Screening(measured, checks, {})


def _steady(run: Run, sampled: Mapping[str, pa.RecordBatch], baselines: Mapping[str, list[Baseline]]) -> list[str]:
    """Where all models have fallen out with each other, those whose lists are much more like their own earlier ones."""
    likeness = {}
    for name, lists in sampled.items():
        with suppress(DamagedError):
            earlier = profiles.sample(run.store, {name: baselines[name][0].lists})[name]
            if (share := profiles.agreement(lists, earlier)) is not None:
                likeness[name] = share
    return [name for name, share in likeness.items() if share > 0.5 and share > 2 * min(likeness.values())]
