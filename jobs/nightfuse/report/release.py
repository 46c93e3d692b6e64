"""Write a release's report into the store."""

from nightfuse.analysis.evaluate import Evaluation
from nightfuse.release import catalog
from nightfuse.report import render
from nightfuse.report.survey import survey
from nightfuse.store.manifest import Manifest
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot


def write(store: Store, release: Manifest, evaluation: Evaluation | None = None, no_verdict: str | None = None) -> str:
    previous, name = (
        catalog.of_night_before(Snapshot(store), release.night),
        store.report(release.night, release.report),
    )
    page = render(
        "release",
        release=release,
        previous=previous,
        survey=survey(store, release, previous),
        evaluation=evaluation,
        no_verdict=no_verdict or "This page was written again by a repair. `nightfuse evaluate` gives one.",
    )
    store.write_sealed(name, page.encode())
    return store.locate(name)
