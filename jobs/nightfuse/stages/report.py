"""Write the release's report, one self-contained page, whether it was published or held."""

import logging

from nightfuse.analysis.measures import Judge
from nightfuse.report.release import write
from nightfuse.stages.outcomes import Skip
from nightfuse.store.manifest import Draft, Manifest
from nightfuse.store.runs import Run

log = logging.getLogger("nightfuse.report")


def plan(run: Run) -> Skip | Manifest:
    """A run that did not get as far as the audit has no report."""
    draft = None if run.note(Skip, "fuse").find() else run.note(Draft).find()
    return (run.store.manifest(run.night, draft.name).find() if draft else None) or Skip()


def work(run: Run, release: Manifest) -> None:
    log.info("%s", write(run.store, release, Judge.if_any(run.evaluation)))
