"""Find the models that are slowly getting worse, for `nightfuse status` and the pages.

The audit's limits are wide, because a failed check holds a night. A model that loses a little each night can stay
within them for weeks. Over many nights, a much smaller loss stands out from the noise.

Each of a model's figures is fitted with a *ramp*: a level, then a straight fall, and then a lower level. The model is
decaying if the fall is large, is far beyond the noise, and took several nights. A change in a single night, such as a
new version of the model, is for the audit to judge. The figures come from the manifests, so no rows are read.

The `audit` stage saves the result in the release's manifest, so that `status` does not have to read weeks of them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date
from functools import partial
from itertools import combinations, islice
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from nightfuse.internal.release import catalog
from nightfuse.internal.store.manifest import Decay, Manifest
from nightfuse.internal.store.table import Snapshot

DECAY_NIGHTS = 56
"""How many nights are searched, including the one that is being audited."""

_MIN_NIGHTS = 8
_MIN_FALLING_NIGHTS = 4
# Thousands of ramps are tried for each figure on each night, so the margin for chance is wide.
_MIN_STANDARD_ERRORS = 6
# A fall must be at least this share of the figure's earlier level.
_MIN_AGREEMENT_FALL = 0.08
_MIN_COVERAGE_FALL = 0.03
_MIN_QUALITY_FALL = 0.05
_MIN_LENGTH_FALL = 0.1
# Of two models that drift apart, one is blamed if its own figures have fallen by this share more than the other's.
_MIN_OWN_FALL = 0.03
# Without such a sign, they must have drifted this far apart, because a growing corpus also lowers their agreement.
_MIN_UNEXPLAINED_FALL = 0.2

_Figure = Callable[[Manifest], float | None]


class _Fall(NamedTuple):
    """A fitted ramp, which is first below the level `before` on the night `since`, and has now reached `now`."""

    since: date
    before: float
    now: float

    @property
    def share(self) -> float:
        return 1 - self.now / self.before


def list_releases_up_to(snapshot: Snapshot, release: Manifest) -> list[Manifest]:
    """Return the releases to search, oldest first. They end with this one, which need not be published."""
    earlier = list(islice(catalog.iterate_earlier_releases(snapshot, release.night), DECAY_NIGHTS - 1))
    return [*reversed(earlier), release]


def find_decays(releases: Sequence[Manifest]) -> list[Decay]:
    """Return the decaying models of the last of these releases, which are given oldest first."""
    decays = []
    for model in releases[-1].input_lists:
        falls = list(_describe_falls(model, releases))
        if falls:
            findings = " ".join(finding for _, finding in falls)
            decays.append(Decay(model=model, since=min(fall.since for fall, _ in falls), finding=findings))
    return decays


def get_agreement(model: str, release: Manifest) -> float | None:
    """Return the share of a model's top 10 that another model has too, averaged over the other models."""
    agreements = _get_agreements(model, release)
    return fmean(agreements.values()) if agreements else None


def get_list_length(model: str, release: Manifest) -> float | None:
    """Return the mean number of hits in a model's lists."""
    lists_record = release.find_lists(model)
    if lists_record is None or not lists_record.summary.queries:
        return None
    return lists_record.summary.rows_kept / lists_record.summary.queries


def _describe_falls(model: str, releases: Sequence[Manifest]) -> Iterator[tuple[_Fall, str]]:
    releases = [release for release in _drop_until_confirmed(model, releases) if model in release.input_lists]
    yield from _describe_agreement_fall(model, releases)
    yield from _describe_quality_fall(model, releases)

    fall = _fit_fall(releases, lambda release: release.compute_coverage(model), _MIN_COVERAGE_FALL)
    if fall:
        yield fall, f"Its coverage of the queries has fallen from {fall.before:.0%} to {fall.now:.0%}."
    fall = _fit_fall(releases, partial(get_list_length, model), _MIN_LENGTH_FALL)
    if fall:
        yield fall, f"Its lists have shrunk from {fall.before:.1f} hits to {fall.now:.1f} on average."


def _drop_until_confirmed(model: str, releases: Sequence[Manifest]) -> Sequence[Manifest]:
    """Start at the last forced release that confirmed a change of this model, or of the night as a whole."""
    for index in reversed(range(len(releases))):
        release = releases[index]
        failed_models = {check.model for check in release.failed_checks}
        if release.is_forced and (not failed_models or failed_models & {model, None}):
            return releases[index:]
    return releases


