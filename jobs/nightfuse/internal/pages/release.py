"""A release's page in Airflow's UI, with links or as one stand-alone file.

A release is one version of a night's rankings, and `nightfuse_airflow.web` serves both views of it. They come from the
same template in the package `report`. Both are computed for each request, so they have the release's present state,
unlike the file that its run wrote into the store.
"""

from contextlib import suppress
from datetime import date
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.site import SiteLinks, render_page
from nightfuse.internal.report.release import build_release_context, render_stand_alone

# Evaluating more lists than this would keep the user waiting, so the page then shows the audit's verdict with its date.
MAX_LISTS_TO_EVALUATE = 3000


def render_release_page(project: PinnedProject, site: SiteLinks, night: date, name: str) -> str:
    """Return the HTML of the page for the release of `night` whose report name or id is `name`.

    The report name is the name that the release's HTML report is filed under.

    Raises:
        NightfuseError: There is no such release.
    """
    return render_page("release.html", site, **_build_context(project, night, name))


def render_stand_alone_report(project: PinnedProject, night: date, name: str) -> str:
    """Return what `render_release_page` does, but without links or scripts."""
    return render_stand_alone(_build_context(project, night, name))


def _build_context(project: PinnedProject, night: date, name: str) -> dict[str, Any]:
    release_info = project.find_by_report_name(night, name)
    assert release_info.manifest
    evaluator = project.load_evaluator()
    evaluation = None
    if evaluator and len(evaluator.queries) * len(release_info.manifest.models) <= MAX_LISTS_TO_EVALUATE:
        # This fails if the lists are damaged, or if the judgements match no hit.
        with suppress(NightfuseError):
            evaluation = project.evaluate(release_info)
    return build_release_context(project.snapshot, release_info, evaluator, evaluation)
