"""The front page's line charts, each of which follows one measure over the nights.

`pages.front` shows them in Airflow's UI. Each point is a release, one version of a night's rankings. Its values were
saved in its `Manifest` by the audit (the checks before publishing, which hold back a bad release), so a chart reads no
rows. This module chooses the measures and computes the coordinates, and the template `chart.html` draws them as SVG.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

from nightfuse.internal.analysis.evaluate import FUSED_SYSTEM, RERANKED_SYSTEM
from nightfuse.internal.audit.baseline import BASELINE_NIGHTS
from nightfuse.internal.audit.checks.coverage import compute_lowest_coverage
from nightfuse.internal.config.audit import ModelAudit
from nightfuse.internal.config.schema import Config
from nightfuse.results import Manifest, ReleaseInfo, ReleaseState

# The y axis spans at least this share of the highest value, so that noise does not fill the chart.
_MIN_AXIS_SPAN = 0.1


class Box(NamedTuple):
    """The size of a chart and the edges of its plot area, in SVG units. The margins hold the axes' labels."""

    width: int
    height: int
    left: int
    right: int
    top: int
    bottom: int


BOX = Box(width=300, height=116, left=52, right=292, top=10, bottom=94)


@dataclass(frozen=True)
class Point:
    """One release's place on a chart.

    Attributes:
        x: The coordinate of its night.
        y: The coordinate of its value. As usual in SVG, y grows downward.
        limit_y: The coordinate of the lowest value that the audit would accept, if the measure has such a limit.
        label: The value as text.
        release: The release, which the point links to.
    """

    x: float
    y: float
    limit_y: float | None
    label: str
    release: Manifest


@dataclass(frozen=True)
class Chart:
    """One measure over the nights, ready to be drawn.

    Attributes:
        title: The name of the measure.
        points: A point for each release that has a value, oldest first.
        low_label: The text at the bottom of the y axis.
        high_label: The text at the top of the y axis.
        first_night: The left end of the x axis.
        last_night: The right end of the x axis.
    """

    title: str
    points: list[Point]
    low_label: str
    high_label: str
    first_night: date
    last_night: date

    @property
    def line(self) -> str:
        """The `points` attribute of the SVG line that joins the published releases. Held ones stay off the line."""
        return " ".join(f"{point.x},{point.y}" for point in self.points if not point.release.held)

    @property
    def limit_line(self) -> str:
        """The `points` attribute of the SVG line for the audit's limit. It is empty if there is no limit."""
        return " ".join(f"{point.x},{point.limit_y}" for point in self.points if point.limit_y is not None)

    @property
    def latest_label(self) -> str:
        """The value of the last published release as text, or an empty string if all were held."""
        return next((point.label for point in reversed(self.points) if not point.release.held), "")


def choose_release_per_night(releases: list[ReleaseInfo]) -> list[Manifest]:
    """Choose the release that represents each night: its current one, else its latest expired or held one.

    Args:
        releases: Releases in any state, newest first.

    Returns:
        At most one release for each night, oldest first.
    """
    chosen: dict[date, Manifest] = {}
    for states in ([ReleaseState.LIVE, ReleaseState.CURRENT], [ReleaseState.EXPIRED], [ReleaseState.HELD]):
        for release in releases:
            if release.manifest and release.state in states:
                chosen.setdefault(release.night, release.manifest)
    return [chosen[night] for night in sorted(chosen)]


def build_table_charts(releases: list[Manifest]) -> list[Chart]:
    """Chart the quality, churn, rows and run time of releases, given oldest first. Empty charts are left out."""
    charts = [
        _build_quality_chart(releases),
        _build_chart("Top 10: new that night", releases, lambda release: release.churn, _format_share),
        _build_chart("Rows", releases, lambda release: release.rows, format_count),
        _build_chart("Jobs' run time", releases, _sum_job_seconds, "{:,.1f} s".format),
    ]
    return [chart for chart in charts if chart]


def build_model_charts(releases: list[Manifest], config: Config) -> list[Chart]:
    """Chart each model's coverage and agreement, with the audit's limits. Empty charts are left out.

    Args:
        releases: One release for each night, oldest first.
        config: The config that names the models. The limits are today's, and not those of each night's audit.
    """
    charts = []
    for model, settings in config.models.items():
        limits = ModelAudit(**config.audit.limits_for(settings.audit))
        coverage = partial(_get_coverage, model)
        coverage_limit = partial(compute_lowest_coverage, limits)
        charts.append(_build_chart(f"{model}: coverage", releases, coverage, _format_share, coverage_limit))
        agreement = partial(_compute_mean_agreement, model)
        agreement_limit = partial(_compute_agreement_limit, limits)
        charts.append(_build_chart(f"{model}: agreement", releases, agreement, _format_share, agreement_limit))
    return [chart for chart in charts if chart]


