"""Write the release's report, one self-contained page, whether it was published or held."""

import logging

from nightfuse.release import catalog
from nightfuse.report import render
from nightfuse.report.survey import survey
from nightfuse.stages.audit import Quality
from nightfuse.stages.outcomes import Skip
from nightfuse.store.manifest import Draft, Manifest
from nightfuse.store.runs import Run
from nightfuse.store.table import Snapshot

log = logging.getLogger("nightfuse.report")


def plan(run: Run) -> Skip | Manifest:
    """A run that did not get as far as the audit has no report."""
    draft = None if run.note(Skip, "fuse").find() else run.note(Draft).find()
    return (run.store.manifest(run.night, draft.name).find() if draft else None) or Skip()


def work(run: Run, release: Manifest) -> None:
    previous, quality = catalog.of_night_before(Snapshot(run.store), run.night), run.note(Quality).load()
    page = render(
        "release",
        release=release,
        previous=previous,
        survey=survey(run.store, release, previous),
        evaluation=quality.evaluation,
        no_verdict=quality.problem,
    )
    name = run.store.report(run.night, release.name)
    run.store.write(name, page.encode())
    log.info("%s", run.store.locate(name))
