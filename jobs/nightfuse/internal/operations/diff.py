"""Choose two releases (versions of a night's rankings) and compare them, for `Project.diff`.

`analysis.diff` does the measuring. A `Snapshot` is a store's Delta table at one version.
"""

from dataclasses import dataclass
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.analysis import diff
from nightfuse.internal.analysis.diff import RankingChurn, ReleaseInStore
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.config.loading import absolute_location, load_config, parse_night
from nightfuse.internal.release import catalog
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store


@dataclass(frozen=True)
class ReleaseName:
    """A release's night and id.

    Attributes:
        night: The night that the release belongs to.
        release_id: The release's id.
    """

    night: date
    release_id: str


@dataclass(frozen=True, kw_only=True)
class ReleaseDiff(RankingChurn):
    """How two releases differ. The inherited fields say how their top 10s differ.

    Attributes:
        old: The release that is compared against.
        new: The release that is compared with it.
        settings: The old and the new value of each setting that differs.
        inputs: The old and the new description of each dump or text file that differs.
        quality: The new release's nDCG against the old one's, or None without judgements.
    """

    old: ReleaseName
    new: ReleaseName
    settings: dict[str, tuple[Any, Any]]
    inputs: dict[str, tuple[Any, Any]]
    quality: PairedComparison | None


def choose_releases(
    snapshot: Snapshot,
    old: date | str | None,
    new: date | str | None,
    dry_run: bool,
    against: str | PathLike[str] | None,
) -> tuple[ReleaseInStore, ReleaseInStore]:
    """Return the old and the new release. `Project.diff` describes the arguments and the errors."""
    if dry_run:
        new_release = catalog.find_last_dry_run(snapshot, parse_night(new) if new else None)
    else:
        new_release = catalog.find_release(snapshot, new)

    old_snapshot = Snapshot(_open_other_store(against)) if against else snapshot
    if old or against:
        old_release = catalog.find_release(old_snapshot, old)
    else:
        predecessor = catalog.find_predecessor(snapshot, new_release)
        if predecessor is None:
            raise NightfuseError(
                f"No release before {new_release.release_id} of {new_release.night} is kept, so there is none to "
                "compare."
            )
        old_release = predecessor
    return ReleaseInStore(old_snapshot.store, old_release), ReleaseInStore(snapshot.store, new_release)


def _open_other_store(store_or_config: str | PathLike[str]) -> Store:
    if Path(store_or_config).is_file():
        return open_store(load_config(store_or_config))
    return Store(absolute_location(store_or_config))


def compare_releases(old: ReleaseInStore, new: ReleaseInStore, evaluator: Evaluator | None) -> ReleaseDiff:
    """Compare two releases on all their queries. Their quality is compared only if there is an evaluator."""
    return ReleaseDiff(
        **vars(diff.measure_churn(old, new)),
        old=ReleaseName(old.release.night, old.release.release_id),
        new=ReleaseName(new.release.night, new.release.release_id),
        settings=diff.find_changes(diff.describe_settings(old.release), diff.describe_settings(new.release)),
        inputs=diff.find_changes(diff.describe_inputs(old.release), diff.describe_inputs(new.release)),
        quality=diff.compare_quality(old, new, evaluator) if evaluator else None,
    )
