"""The `report` stage, which writes one self-contained HTML page about the release, whether it was published or held.

`internal.report` renders the page. `NightRun.release` also uses `plan`, to find the run's audited release.
"""

import logging

from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.release import catalog
from nightfuse.internal.report.release import write_release_report
from nightfuse.internal.stages.outcomes import RunState, Skip
from nightfuse.internal.store.manifest import Draft, Manifest
from nightfuse.internal.store.runs import Run

log = logging.getLogger("nightfuse.report")


def plan(run: Run) -> Skip | Manifest:
    """Return the release to report on, or a `Skip` if the run fused nothing or did not get through the audit.

    This stage also runs after a failure, so an earlier stage that has not finished is no error here.
    """
    if run.record_file(Skip, "fuse").find():
        return Skip()
    draft = run.record_file(Draft).find()
    if draft is None:
        return Skip()
    # `fuse` saves the draft (the unaudited release), and `audit` saves a manifest under the draft's name.
    return run.store.manifest_file(run.night, draft.name).find() or Skip()


def find_up_to_date_release(run: Run) -> Manifest | None:
    """Return the night's current release if `fuse` was skipped because it would have made that release again."""
    skip = run.record_file(Skip, "fuse").find()
    if skip is None or skip.state is not RunState.UP_TO_DATE:
        return None
    current = catalog.find_intact_current(run.open_snapshot(), run.night)
    return current if current and current.release_id == skip.release_id else None


def work(run: Run, release: Manifest) -> None:
    """Write the release's report into the store, and log where it is."""
    evaluator = Evaluator.from_settings_or_none(run.evaluation)
    location = write_release_report(run.open_snapshot(), release, evaluator)
    log.info("%s", location)
