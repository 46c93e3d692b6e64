"""The FastAPI app that serves nightfuse's pages in Airflow's UI: the routes, who may see them, and the error pages.

Airflow's API server mounts the app at `/nightfuse`. Each config defines one table of rankings. The table
whose config has no `name` has its pages right there, and each other table has them under `/tables/NAME`. A user may see
a table's pages if they may read a DAG that publishes it.
The pages' content comes from `nightfuse.internal.pages`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import date
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlencode

import httpx
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.internal.pages.front import render_front_page
from nightfuse.internal.pages.model import render_model_page
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.query import MAX_HITS, render_query_page
from nightfuse.internal.pages.query_search import QueryForm
from nightfuse.internal.pages.release import render_release_page, render_stand_alone_report
from nightfuse.internal.pages.site import SiteLinks, render_page
from nightfuse_airflow.links import PREFIX, table_path
from nightfuse_airflow.table_directory import ListedTable, list_tables

_router = APIRouter(default_response_class=HTMLResponse)


def create_app(airflow_app: FastAPI) -> FastAPI:
    """Create the app.

    Args:
        airflow_app: The app of Airflow's API server. It is asked for the tables on each request, so a new table needs
            no restart.
    """
    # FastAPI's documentation pages are turned off, because they could not ask for a login.
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.state.airflow_app = airflow_app
    for error_type in (NightfuseError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(error_type, _respond_to_error)
    app.include_router(_router)
    app.include_router(_router, prefix=table_path("{table}"))
    app.middleware("http")(_forbid_caching)
    return app


async def _forbid_caching(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Keep the browser from storing a page. Otherwise its Back button would show the page after signing out."""
    response = await call_next(request)
    response.headers["Cache-Control"] = "no-store"
    return response


# Access


class _ForbiddenError(NightfuseError):
    """The table does not exist, or the user may not read it. The message hides which, to keep tables' names private."""


@dataclass(frozen=True)
class _Table:
    """The table that a request is for, once the user is known to have access to it."""

    project: PinnedProject
    site: SiteLinks


async def _list_readable_tables(request: Request, user: GetUserDep) -> dict[str | None, ListedTable]:
    """Ask Airflow's REST API, inside this process, for the tables that the user may see.

    Airflow requires no login for a plugin's routes unless they ask for the user, as the parameter `user` does.
    """
    credentials = {name: request.headers[name] for name in ("authorization", "cookie") if name in request.headers}
    api_url = f"{request.url.scheme}://{request.url.netloc}{_get_airflow_root(request)}/api/v2/"
    transport = httpx.ASGITransport(request.app.state.airflow_app)
    async with httpx.AsyncClient(transport=transport, base_url=api_url, headers=credentials) as api:
        try:
            return await list_tables(api)
        except httpx.HTTPStatusError as error:
            if error.response.status_code == HTTPStatus.FORBIDDEN:  # The user may read no DAG at all.
                return {}
            raise TransientError(f"Airflow could not list its DAGs (HTTP {error.response.status_code}).") from None


def _open_table(
    request: Request, tables: Annotated[dict[str | None, ListedTable], Depends(_list_readable_tables)]
) -> _Table:
    """Check the user's access to the table that the address names. Every route must depend on this function."""
    app_root = request.scope["root_path"]
    readable_roots = {name: app_root + table_path(name) for name in sorted(tables, key=lambda name: name or "")}
    name = request.path_params.get("table")
    if name not in readable_roots:
        # Airflow's menu leads to the app's root, even if the user can only read tables that have a name.
        is_app_root = request.scope["path"].rstrip("/") == app_root
        if is_app_root and readable_roots:
            first_root = next(iter(readable_roots.values()))
            raise HTTPException(HTTPStatus.TEMPORARY_REDIRECT, headers={"Location": f"{first_root}/"})
        raise _ForbiddenError("There is no such table, or you may not read its DAG.")

    site = SiteLinks(
        table_name=name,
        root=readable_roots[name],
        roots_by_table={table_name or "nightfuse": root for table_name, root in readable_roots.items()},
        dag_url=f"{_get_airflow_root(request)}/dags/{tables[name].dag_id}",
    )
    # From here on, an error page can have the table's links too.
    request.state.site = site
    return _Table(PinnedProject(tables[name].settings), site)


