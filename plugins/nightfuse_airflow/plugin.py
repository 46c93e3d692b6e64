"""The Airflow plugin that adds nightfuse's pages to the UI, under Browse.

The pages show each table's releases and reports, and explain rankings. They are in `nightfuse_airflow.web`. The plugin
also guards Airflow's own backfill form, as `nightfuse_airflow.backfill_guard` explains.
"""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from nightfuse_airflow import links
from nightfuse_airflow.backfill_guard import BackfillGuard


class _LazyPages:
    """An ASGI app that loads the pages on its first request.

    Every Airflow process loads every plugin, but only the API server needs the pages and their heavy imports.
    """

    def __init__(self) -> None:
        self._app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self._app is None:
            from nightfuse_airflow import web

            self._app = web.create_app(airflow_app=scope["app"])
        await self._app(scope, receive, send)


class NightfusePlugin(AirflowPlugin):
    """Mounts the pages on Airflow's API server, and adds the menu entry that opens them."""

    name = "nightfuse"
    fastapi_apps = [{"name": "nightfuse", "url_prefix": links.PREFIX, "app": _LazyPages()}]
    fastapi_root_middlewares = [{"name": "nightfuse backfill guard", "middleware": BackfillGuard}]
    external_views = [
        {
            "name": "nightfuse",
            "href": links.build_url("/"),
            "url_route": "nightfuse",
            "destination": "nav",
            "category": "browse",
        }
    ]
