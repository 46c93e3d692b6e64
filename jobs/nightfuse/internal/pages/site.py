"""Build the links between a table's pages, and render a page's template.

The pages are the HTML that `nightfuse_airflow.web` serves in Airflow's UI, for each table of rankings.
"""

from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment

from nightfuse.internal.report.rendering import create_environment
from nightfuse.results import Manifest


@dataclass(frozen=True)
class SiteLinks:
    """The addresses of one table's pages. Every template gets this as `site`.

    Attributes:
        table_name: The config's `name`, or None for the table without a name.
        root: The address at which the table's pages start, without a final slash.
        roots_by_table: The same address for each table that the user may read, by the name to show for it.
        dag_url: The address of Airflow's own page for the table's nightly DAG.
    """

    table_name: str | None
    root: str
    roots_by_table: dict[str, str]
    dag_url: str

    def release_key(self, release: Manifest) -> str:
        """Return the text that names a release in an address, in the form `NIGHT/REPORT_NAME`.

        We avoid the release's id, because a release that failed its audit can have the same id as a published one.
        """
        # `report_name` is the name that a release's HTML report is filed under. A block or a repair does not change it.
        return f"{release.night}/{release.report_name}"

    def release_url(self, release: Manifest) -> str:
        """Return the address of a release's page."""
        return f"{self.root}/reports/{self.release_key(release)}"

    def model_url(self, model: str) -> str:
        """Return the address of a model's page."""
        return f"{self.root}/models/{quote(model, safe='')}"

    def query_url(self, release: Manifest, query_id: str, against: Manifest | None = None, **options: object) -> str:
        """Return the address of the page that explains a query.

        Args:
            release: The release whose ranking is explained.
            query_id: The query.
            against: Another release, to show side by side with the first.
            **options: The page's other parameters, `doc_id` and `top`.
        """
        parameters = {"query_id": query_id, "release": self.release_key(release), **options}
        if against:
            parameters["against"] = self.release_key(against)
        return f"{self.root}/explain?{urlencode(parameters)}"


def render_page(template: str, site: SiteLinks, **values: Any) -> str:
    """Return the HTML of a page.

    Args:
        template: A file in the `templates` folder of this package or of `report`, such as "front.html".
        site: The links of the table that the page belongs to.
        **values: The other values that the template's opening comment lists.
    """
    return _get_environment().get_template(template).render(site=site, **values)


def format_age(age: timedelta) -> str:
    """Say how long ago something happened, in the largest unit of which at least two have passed.

    Example:
        >>> format_age(timedelta(hours=47)), format_age(timedelta(hours=48)), format_age(timedelta(seconds=90))
        ('47 hours ago', '2 days ago', '1 minute ago')
    """
    if age >= timedelta(days=2):
        return f"{age.days:,} days ago"
    if age >= timedelta(hours=2):
        return f"{age // timedelta(hours=1)} hours ago"
    # The age can be negative if another machine's clock is ahead.
    minutes = max(age // timedelta(minutes=1), 0)
    return "1 minute ago" if minutes == 1 else f"{minutes} minutes ago"


@cache
def _get_environment() -> Environment:
    environment = create_environment("nightfuse.internal.pages")
    environment.filters["ago"] = format_age
    return environment
