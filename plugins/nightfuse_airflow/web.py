"""The FastAPI app that serves nightfuse's pages in Airflow's UI: the routes, who may see them, and the error pages.

Airflow's API server mounts the app at `/nightfuse`. Each installed config defines one table of rankings. The table
whose config has no `name` has its pages right there, and each other table has them under `/tables/NAME`. A user may see
a table's pages if they may read its nightly DAG. The pages' content comes from `nightfuse.internal.pages`.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import date
from http import HTTPStatus
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from nightfuse import Project
from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.internal.config.schema import name_prefix
from nightfuse.internal.pages.front import render_front_page
from nightfuse.internal.pages.pinned_project import PinnedProject
from nightfuse.internal.pages.query import MAX_HITS, QueryForm, render_query_page
from nightfuse.internal.pages.release import read_stand_alone_report, render_release_page
from nightfuse.internal.pages.site import SiteLinks, render_page
from nightfuse_airflow import installer
from nightfuse_airflow.links import PREFIX, table_path

_router = APIRouter(default_response_class=HTMLResponse)


def create_app(plugins: Path) -> FastAPI:
    """Create the app.

    Args:
        plugins: Airflow's plugins folder, in which `nightfuse airflow install` leaves a file for each table. The folder
            is read for each request, so a new table needs no restart.
    """
    # FastAPI's documentation pages are turned off, because they could not ask for a login.
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.state.plugins = plugins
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


def _open_table(request: Request, user: GetUserDep) -> _Table:
    """Check the user's access to the table that the address names, and load its config.

    Every route must depend on this function. Airflow requires no login for a plugin's routes unless they ask for the
    user, as the parameter `user` does.
    """
    app_root = request.scope["root_path"]
    config_paths = _find_config_paths(request.app.state.plugins)
    readable_roots = {name: app_root + table_path(name) for name in config_paths if _may_read_table(user, name)}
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
        dag_url=f"{_get_airflow_root(request)}/dags/{_get_nightly_dag_id(name)}",
    )
    # From here on, an error page can have the table's links too.
    request.state.site = site
    project = PinnedProject(config_paths[name])
    if project.config.name != name:
        raise NightfuseError("The table's `name` has changed. Run `nightfuse airflow install` again.")
    return _Table(project, site)


def _find_config_paths(plugins: Path) -> Mapping[str | None, str | None]:
    """Return each table's config path by its name. If none is installed, the path None means the default config."""
    installed_tables = installer.find_installed_tables(plugins)
    if installed_tables:
        return installed_tables
    return {Project().config.name: None}


def _may_read_table(user: BaseUser, name: str | None) -> bool:
    dag = DagDetails(id=_get_nightly_dag_id(name))
    return get_auth_manager().is_authorized_dag(method="GET", details=dag, user=user)


def _get_nightly_dag_id(table_name: str | None) -> str:
    return f"{name_prefix(table_name)}_nightly"


def _get_airflow_root(request: Request) -> str:
    """Return the path at which Airflow itself is served, which is empty unless its `base_url` has one."""
    return request.scope["root_path"].removesuffix(PREFIX)


_ReadableTable = Annotated[_Table, Depends(_open_table)]


# Routes


@_router.get("/")
def front_page(table: _ReadableTable, before: date | None = None) -> str:
    """Show the table's status, with the releases of the newest nights or of those before the night `before`."""
    return render_front_page(table.project, table.site, before)


@_router.get("/reports/{night}/{name}")
def release_page(table: _ReadableTable, night: date, name: str) -> str:
    """Show a release in its present state. `name` is its report name or its id."""
    return render_release_page(table.project, table.site, night, name)


@_router.get("/reports/{night}/{name}/file")
def release_file(table: _ReadableTable, night: date, name: str) -> Response:
    """Show the stand-alone report that the release's run wrote."""
    return HTMLResponse(read_stand_alone_report(table.project, night, name))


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
