"""A release's page in Airflow's UI, and the stand-alone report that the page links to.

A release is one version of a night's rankings, and `nightfuse_airflow.web` serves both views of it. They come from the
same template in the package `report`. The page is computed for each request, so it has the release's present state. The
stand-alone file has the state from when the run ended.
"""

from datetime import date

from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.site import SiteLinks, render_page
from nightfuse.internal.report.release import build_release_context


def render_release_page(project: PinnedProject, site: SiteLinks, night: date, name: str) -> str:
    """Return the HTML of the page for the release of `night` whose report name or id is `name`.

    The report name is the name that the release's HTML report is filed under.

    Raises:
        NightfuseError: There is no such release.
    """
    release_info = project.find_by_report_name(night, name)
    assert release_info.manifest
    store = project.snapshot.store
    has_file = store.exists(store.report_file(night, release_info.manifest.report_name))
    context = build_release_context(project.snapshot, release_info, project.load_evaluator())
    return render_page("release.html", site, has_file=has_file, **context)


def read_stand_alone_report(project: PinnedProject, night: date, name: str) -> bytes:
    """Return the stored HTML file of the release of `night` whose report name or id is `name`.

    Raises:
        NightfuseError: There is no such release, or its file is damaged.
        FileNotFoundError: The release has no such file.
    """
    release = project.find_by_report_name(night, name).manifest
    assert release
    return project.snapshot.store.read_report(night, release.report_name)
