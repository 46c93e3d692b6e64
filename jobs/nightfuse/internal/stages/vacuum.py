"""Remove from the store what has run out, by the retention that the run started with."""

from nightfuse.internal.release import vacuum
from nightfuse.internal.store.runs import Run


def work(run: Run) -> None:
    vacuum.vacuum(run.store, run.retention, run.dry_run)
