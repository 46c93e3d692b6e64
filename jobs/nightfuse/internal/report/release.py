"""A release's page: as it stands now for the UI, and as a file of its own in the store."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.internal.analysis import diff
from nightfuse.internal.analysis.evaluate import Evaluation
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.analysis.significance import PairedComparison
from nightfuse.internal.release import catalog
from nightfuse.internal.release.catalog import ReleaseInfo
from nightfuse.internal.report import render_page
from nightfuse.internal.report.model_overlap import survey
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.records import now
from nightfuse.internal.store.store import Store
from nightfuse.internal.store.table import Snapshot


@dataclass(frozen=True)
class Changes:
    """What `nightfuse diff` says."""

    previous: Manifest
    settings: dict[str, tuple[Any, Any]]
    inputs: dict[str, tuple[Any, Any]]
    churn: diff.RankingChurn | None
    quality: PairedComparison | None


def _changes(snapshot: Snapshot, release: Manifest, judge: Evaluator | None) -> Changes | None:
    if (previous := catalog.find_predecessor(snapshot, release)) is None:
        return None
    quality = None
    with suppress(NightfuseError):
        old, new = diff.ReleaseInStore(snapshot.store, previous), diff.ReleaseInStore(snapshot.store, release)
        quality = diff.compare_quality(old, new, judge) if judge else None
    return Changes(
        previous,
        diff.find_changes(diff.describe_settings(previous), diff.describe_settings(release)),
        diff.find_changes(diff.describe_inputs(previous), diff.describe_inputs(release)),
        diff.estimate_churn(snapshot.store, previous, release),
        quality,
    )


def build_release_context(snapshot: Snapshot, listed: ReleaseInfo, judge: Evaluator | None) -> dict[str, Any]:
    release, surveyed, damage = listed.manifest, None, None
    assert release
    try:
        surveyed = survey(snapshot.store, release)
    except DamagedError as error:
        damage = str(error)
    return {
        "listed": listed,
        "release": release,
        "current": catalog.find_intact_current(snapshot, release.night),
        "changes": _changes(snapshot, release, judge),
        "survey": surveyed,
        "damage": damage,
        "evaluation": Evaluation.model_validate(release.evaluation) if release.evaluation else None,
        "now": now(),
    }


def write_release_report(store: Store, release: Manifest, judge: Evaluator | None = None) -> str:
    snapshot, name = Snapshot(store), store.report_file(release.night, release.report_name)
    page = render_page(
        "release",
        site=None,
        **build_release_context(
            snapshot, catalog.find_by_report_name(snapshot, release.night, release.report_name), judge
        ),
    )
    store.write_self_checked(name, page.encode())
    return store.locate(name)