def _describe_agreement_fall(model: str, releases: Sequence[Manifest]) -> Iterator[tuple[_Fall, str]]:
    """Describe a fall in the model's agreement with the others, unless another model or the corpus explains it."""
    # The mean must be over the same models on every night, or else it would move when one of them comes or goes.
    others = [
        other
        for other in _get_agreements(model, releases[-1])
        if sum(other in _get_agreements(model, release) for release in releases) > len(releases) * 3 / 4
    ]
    own_pairs = [(model, other) for other in others]
    fall = _fit_fall(releases, partial(_get_mean_agreement, own_pairs), _MIN_AGREEMENT_FALL)
    if fall is None:
        return
    change = f"has fallen from {fall.before:.0%} to {fall.now:.0%}"

    if len(others) > 1:
        others_agreement = partial(_get_mean_agreement, list(combinations(others, 2)))
        others_fall = _measure_fall(releases, others_agreement, fall.since)
        if fall.share - others_fall >= _MIN_AGREEMENT_FALL:
            yield fall, f"Its agreement with the other models {change}."
        return

    # Two models always agree with each other equally, so only their own figures can tell which one has changed.
    (other,) = others
    for get_figure in (_get_quality, _get_kept_top):
        own_fall = _measure_fall(releases, partial(get_figure, model), fall.since)
        excess = own_fall - _measure_fall(releases, partial(get_figure, other), fall.since)
        if abs(excess) >= _MIN_OWN_FALL:
            if excess > 0:
                yield fall, f"Its agreement with {other} {change}."
            return
    if fall.share >= _MIN_UNEXPLAINED_FALL:
        yield fall, f"Its agreement with {other} {change}. The figures do not show which of the two is at fault."


def _describe_quality_fall(model: str, releases: Sequence[Manifest]) -> Iterator[tuple[_Fall, str]]:
    """Describe a fall in the model's nDCG, unless the other models share it, as they do when the judgements age."""
    fall = _fit_fall(releases, partial(_get_quality, model), _MIN_QUALITY_FALL)
    if fall is None:
        return
    others = [other for other in releases[-1].input_lists if other != model]
    others_falls = [_measure_fall(releases, partial(_get_quality, other), fall.since) for other in others]
    if others and fall.share - median(others_falls) >= _MIN_QUALITY_FALL:
        measure = "model-labelled nDCG" if releases[-1].model_labelled else "nDCG"
        yield fall, f"Its {measure} has fallen from {fall.before:.2f} to {fall.now:.2f}."


def _get_agreements(model: str, release: Manifest) -> Mapping[str, float]:
    profile = release.models[model].profile if model in release.models else None
    return profile.agreement if profile else {}


def _get_mean_agreement(pairs: list[tuple[str, str]], release: Manifest) -> float | None:
    """Return the mean agreement of these pairs of models, or None unless the release has them all."""
    try:
        return fmean(_get_agreements(model, release)[other] for model, other in pairs) if pairs else None
    except KeyError:
        return None


def _get_quality(model: str, release: Manifest) -> float | None:
    # The first measure is the main one, such as nDCG@10.
    return next(iter((release.quality or {}).get(model, {}).values()), None)


def _get_kept_top(model: str, release: Manifest) -> float | None:
    return release.kept_top.get(model)


def _collect(releases: Sequence[Manifest], get_figure: _Figure) -> dict[date, float]:
    values = {release.night: get_figure(release) for release in releases}
    return {night: value for night, value in values.items() if value is not None}


def _measure_fall(releases: Sequence[Manifest], get_figure: _Figure, since: date) -> float:
    """Return the share by which a figure's last values are below those before a night, or 0 if that is unknown."""
    values = _collect(releases, get_figure)
    earlier = [value for night, value in values.items() if night < since]
    later = [value for night, value in values.items() if night >= since]
    if not later or not any(earlier):
        return 0
    return 1 - median(later[-3:]) / fmean(earlier)


def _fit_fall(releases: Sequence[Manifest], get_figure: _Figure, min_share: float) -> _Fall | None:
    """Return the ramp that fits a figure best, if it is a gradual fall by at least `min_share` that has lasted."""
    value_by_night = _collect(releases, get_figure)
    values = np.array(list(value_by_night.values()))
    if len(values) < _MIN_NIGHTS or values[-1] > (1 - min_share / 2) * values.max():
        return None

    # Each row is one ramp, which goes from 0 at its start to 1 at its end. All are fitted at once, by least squares.
    starts, ends = np.triu_indices(len(values), 1)
    ramps = np.clip((np.arange(len(values)) - starts[:, None]) / (ends - starts)[:, None], 0, 1)
    centred = ramps - ramps.mean(axis=1, keepdims=True)
    spreads = (centred**2).sum(axis=1)
    changes = centred @ values / spreads
    squared_errors = ((values - values.mean() - changes[:, None] * centred) ** 2).sum(axis=1)
    best = squared_errors.argmin()

    before = values.mean() - changes[best] * ramps[best].mean()
    drop = -changes[best]
    variance = squared_errors[best] / (len(values) - 4)  # A ramp has four parameters.
    is_large = drop > max(min_share * before, _MIN_STANDARD_ERRORS * np.sqrt(variance / spreads[best]))
    # Noise can make a single step look like a short ramp, so the ramp must fit clearly better than any step.
    step_error = squared_errors[ends - starts == 1].min()
    is_gradual = ends[best] - starts[best] >= _MIN_FALLING_NIGHTS and step_error > squared_errors[best] + 9 * variance
    has_recovered = values[-2:].min() > before - drop / 2
    if not is_large or not is_gradual or has_recovered:
        return None
    return _Fall(list(value_by_night)[starts[best] + 1], float(before), float(before - drop))
