"""The routes of the pages in Airflow's UI, and who may see them."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlencode

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse, Response
from starlette.exceptions import HTTPException

from nightfuse.errors import DamagedError, NightfuseError, TransientError
from nightfuse.internal.analysis.measures import Evaluator
from nightfuse.internal.config.loading import find_config, load_config
from nightfuse.internal.config.schema import Config, name_prefix
from nightfuse.internal.release import catalog
from nightfuse.internal.report import front, query, release, render_page
from nightfuse.internal.report.site import SiteLinks
from nightfuse.internal.store.table import Snapshot
from nightfuse.internal.store.table_name import open_store
from nightfuse_airflow import installer
from nightfuse_airflow.links import PREFIX, table_path

_MOST_HITS = 1000


class _ForbiddenError(NightfuseError):
    pass


@dataclass(frozen=True)
class Table:
    site: SiteLinks
    config: Config
    snapshot: Snapshot

    @property
    def judge(self) -> Evaluator | None:
        return Evaluator.from_settings_or_none(self.config.evaluation)


def _airflow(request: Request) -> str:
    return request.scope["root_path"].removesuffix(PREFIX)


def _table(request: Request, user: GetUserDep) -> Table:
    """A plugin's routes need no login unless they ask for it."""
    root, tables = (
        request.scope["root_path"],
        installer.tables_in(request.app.state.plugins) or {load_config().name: str(find_config())},
    )
    roots = {
        name: root + table_path(name)
        for name in tables
        if get_auth_manager().is_authorized_dag(
            method="GET", details=DagDetails(id=f"{name_prefix(name)}_nightly"), user=user
        )
    }
    name = request.path_params.get("table")
    if name not in roots:
        if roots and request.scope["path"].rstrip("/") == root:
            raise HTTPException(307, headers={"Location": f"{next(iter(roots.values()))}/"})
        raise _ForbiddenError("There is no such table, or you may not read its DAG.")
    others = {other or "nightfuse": address for other, address in roots.items()}
    request.state.site = site = SiteLinks(
        name, roots[name], others, f"{_airflow(request)}/dags/{name_prefix(name)}_nightly"
    )
    config = load_config(tables[name])
    if config.name != name:
        raise NightfuseError("The table's `name` has changed. Run `nightfuse airflow install` again.")
    return Table(site, config, Snapshot(open_store(config)))


OfTable = Annotated[Table, Depends(_table)]
pages = APIRouter(default_response_class=HTMLResponse)


@pages.get("/")
def front_page(table: OfTable, before: date | None = None) -> str:
    return render_page("front", site=table.site, **front.build_front_context(table.snapshot, table.config, before))


@pages.get("/reports/{night}/{name}")
def release_page(table: OfTable, night: date, name: str) -> str:
    snapshot, listed = table.snapshot, catalog.find_by_report_name(table.snapshot, night, name)
    has_file = snapshot.store.exists(snapshot.store.report_file(night, _report(listed)))
    return render_page(
        "release", site=table.site, has_file=has_file, **release.build_release_context(snapshot, listed, table.judge)
    )


@pages.get("/reports/{night}/{name}/file")
def release_file(table: OfTable, night: date, name: str) -> Response:
    return HTMLResponse(
        table.snapshot.store.read_report(night, _report(catalog.find_by_report_name(table.snapshot, night, name)))
    )


def _report(listed: catalog.ReleaseInfo) -> str:
    assert listed.manifest
    return listed.manifest.report_name


@pages.get("/explain")
def query_page(
    table: OfTable,
    query_id: str = "",
    doc_id: str = "",
    release: str = "",
    against: str = "",
    top: Annotated[int, Query(ge=1, le=_MOST_HITS)] = 20,
) -> Response:
    snapshot, doc_id = table.snapshot, doc_id.strip()
    listed, other = query.find_release(snapshot, release), query.find_release(snapshot, against) if against else None
    assert listed.manifest
    page, facts = query.QueryPage(snapshot, listed.manifest, table.judge), dict[str, Any]()
    try:
        facts = page.build_context(query_id, doc_id, top, other.manifest if other else None) if query_id.strip() else {}
    except (DamagedError, TransientError):
        raise
    except NightfuseError as error:
        facts = {"problem": str(error)}
    facts |= {"asked": query_id, "doc_id": doc_id, "top": top, "most": _MOST_HITS, "without_texts": page.texts_error}
    text = render_page(
        "explain",
        site=table.site,
        listed=listed,
        other=other,
        menu=query.list_menu_releases(snapshot, listed, other),
        **facts,
    )
    return HTMLResponse(text, 404 if "problem" in facts or facts.get("matches") == [] else 200)


def _problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code == 307:
        return Response(status_code=307, headers=error.headers)
    if isinstance(error, HTTPException) and error.status_code in (401, 403):  # Airflow's own, for a login
        if "text/html" in request.headers.get("accept", ""):
            return RedirectResponse(f"{_airflow(request)}/api/v2/auth/login?{urlencode({'next': request.url})}")
        status, title, problem = error.status_code, "Not signed in", "Sign in to Airflow first."
    elif isinstance(error, HTTPException | RequestValidationError):
        status, title, problem = getattr(error, "status_code", 400), "No such page", "This address names no page."
    elif isinstance(error, _ForbiddenError):
        status, title, problem = 403, "Not allowed", str(error)
    elif isinstance(error, DamagedError | TransientError | OSError) and not isinstance(error, FileNotFoundError):
        status, title, problem = 503, "The store cannot be read", str(error)
    else:
        status, title, problem = 404, "Nothing to show", str(error)
    site = getattr(request.state, "site", None) or SiteLinks(None, request.scope["root_path"], {}, "")
    return HTMLResponse(render_page("problem", site=site, title=title, problem=problem), status)


def create(plugins: Path) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)  # these could not ask for a login
    app.state.plugins = plugins
    for kind in (NightfuseError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _problem)
    app.include_router(pages)
    app.include_router(pages, prefix=table_path("{table}"))

    @app.middleware("http")
    async def never_kept(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        """Or Back would show a page after signing out."""
        response = await answer(request)
        response.headers["Cache-Control"] = "no-store"
        return response

    return app
