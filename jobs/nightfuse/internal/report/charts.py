"""Lay out a measure over the nights. The template draws it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date

from nightfuse.internal.store.manifest import Manifest

WIDTH, HEIGHT = 300, 116
LEFT, RIGHT, TOP, BOTTOM = 52, 292, 10, 94


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    release: Manifest
    limit: float | None
    """As a y."""


@dataclass(frozen=True)
class Chart:
    title: str
    points: list[Point]
    low: str
    high: str
    first: date
    last: date

    @property
    def line(self) -> str:
        return " ".join(f"{point.x},{point.y}" for point in self.points if not point.release.held)

    @property
    def latest(self) -> str:
        return next((point.label for point in reversed(self.points) if not point.release.held), "")

    @property
    def limit(self) -> str:
        return " ".join(f"{point.x},{point.limit}" for point in self.points if point.limit is not None)


def chart(
    title: str,
    releases: Sequence[Manifest],
    measure: Callable[[Manifest], float | None],
    spell: Callable[[float], str],
    limit: Callable[[float | None], float | None] = lambda before: None,
) -> Chart | None:
    """`releases` come oldest first. `limit` is given the value of the last published one before."""
    values, before = [], None
    for release in releases:
        if (value := measure(release)) is not None:
            values.append((release, value, limit(before)))
            before = before if release.held or not value else value
    if not values:
        return None
    drawn = [each for _, value, bound in values for each in (value, bound) if each is not None]
    # At least a tenth of the highest value, so that noise does not fill the chart.
    high = max(drawn) or 1
    low, first, last = min(*drawn, 0.9 * high), releases[0].night, releases[-1].night

    def x(night: date) -> float:
        return round(LEFT + (RIGHT - LEFT) * ((night - first) / (last - first) if last > first else 0.5), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low), 1)

    points = [
        Point(x(release.night), y(value), spell(value), release, None if bound is None else y(bound))
        for release, value, bound in values
    ]
    return Chart(title, points, spell(low), spell(high), first, last)
