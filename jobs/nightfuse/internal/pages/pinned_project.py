"""The `Project` that serves one request for an HTML page in Airflow's UI. `nightfuse_airflow.web` creates it."""

from datetime import date
from functools import cached_property

from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.release import catalog
from nightfuse.internal.store.table import Snapshot
from nightfuse.project import Project
from nightfuse.results import ReleaseInfo


class PinnedProject(Project):
    """A project that opens the table once, and then keeps reading that version of it.

    A plain `Project` opens the Delta table again in every call. A page makes dozens of calls, so it would be slow, and
    its parts could contradict each other if a run published in between. Create one for each request, and use it only
    for reading.
    """

    @cached_property
    def snapshot(self) -> Snapshot:
        """The version of the table. Pages use it for what `Project` does not offer, such as the texts of hits."""
        return super()._snapshot()

    def find_by_report_name(self, night: date, name: str) -> ReleaseInfo:
        """Return the release that a page's address names. The result always has a manifest.

        Args:
            night: The release's night.
            name: The `report_name` of its manifest, or its id. The `report_name` survives a block or a repair.

        Raises:
            DamagedError: The night's history is damaged.
            NightfuseError: The night has no such release.
        """
        return catalog.find_by_report_name(self.snapshot, night, name)

    def list_recent_releases(self, night_count: int) -> list[ReleaseInfo]:
        """List the releases of the newest nights, newest first."""
        return catalog.list_releases_of_nights(self.snapshot, self.nights()[-night_count:])

    def load_evaluator(self) -> Evaluator | None:
        """Load the config's judgements. Without readable ones this returns None, and the page does without them."""
        return Evaluator.from_settings_or_none(self.config.evaluation)

    def _snapshot(self) -> Snapshot:
        return self.snapshot
