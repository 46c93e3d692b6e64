"""A release's page: as it stands now for the UI, and as a file of its own in the store."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nightfuse.analysis import diff
from nightfuse.analysis.evaluate import Evaluation
from nightfuse.analysis.measures import Judge
from nightfuse.analysis.paired import Verdict
from nightfuse.errors import DamagedError, NightfuseError
from nightfuse.release import catalog
from nightfuse.release.catalog import Listed
from nightfuse.report import render
from nightfuse.report.survey import survey
from nightfuse.store.manifest import Manifest
from nightfuse.store.records import now
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot


@dataclass(frozen=True)
class Changes:
    """What `nightfuse diff` says."""

    previous: Manifest
    settings: dict[str, tuple[Any, Any]]
    inputs: dict[str, tuple[Any, Any]]
    churn: diff.Churn | None
    quality: Verdict | None


def _changes(snapshot: Snapshot, release: Manifest, judge: Judge | None) -> Changes | None:
    if (previous := catalog.predecessor(snapshot, release)) is None:
        return None
    quality = None
    with suppress(NightfuseError):
        old, new = diff.Side(snapshot.store, previous), diff.Side(snapshot.store, release)
        quality = diff.quality(old, new, judge) if judge else None
    return Changes(
        previous,
        diff.changed(diff.settings_of(previous), diff.settings_of(release)),
        diff.changed(diff.inputs_of(previous), diff.inputs_of(release)),
        diff.quick_churn(snapshot.store, previous, release),
        quality,
    )


def facts(snapshot: Snapshot, listed: Listed, judge: Judge | None) -> dict[str, Any]:
    release, surveyed, damage = listed.manifest, None, None
    assert release
    try:
        surveyed = survey(snapshot.store, release)
    except DamagedError as error:
        damage = str(error)
    return {
        "listed": listed,
        "release": release,
        "current": catalog.sound_current(snapshot, release.night),
        "changes": _changes(snapshot, release, judge),
        "survey": surveyed,
        "damage": damage,
        "evaluation": Evaluation.model_validate(release.evaluation) if release.evaluation else None,
        "now": now(),
    }


def write(store: Store, release: Manifest, judge: Judge | None = None) -> str:
    snapshot, name = Snapshot(store), store.report(release.night, release.report)
    page = render(
        "release", site=None, **facts(snapshot, catalog.named(snapshot, release.night, release.report), judge)
    )
    store.write_sealed(name, page.encode())
    return store.locate(name)
