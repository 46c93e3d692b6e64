"""Check each model before the fusion, and say which optional ones to leave out."""

from collections.abc import Collection, Mapping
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
    sampled = profiles.sample(run.store, voters, run.fusion)
    whole = _checked(run, voters, sampled, snapshot)
    failed = [check for check in whole.checks if not check.passed]
    failing = {check.model for check in failed}
    optional = [name for name in voters if name in failing and not run.models[name].required]
    rest = {name: lists for name, lists in voters.items() if name not in optional}
    # A model that failed too, and would be left alone, has nobody to clear it.
    if not optional or not rest or (len(rest) == 1 and rest.keys() <= failing):
        return whole
    without = _checked(run, rest, sampled, snapshot)
    # An override that a required model needs does not also let in an optional one.
    if run.skip_audit and all(check.passed for check in without.checks):
        return whole
    reasons = {name: " ".join(check.finding for check in failed if check.model == name) for name in optional}
    return replace(without, left_out=reasons)


def _baselines(run: Run, name: str, lists: Lists, snapshot: Snapshot, peers: Collection[str] = ()) -> list[Baseline]:
    replaced = catalog.sound_current(snapshot, run.night)
    if replaced and peers and replaced.voters.keys().isdisjoint(peers):
        replaced = None
    found = [
        Baseline(release, release is replaced, release.voters[name], release.models[name].profile)
        for release in (catalog.last_with(snapshot, name, run.night, peers), replaced)
        if release and name in release.voters and release.voters[name].summary.rows_kept
    ]
    # Lists that are published already have been judged, or confirmed, and are not held against another night.
    return [before for before in found if before.is_replaced and before.lists.content == lists.content] or found


def _checked(
    run: Run, voters: Mapping[str, Lists], sampled: Mapping[str, pa.RecordBatch], snapshot: Snapshot
) -> Screening:
    measured, subjects = profiles.profiles(voters, sampled), dict[str, Subject]()
    for name, lists in voters.items():
        peers = [other for other in voters if other != name and voters[other].summary.rows_kept]
        subjects[name] = Subject(
            name=name,
            lists=lists,
            limits=run.models[name].audit,
            counted_depth=run.models[name].depth or inf,
            profile=measured.get(name),
            has_peers=bool(peers),
            baselines=_baselines(run, name, lists, snapshot),
            among_peers=_baselines(run, name, lists, snapshot, peers) if peers else [],
        )
    checks = [finding for subject in subjects.values() for check in OF_MODELS for finding in check(subject)]
    blamed = {str(check.model) for check in checks if check.name == "agreement" and not check.passed}
    if len(blamed) > 1:
        steady = _steady(run, sampled, {name: subjects[name].among_peers[0].lists for name in blamed})
        checks = [check for check in checks if not (check.model in steady and check.name in ("agreement", "order"))]
    return Screening(measured, checks, {})


def _steady(run: Run, sampled: Mapping[str, pa.RecordBatch], earlier: Mapping[str, Lists]) -> list[str]:
    """Of models that have fallen out with each other, those whose own lists have changed much less."""
    change = {}
    for name, lists in earlier.items():
        with suppress(DamagedError):
            if (
                share := profiles.agreement(sampled[name], profiles.sample(run.store, {name: lists}, run.fusion)[name])
            ) is not None:
                change[name] = 1 - share
    return [name for name, share in change.items() if share < max(change.values()) / 2]
