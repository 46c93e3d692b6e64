"""Adds nightfuse's pages to Airflow's UI, under Browse."""

from pathlib import Path
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from nightfuse_airflow import links


class _Pages:
    """Every Airflow process loads every plugin, but only the API server needs the pages and all that they import."""

    app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from nightfuse_airflow import web

        self.app = self.app or web.create(Path(__file__).parent)
        await self.app(scope, receive, send)


class NightfusePlugin(AirflowPlugin):
    name = "nightfuse"
    fastapi_apps = [{"name": "nightfuse", "url_prefix": links.PREFIX, "app": _Pages()}]
    external_views = [
        {
            "name": "nightfuse",
            "href": links.url("/"),
            "url_route": "nightfuse",
            "destination": "nav",
            "category": "browse",
        }
    ]
