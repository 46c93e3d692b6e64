"""The line charts of the front page and of a model's page, each of which follows one measure over the nights.

Each point is a release, one version of a night's rankings. Its values were
saved in its `Manifest` by the audit (the checks before publishing, which hold back a bad release), so a chart reads no
rows. This module chooses the measures and computes the coordinates, and the template `chart.html` draws them as SVG.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import partial
from statistics import median
from typing import NamedTuple

from nightfuse.internal.analysis.evaluate import FUSED_SYSTEM, RERANKED_SYSTEM
from nightfuse.internal.audit.baseline import BASELINE_NIGHTS
from nightfuse.internal.audit.checks.coverage import compute_lowest_coverage
from nightfuse.internal.audit.decay import get_agreement, get_list_length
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
        meaning: A sentence that explains the measure.
        points: A point for each release that has a value, oldest first.
        low_label: The text at the bottom of the y axis.
        high_label: The text at the top of the y axis.
        first_night: The left end of the x axis.
        last_night: The right end of the x axis.
    """

    title: str
    meaning: str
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
    """Chart the quality, churn, queries and run time of releases, given oldest first. Empty charts are left out."""
    charts = [
        _build_quality_chart(releases, "the published rankings", _get_published_system),
        _build_chart(
            "Churn",
            "The share of a query's top 10 that is new since the previous published night. A large night is sampled.",
            releases,
            lambda release: release.churn,
            _format_share,
        ),
        _build_chart(
            "Queries",
            "The number of queries that have a ranking.",
            releases,
            lambda release: release.queries,
            format_count,
        ),
        _build_chart(
            "Run time",
            "The time that it took to compact, fuse and rerank the night.",
            releases,
            _sum_job_seconds,
            "{:,.1f} s".format,
        ),
    ]
    return [chart for chart in charts if chart]


def build_model_charts(model: str, releases: list[Manifest], config: Config) -> list[Chart]:
    """Chart a model's coverage, agreement, list length and quality. Empty charts are left out.

    Args:
        model: The model's name.
        releases: One release for each night, oldest first.
        config: The config, which gives the audit's limits. They are today's, and not those of each night's audit.
    """
    own_limits = config.models[model].audit if model in config.models else ModelAudit()
    limits = ModelAudit(**config.audit.limits_for(own_limits))
    charts = [
        _build_chart(
            "Coverage",
            "The share of the night's queries for which the model has hits.",
            releases,
            partial(_get_coverage, model),
            _format_share,
            partial(compute_lowest_coverage, limits),
            model,
        ),
        _build_chart(
            "Agreement",
            "The share of the model's top 10 that is in another model's top 10, averaged over the other models.",
            releases,
            partial(get_agreement, model),
            _format_share,
            lambda usual: usual * limits.min_agreement_ratio,
            model,
        ),
        _build_chart(
            "List length",
            "The mean number of hits that the model returned for a query.",
            releases,
            partial(get_list_length, model),
            "{:,.1f}".format,
        ),
        _build_quality_chart(releases, "the model's own lists", lambda _: model),
    ]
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


def _get_coverage(model: str, release: Manifest) -> float | None:
    """Return a model's coverage. For one that was left out, it is what the audit measured, or 0 if it had no dump."""
    if release.find_lists(model):
        return release.compute_coverage(model)
    if model not in release.missing_models:
        return None
    profile = release.models[model].profile
    return profile.coverage if profile else 0.0


def _format_share(share: float) -> str:
    return f"{share:.1%}"


def _build_quality_chart(releases: list[Manifest], subject: str, get_system: Callable[[Manifest], str]) -> Chart | None:
    """Chart a system's main measure, such as nDCG@10. The latest release that was evaluated decides which that is."""
    latest = next((release for release in reversed(releases) if release.quality), None)
    if latest is None:
        return None
    assert latest.quality
    measure = next(iter(latest.quality[FUSED_SYSTEM]))
    title = f"{measure}, model-labelled" if latest.model_labelled else measure
    # Scores by a model's judgements and scores by people's judgements cannot be compared on one line.
    comparable = [release for release in releases if release.model_labelled == latest.model_labelled]
    meaning = f"The relevance of {subject}, from 0 to 1, by the judgements as they were on each night."

    def get_quality(release: Manifest) -> float | None:
        return (release.quality or {}).get(get_system(release), {}).get(measure)

    return _build_chart(title, meaning, comparable, get_quality, "{:.3f}".format)


def _get_published_system(release: Manifest) -> str:
    return RERANKED_SYSTEM if release.rerank else FUSED_SYSTEM


def _sum_job_seconds(release: Manifest) -> float:
    return sum(usage.seconds for usage in release.usage.values())


def _build_chart(
    title: str,
    meaning: str,
    releases: list[Manifest],
    get_value: Callable[[Manifest], float | None],
    format_value: Callable[[float], str],
    compute_limit: Callable[[float], float] | None = None,
    model: str | None = None,
) -> Chart | None:
    """Lay out one measure, or return None if no release has a value for it.

    Args:
        title: The name of the measure.
        meaning: A sentence that explains it.
        releases: One release for each night, oldest first.
        get_value: Returns a release's value, or None if it has none.
        format_value: Turns a value into a label.
        compute_limit: Returns the lowest value that the audit would accept. It is given the usual value in the
            earlier published releases.
        model: The model that the limit is for. The nights that left it out do not count toward the usual value.
    """
    measurements = []
    baseline: list[float] = []
    for release in releases:
        value = get_value(release)
        if value is None:
            continue
        usual = median(baseline[-BASELINE_NIGHTS:]) if baseline else None
        limit = compute_limit(usual) if compute_limit and usual else None
        measurements.append((release, value, limit))
        if release.is_forced:
            baseline.clear()
        if value and not release.held and model not in release.missing_models:
            baseline.append(value)
    if not measurements:
        return None

    drawn_values = [value for _, value, _ in measurements]
    drawn_values += [limit for _, _, limit in measurements if limit is not None]
    high = max(drawn_values) or 1
    low = min(*drawn_values, (1 - _MIN_AXIS_SPAN) * high)
    if format_value(low) == format_value(high):
        # The values are too small for their labels to differ, as 0.09 s and 0.1 s are.
        low, high = 0, max(high, 1)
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
    return Chart(title, meaning, points, format_value(low), format_value(high), first_night, last_night)