def _get_airflow_root(request: Request) -> str:
    """Return the path at which Airflow itself is served, which is empty unless its `base_url` has one."""
    return request.scope["root_path"].removesuffix(PREFIX)


_ReadableTable = Annotated[_Table, Depends(_open_table)]


# Routes


@_router.get("/")
def front_page(table: _ReadableTable, before: date | None = None) -> str:
    """Show the table's status, with the releases of the newest nights or of those before the night `before`."""
    return render_front_page(table.project, table.site, before)


@_router.get("/models/{model}")
def model_page(table: _ReadableTable, model: str) -> str:
    """Show how one model has behaved over the nights."""
    return render_model_page(table.project, table.site, model)


@_router.get("/reports/{night}/{name}")
def release_page(table: _ReadableTable, night: date, name: str) -> str:
    """Show a release in its present state. `name` is its report name or its id."""
    return render_release_page(table.project, table.site, night, name)


@_router.get("/reports/{night}/{name}/file")
def release_file(table: _ReadableTable, night: date, name: str) -> str:
    """Show a release's page as one file without links, which can be saved or sent to someone."""
    return render_stand_alone_report(table.project, night, name)


@_router.get("/explain")
def query_page(
    table: _ReadableTable,
    query_id: str = "",
    doc_id: str = "",
    release: str = "",
    against: str = "",
    top: Annotated[int, Query(ge=1, le=MAX_HITS)] = 20,
) -> Response:
    """Find a query and explain its ranking. `QueryForm` describes the parameters, and calls `query_id` the search."""
    form = QueryForm(search=query_id, doc_id=doc_id.strip(), release=release, against=against, top=top)
    page = render_query_page(table.project, table.site, form)
    return HTMLResponse(page.html, HTTPStatus.NOT_FOUND if page.found_nothing else HTTPStatus.OK)


# Errors


def _respond_to_error(request: Request, error: Exception) -> Response:
    """Answer a request that raised an error with a redirect, or with a page that says what is wrong."""
    if isinstance(error, HTTPException):
        return _respond_to_http_error(request, error)
    if isinstance(error, RequestValidationError):
        return _render_no_such_page(request, HTTPStatus.BAD_REQUEST)
    if isinstance(error, _ForbiddenError):
        return _render_problem(request, HTTPStatus.FORBIDDEN, "Not allowed", str(error))
    if isinstance(error, DamagedError | TransientError | OSError) and not isinstance(error, FileNotFoundError):
        return _render_problem(request, HTTPStatus.SERVICE_UNAVAILABLE, "The store cannot be read", str(error))
    return _render_problem(request, HTTPStatus.NOT_FOUND, "Nothing to show", str(error))


def _respond_to_http_error(request: Request, error: HTTPException) -> Response:
    if error.status_code == HTTPStatus.TEMPORARY_REDIRECT:
        return Response(status_code=error.status_code, headers=error.headers)
    # Airflow raises these two when the user has no valid login.
    if error.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        is_browser = "text/html" in request.headers.get("accept", "")
        if is_browser:
            login_url = f"{_get_airflow_root(request)}/api/v2/auth/login?{urlencode({'next': request.url})}"
            return RedirectResponse(login_url)
        return _render_problem(request, error.status_code, "Not signed in", "Sign in to Airflow first.")
    return _render_no_such_page(request, error.status_code)


def _render_no_such_page(request: Request, status_code: int) -> Response:
    return _render_problem(request, status_code, "No such page", "This address names no page.")


def _render_problem(request: Request, status_code: int, title: str, problem: str) -> Response:
    site = getattr(request.state, "site", None)
    if site is None:
        # The user's access has not been confirmed, so the page names no table.
        site = SiteLinks(table_name=None, root=request.scope["root_path"], roots_by_table={}, dag_url="")
    return HTMLResponse(render_page("problem.html", site, title=title, problem=problem), status_code)
