"""A table's front page: what is live, what needs attention, four charts, the models and the releases.

`nightfuse_airflow.web` serves this HTML page in Airflow's UI. A release is one version of a night's rankings, and the
live one belongs to the newest night. The page covers a fixed number of nights and links to the older ones, so that its
cost does not grow with the store.
"""

from datetime import date
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal.audit.decay import get_agreement
from nightfuse.internal.pages import charts
from nightfuse.internal.pages.concerns import Concern, list_concerns
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.site import SiteLinks, render_page
from nightfuse.internal.store.records import now

NIGHTS_PER_PAGE = 45


def render_front_page(project: PinnedProject, site: SiteLinks, before: date | None = None) -> str:
    """Return the HTML of the front page.

    Args:
        project: The table to show.
        site: The table's links.
        before: The charts and the list of releases end just before this night. The default is to show the newest.
    """
    return render_page("front.html", site, **build_front_context(project, before))


def build_front_context(project: PinnedProject, before: date | None) -> dict[str, Any]:
    """Return the values for the template `front.html`, whose opening comment describes them."""
    nights = project.nights()
    earlier_nights = [night for night in nights if before is None or night < before]
    later_nights = nights[len(earlier_nights) :]
    shown_nights = earlier_nights[-NIGHTS_PER_PAGE:]
    releases = [release for night in reversed(shown_nights) for release in project.releases(night)]

    status = None
    live = None
    try:
        status = project.status(nights=sorted({release.night for release in releases}))
        live = project.manifest() if status.live_night else None
        concerns = list_concerns(status, live, releases, project)
    except NightfuseError as error:
        # The rest of the page is still shown, because the list of releases helps to find the damage.
        concerns = [Concern("The live night cannot be read", str(error), "Run `nightfuse verify`.")]

    charted_releases = charts.choose_release_per_night(releases)
    return {
        "status": status,
        "live": live,
        "concerns": concerns,
        "block_count": len(project.blocks()),
        "table_charts": charts.build_table_charts(charted_releases),
        "agreements": {model: get_agreement(model, live) for model in live.models} if live else {},
        "box": charts.BOX,
        "releases": releases,
        "older": shown_nights[0] if len(earlier_nights) > NIGHTS_PER_PAGE else None,
        "has_newer": bool(later_nights),
        "newer": later_nights[NIGHTS_PER_PAGE] if len(later_nights) > NIGHTS_PER_PAGE else None,
        "now": now(),
    }