def format_count(count: float) -> str:
    """Abbreviate a count, so that it fits beside an axis.

    Example:
        >>> [format_count(count) for count in (950, 12_345, 999_900, 2_500_000)]
        ['950', '12.3k', '1000k', '2.5M']
    """
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            scaled = count / size
            # From 999.5 on, three significant digits would be written as 1e+03.
            return f"{scaled:.3g}{unit}" if scaled < 999.5 else f"{scaled:.0f}{unit}"
    return f"{count:.0f}"


def _format_share(share: float) -> str:
    return f"{share:.1%}"


def _build_quality_chart(releases: list[Manifest]) -> Chart | None:
    """Chart the main measure, such as nDCG@10, of the latest release that was evaluated."""
    latest = next((release for release in reversed(releases) if release.quality), None)
    if latest is None:
        return None
    assert latest.quality
    measure = next(iter(latest.quality[FUSED_SYSTEM]))
    title = f"{measure}, model-labelled" if latest.model_labelled else measure
    # Scores by a model's judgements and scores by people's judgements cannot be compared on one line.
    comparable = [release for release in releases if release.model_labelled == latest.model_labelled]
    return _build_chart(title, comparable, partial(_get_quality, measure), "{:.3f}".format)


def _get_quality(measure: str, release: Manifest) -> float | None:
    """Return a measure of the rankings that were published, which are the reranked ones if there are any."""
    systems = release.quality or {}
    published_system = RERANKED_SYSTEM if RERANKED_SYSTEM in systems else FUSED_SYSTEM
    return systems.get(published_system, {}).get(measure)


def _sum_job_seconds(release: Manifest) -> float:
    return sum(usage.seconds for usage in release.usage.values())


def _get_coverage(model: str, release: Manifest) -> float | None:
    """Return the share of the night's queries for which a model has hits. It is 0 if the model was left out."""
    release_model = release.models.get(model)
    if release_model is None:
        return None
    # The profile is the audit's statistics of this model's hits.
    if release_model.profile:
        return min(release_model.profile.coverage, 1)
    return 0 if release_model.absent else None


def _compute_mean_agreement(model: str, release: Manifest) -> float | None:
    """Return the share of a model's top 10 that another model has too, averaged over the other models."""
    release_model = release.models.get(model)
    profile = release_model.profile if release_model else None
    return fmean(profile.agreement.values()) if profile and profile.agreement else None


def _compute_agreement_limit(limits: ModelAudit, usual: float | None) -> float | None:
    return None if usual is None else usual * limits.min_agreement_ratio


def _build_chart(
    title: str,
    releases: list[Manifest],
    get_value: Callable[[Manifest], float | None],
    format_value: Callable[[float], str],
    compute_limit: Callable[[float | None], float | None] | None = None,
) -> Chart | None:
    """Lay out one measure, or return None if no release has a value for it.

    Args:
        title: The name of the measure.
        releases: One release for each night, oldest first.
        get_value: Returns a release's value, or None if it has none.
        format_value: Turns a value into a label.
        compute_limit: Returns the lowest value that the audit would accept. It is given the usual value in the
            earlier published releases, or None if there is none.
    """
    measurements = []
    baseline: list[float] = []
    for release in releases:
        value = get_value(release)
        if value is None:
            continue
        usual = median(baseline[-BASELINE_NIGHTS:]) if baseline else None
        limit = compute_limit(usual) if compute_limit else None
        measurements.append((release, value, limit))
        if release.is_forced:
            baseline.clear()
        if value and not release.held:
            baseline.append(value)
    if not measurements:
        return None

    drawn_values = [value for _, value, _ in measurements]
    drawn_values += [limit for _, _, limit in measurements if limit is not None]
    high = max(drawn_values) or 1
    low = min(*drawn_values, (1 - _MIN_AXIS_SPAN) * high)
    first_night = releases[0].night
    last_night = releases[-1].night

    def to_x(night: date) -> float:
        # A single night is drawn in the middle.
        position = (night - first_night) / (last_night - first_night) if last_night > first_night else 0.5
        return round(BOX.left + (BOX.right - BOX.left) * position, 1)

    def to_y(value: float) -> float:
        return round(BOX.bottom - (BOX.bottom - BOX.top) * (value - low) / (high - low), 1)

    points = []
    for release, value, limit in measurements:
        limit_y = None if limit is None else to_y(limit)
        points.append(Point(to_x(release.night), to_y(value), limit_y, format_value(value), release))
    return Chart(title, points, format_value(low), format_value(high), first_night, last_night)
