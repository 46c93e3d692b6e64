"""The addresses of nightfuse's pages in Airflow's UI, and the "Report" link that leads from a task to one of them.

The module `web` serves the pages. Each table (one config's rankings) has its own.
"""

from datetime import date
from typing import Any
from urllib.parse import urlsplit

from airflow.sdk import BaseOperatorLink

from nightfuse_airflow.compat import conf

PREFIX = "/nightfuse"
"""The path at which Airflow's API server mounts the pages."""


def build_url(page: str) -> str:
    """Return a page's URL, without a scheme or host.

    Args:
        page: The page's path below `PREFIX`. If Airflow is served at `https://example.com/airflow`, the page `/` has
            the URL `/airflow/nightfuse/`.
    """
    base_url = conf.get("api", "base_url", fallback="") or ""
    return urlsplit(base_url).path.rstrip("/") + PREFIX + page


def table_path(name: str | None) -> str:
    """Return the path below `PREFIX` at which a table's pages start. It is empty for the table without a name."""
    return f"/tables/{name}" if name else ""


def report_path(table: str | None, night: date, manifest_name: str) -> str:
    """Return the path below `PREFIX` of a release's report."""
    return f"{table_path(table)}/reports/{night}/{manifest_name}"


class ReportLink(BaseOperatorLink):
    """The "Report" link in the details of the tasks `audit` and `publish`."""

    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        """Return the URL of the task's report, or of the front page if the task had no release.

        Airflow calls this on the worker when the task ends, even if it has failed, and stores the result.
        """
        return build_url(operator.report_path or "/")
