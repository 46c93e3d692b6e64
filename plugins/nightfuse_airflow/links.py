"""Links into the plugin's pages."""

from typing import Any
from urllib.parse import urlsplit

from airflow.sdk import BaseOperatorLink, conf

PREFIX = "/nightfuse"


def url(path: str) -> str:
    """Relative to the host, and under the path at which this Airflow is served."""
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + PREFIX + path


def table_path(name: str | None) -> str:
    return f"/tables/{name}" if name else ""


def report_page(run: Any, name: str) -> str:
    return f"{table_path(run.table)}/reports/{run.night}/{name}"


class ReportLink(BaseOperatorLink):
    name = "Report"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return url(operator.page or "/")
