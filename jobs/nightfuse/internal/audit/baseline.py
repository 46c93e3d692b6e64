"""The baseline: the published releases that show what is usual for a table.

The baseline consists of the last 28 published nights, and of the release that tonight's would replace. A figure's
*usual* value is its median over those releases, so a fault that grows a little each night does not become the norm.

An operator *confirms* a release by publishing it in spite of a failed check. The baseline then starts again from that
release, so an intended change has to be confirmed only once.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import islice
from math import sqrt
from statistics import median

from nightfuse.internal.release import catalog
from nightfuse.internal.store.lists import CompactedLists
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.table import Snapshot

BASELINE_NIGHTS = 28
# A night has dozens of comparisons, so each must leave a wide margin for chance.
_MIN_STANDARD_ERRORS = 3.5


@dataclass(frozen=True)
class Usual:
    """The usual value of a figure.

    Attributes:
        value: The median over the baseline.
        sample_size: The number of queries or documents on which it was measured, over all releases.
        when: A phrase that names those releases in a finding, such as "on 2026-12-29".
    """

    value: float
    sample_size: int
    when: str

    def differs_beyond_chance(self, share: float, sample_size: int) -> bool:
        """Return whether a share that was measured tonight is too far from this one to be sampling noise."""
        # A usual share of exactly 0 or 1 would leave no margin at all, so it counts as one item away from that.
        least = 1 / (sample_size + 2)
        usual = min(max(self.value, least), 1 - least)
        standard_error = sqrt(usual * (1 - usual) * (1 / sample_size + 1 / self.sample_size))
        return abs(share - self.value) > _MIN_STANDARD_ERRORS * standard_error


@dataclass(frozen=True)
class Baseline:
    """The releases with which a night is compared.

    Attributes:
        night: The night that is being audited.
        releases: The releases that count as usual, newest first. The list is empty on a table's first night.
        predecessors: The releases that tonight's lists may be expected to resemble, the most likely one first. This is
            normally just the previous night. After a confirmed change, a return to the state before it is fine too.
        with_same_lists: The release that tonight's would replace, if it was fused from the very same lists.
    """

    night: date
    releases: list[Manifest]
    predecessors: list[Manifest]
    with_same_lists: Manifest | None = None

    def compute_usual(self, measurements: Iterable[tuple[Manifest, float, int]]) -> Usual | None:
        """Return a figure's usual value, or None if it was never measured.

        Args:
            measurements: For each release that has the figure: the release, the value and the size of its sample.
        """
        measured = list(measurements)
        if not measured:
            return None
        releases, values, sample_sizes = zip(*measured, strict=True)
        when = self.describe(releases[0]) if len(releases) == 1 else f"on a usual night since {releases[-1].night}"
        return Usual(median(values), sum(sample_sizes), when)

    def describe(self, release: Manifest) -> str:
        """Return a phrase that names a release in a finding, such as "on 2026-12-29"."""
        if release.night == self.night:
            return "in the release that this one would replace"
        return f"on {release.night}"

    def find_same_weekday(self) -> Manifest | None:
        """Return the newest release of an earlier night that fell on the same day of the week."""
        for release in self.releases:
            if release.night < self.night and release.night.weekday() == self.night.weekday():
                return release
        return None


def find_baseline(snapshot: Snapshot, night: date, input_lists: Mapping[str, CompactedLists]) -> Baseline:
    """Return a night's baseline.

    Args:
        snapshot: The version of the table in which the earlier releases are looked up.
        night: The night that is being audited.
        input_lists: The record of each model's lists for that night.
    """
    replaced = catalog.find_intact_current(snapshot, night)
    if replaced and _has_same_lists(replaced, input_lists):
        # These very lists have passed the audit or were confirmed, so there is no need to look further back.
        return Baseline(night, [replaced], [replaced], with_same_lists=replaced)

    earlier_releases = islice(catalog.iterate_earlier_releases(snapshot, night), BASELINE_NIGHTS)
    previous = next(earlier_releases, None)
    releases = [release for release in (replaced, previous) if release]
    predecessors = [previous] if previous else []
    if replaced and replaced.is_forced:
        return Baseline(night, [replaced], [replaced, *predecessors])
    if previous and previous.is_forced:
        return Baseline(night, releases, [previous, *islice(earlier_releases, 1)])
    return Baseline(night, [*releases, *_take_until_confirmed(earlier_releases)], predecessors)


def _has_same_lists(release: Manifest, input_lists: Mapping[str, CompactedLists]) -> bool:
    published_digests = release.dump_digests or {}
    return all(published_digests.get(name) == record.content_digest for name, record in input_lists.items())


def _take_until_confirmed(releases: Iterable[Manifest]) -> Iterator[Manifest]:
    for release in releases:
        yield release
        if release.is_forced:
            return
