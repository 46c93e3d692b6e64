"""Write the release's report, one self-contained page, whether it was published or held."""

import logging

from nightfuse import files
from nightfuse.release import catalog
from nightfuse.report import render
from nightfuse.report.survey import survey
from nightfuse.stages import fuse
from nightfuse.stages.audit import Quality
from nightfuse.store import manifest
from nightfuse.store.manifest import Manifest
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.report")


def report(run: Run) -> str | None:
    """The report's location, or None if the run did not get as far as a release."""
    draft = fuse.draft(run)
    release = Manifest.find(manifest.location(run.store, run.night, draft.name)) if draft else None
    if release is None:
        return None
    previous, quality = catalog.of_night_before(Snapshot(run.store), run.night), run.get("quality", Quality)
    page = render(
        "release",
        release=release,
        previous=previous,
        survey=survey(run.store, release, previous),
        evaluation=quality.evaluation,
        no_verdict=quality.problem,
    )
    location = manifest.report_location(run.store, run.night, release.name)
    files.write(location, page.encode())
    log.info("%s", location)
    return location
