"""Write the release's report, one self-contained page, whether it was published or held."""

import logging

from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.report.release import write_release_report
from nightfuse.internal.stages.outcomes import Skip
from nightfuse.internal.store.manifest import Draft, Manifest
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.report")


def plan(run: Run) -> Skip | Manifest:
    """A run that did not get as far as the audit has no report."""
    draft = None if run.record_file(Skip, "fuse").find() else run.record_file(Draft).find()
    return (run.store.manifest_file(run.night, draft.name).find() if draft else None) or Skip()


def work(run: Run, release: Manifest) -> None:
    log.info("%s", write_release_report(run.store, release, Evaluator.from_settings_or_none(run.evaluation)))
