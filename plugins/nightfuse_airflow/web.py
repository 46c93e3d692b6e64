"""The pages in Airflow's UI: each table's releases, their reports, and a query's explained ranking."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi import Path as InPath
from fastapi.responses import HTMLResponse, Response

from nightfuse.analysis.explain import explain
from nightfuse.config.loading import find, load
from nightfuse.config.project import prefix_of
from nightfuse.errors import NightfuseError
from nightfuse.release import catalog
from nightfuse.report import render
from nightfuse.store.naming import store_of
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot
from nightfuse_airflow import installer
from nightfuse_airflow.links import table_path

_NIGHTS = 60


@dataclass(frozen=True)
class Table:
    name: str | None
    config: str
    root: str
    others: dict[str, str]
    """The addresses of all tables that this user may read."""

    @property
    def store(self) -> Store:
        config = load(self.config)
        if config.name != self.name:
            raise NightfuseError("The table's `name` has changed. Run `nightfuse airflow install` again.")
        return store_of(config)


def _table(request: Request, user: GetUserDep) -> Table:
    """A plugin's routes need no login unless they ask for it."""
    tables = installer.tables_in(request.app.state.plugins) or {load().name: str(find())}
    roots = {
        name: request.scope["root_path"] + table_path(name)
        for name in tables
        if get_auth_manager().is_authorized_dag(
            method="GET", details=DagDetails(id=f"{prefix_of(name)}_nightly"), user=user
        )
    }
    name = request.path_params.get("table")
    if name not in roots:
        if roots and request.url.path.rstrip("/") == request.scope["root_path"]:
            raise HTTPException(307, headers={"Location": f"{next(iter(roots.values()))}/"})
        raise HTTPException(403, "There is no such table, or you may not read its DAG.")
    return Table(name, tables[name], roots[name], {other or "nightfuse": root for other, root in roots.items()})


OfTable = Annotated[Table, Depends(_table)]
pages = APIRouter(default_response_class=HTMLResponse)


@pages.get("/")
def releases(table: OfTable) -> str:
    found = catalog.releases(Snapshot(table.store), newest=_NIGHTS)
    return render("releases", table=table, root=table.root, releases=found, nights=_NIGHTS, problem=None)


@pages.get("/reports/{night}/{name}")
def report(table: OfTable, night: date, name: Annotated[str, InPath(pattern="^[0-9a-f-]+$")]) -> Response:
    try:
        return HTMLResponse(table.store.read_report(night, name))
    except FileNotFoundError:
        raise NightfuseError("That report is not written yet, or was removed by vacuum.") from None


@pages.get("/explain")
def explained(table: OfTable, query_id: str, doc_id: str = "", release: str = "") -> HTMLResponse:
    snapshot, explanation, trouble = Snapshot(table.store), None, None
    try:
        explanation = explain(snapshot, catalog.find(snapshot, release), query_id, doc_id.strip(), top=50)
    except NightfuseError as error:
        trouble = str(error)
    page = render(
        "explain",
        root=table.root,
        releases=catalog.releases(snapshot, newest=_NIGHTS),
        chosen=release,
        query_id=query_id,
        doc_id=doc_id,
        explanation=explanation,
        problem=trouble,
    )
    return HTMLResponse(page, 404 if trouble else 200)


def _problem(request: Request, error: Exception) -> HTMLResponse:
    page = render(
        "releases", table=None, root=request.scope["root_path"], releases=[], nights=_NIGHTS, problem=str(error)
    )
    return HTMLResponse(page, 404)


def create(plugins: Path) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)  # these could not ask for a login
    app.state.plugins = plugins
    app.add_exception_handler(NightfuseError, _problem)
    app.include_router(pages)
    app.include_router(pages, prefix=table_path("{table}"))
    return app
