"""The page that finds a query and explains its ranking, alone or side by side with another release's.

`nightfuse_airflow.web` serves it in Airflow's UI. A release is one version of a night's rankings. This module reads the
form and fills its menus, and `query_search` finds what to show.
"""

from typing import NamedTuple

from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.internal.config.loading import parse_night
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.query_search import QueryForm, QuerySearcher, SearchResult
from nightfuse.internal.pages.site import SiteLinks, render_page
from nightfuse.results import ReleaseInfo

MAX_HITS = 1000
# Listing a night's releases takes several reads, so the menus offer an older night only by its date.
_NIGHTS_LISTED_IN_FULL = 14


class MenuEntry(NamedTuple):
    """One choice in a menu of releases. `key` is the value for `QueryForm.release`."""

    key: str
    label: str


class QueryPage(NamedTuple):
    """The page's HTML, and whether the search failed or matched nothing."""

    html: str
    found_nothing: bool


def render_query_page(project: PinnedProject, site: SiteLinks, form: QueryForm) -> QueryPage:
    """Run the user's search and render the page. A blank search shows only the form.

    Raises:
        NightfuseError: The form names a release that does not exist, or the store cannot be read.
    """
    release_info = _find_release(project, form.release)
    other_info = _find_release(project, form.against) if form.against else None
    searcher = QuerySearcher(project, form)
    result = SearchResult()
    if form.search.strip():
        try:
            result = searcher.search(release_info, other_info)
        except (DamagedError, TransientError):
            raise
        except NightfuseError as error:
            # The message goes below the form, so that the user can correct the search.
            result = SearchResult(problem=str(error))
    html = render_page(
        "query.html",
        site,
        form=form,
        result=result,
        release_info=release_info,
        other_info=other_info,
        menu=_build_menu(project, site, [release_info, other_info] if other_info else [release_info]),
        texts_error=searcher.texts_error,
        model_labelled=searcher.has_model_labelled_grades,
        max_hits=MAX_HITS,
    )
    return QueryPage(html, found_nothing=result.problem is not None or result.matches == [])


def _find_release(project: PinnedProject, key: str) -> ReleaseInfo:
    """Return the release that a field of the form names. `QueryForm.release` lists the ways to name one."""
    # `report_name` is the name that a release's HTML report is filed under. A block or a repair does not change it.
    night, slash, report_name = key.partition("/")
    if slash:
        return project.find_by_report_name(parse_night(night), report_name)
    release = project.manifest(key.strip())
    return project.find_by_report_name(release.night, release.report_name)


def _build_menu(project: PinnedProject, site: SiteLinks, shown_releases: list[ReleaseInfo]) -> list[MenuEntry]:
    """Offer every night in the table, and each release of the recent nights and of the shown ones, newest first."""
    nights_in_full = {*project.nights()[-_NIGHTS_LISTED_IN_FULL:], *(shown.night for shown in shown_releases)}
    menu = []
    for night in sorted(nights_in_full | project.snapshot.files_by_night.keys(), reverse=True):
        if night not in nights_in_full:
            menu.append(MenuEntry(str(night), f"{night} · current"))
            continue
        for info in project.releases(night):
            if info.manifest:
                marks = " · forced" if info.manifest.is_forced else ""
                label = f"{night} · {info.state}{marks} · {info.release_id[:8]}"
                menu.append(MenuEntry(site.release_key(info.manifest), label))
    return menu
