"""The pages in Airflow's UI: the releases, their reports, and a query's explained ranking."""

from datetime import date
from typing import Annotated

from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI, Request
from fastapi import Path as InPath
from fastapi.responses import HTMLResponse

from nightfuse.analysis.explain import explain
from nightfuse.config.loading import load
from nightfuse.errors import NightfuseError
from nightfuse.release import catalog
from nightfuse.report import render
from nightfuse.store.store import Store
from nightfuse.store.table import Snapshot

_NIGHTS = 60


def create(config: str | None) -> FastAPI:
    # A plugin's routes need no login unless they ask for it, and the generated API pages cannot ask.
    guard = Depends(requires_access_dag("GET", param_dag_id="nightfuse_nightly"))
    app = FastAPI(dependencies=[guard], docs_url=None, redoc_url=None, openapi_url=None)

    def problem(request: Request, error: Exception) -> HTMLResponse:
        page = render("releases", root=request.scope["root_path"], releases=[], nights=_NIGHTS, problem=str(error))
        return HTMLResponse(page, 404)

    app.add_exception_handler(NightfuseError, problem)

    @app.get("/", response_class=HTMLResponse)
    def releases(request: Request) -> str:
        found = catalog.releases(Snapshot(Store(load(config).store)), newest=_NIGHTS)
        return render("releases", root=request.scope["root_path"], releases=found, nights=_NIGHTS, problem=None)

    @app.get("/reports/{night}/{name}", response_class=HTMLResponse)
    def report(night: date, name: Annotated[str, InPath(pattern="^[0-9a-f-]+$")]) -> bytes:
        try:
            return Store(load(config).store).read_report(night, name)
        except FileNotFoundError:
            raise NightfuseError("That report is not written yet, or was removed by vacuum.") from None

    @app.get("/explain")
    def explained(request: Request, query_id: str, doc_id: str = "", release: str = "") -> HTMLResponse:
        snapshot, explanation, trouble = Snapshot(Store(load(config).store)), None, None
        try:
            explanation = explain(snapshot, catalog.find(snapshot, release), query_id, doc_id.strip(), top=50)
        except NightfuseError as error:
            trouble = str(error)
        page = render(
            "explain",
            root=request.scope["root_path"],
            releases=catalog.releases(snapshot, newest=_NIGHTS),
            chosen=release,
            query_id=query_id,
            doc_id=doc_id,
            explanation=explanation,
            problem=trouble,
        )
        return HTMLResponse(page, 404 if trouble else 200)

    return app
