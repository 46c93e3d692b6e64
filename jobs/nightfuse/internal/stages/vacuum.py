"""The `vacuum` stage, which ends the DAG by deleting expired files. `release.vacuum` decides which those are."""

from nightfuse.internal.release import vacuum
from nightfuse.internal.store.runs import Run


def work(run: Run) -> None:
    """Vacuum the whole store, with the retention settings that the run began with. A dry run deletes nothing."""
    vacuum.vacuum(run.store, run.retention, run.dry_run)
