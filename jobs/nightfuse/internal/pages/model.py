"""A model's page: how its figures have moved over the nights, and what the latest audit said about it."""

from nightfuse.errors import NightfuseError
from nightfuse.internal.audit.decay import DECAY_NIGHTS
from nightfuse.internal.pages import charts
from nightfuse.internal.pages.concerns import describe_decay
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.site import SiteLinks, render_page


def render_model_page(project: PinnedProject, site: SiteLinks, model: str) -> str:
    """Return the HTML of a model's page.

    Raises:
        NightfuseError: No recent release has the model.
    """
    releases = charts.choose_release_per_night(project.list_recent_releases(DECAY_NIGHTS))
    releases_with_model = [release for release in releases if model in release.models]
    if not releases_with_model:
        raise NightfuseError(f"No release of the last {DECAY_NIGHTS} nights has the model {model!r}.")
    decays = project.status(nights=[]).decays
    return render_page(
        "model.html",
        site,
        model=model,
        latest=releases_with_model[-1],
        concerns=[describe_decay(decay) for decay in decays if decay.model == model],
        model_charts=charts.build_model_charts(model, releases, project.config),
        box=charts.BOX,
    )
