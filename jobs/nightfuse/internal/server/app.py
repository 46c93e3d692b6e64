"""The HTTP service. Each reply is made from one `Release`."""

import logging
from contextlib import suppress
from typing import Any

from pydantic_core import to_json

from nightfuse.errors import DamagedError, NightfuseError, TransientError, UnknownQueryError, needs_extra
from nightfuse.internal.server import messages
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.served_release import ServedRelease
from nightfuse.internal.store.records import now
from nightfuse.reader import Reader, translate_storage_errors
from nightfuse.version import __version__

with needs_extra("serve"):
    from fastapi import FastAPI, Request, Response
    from fastapi.responses import PlainTextResponse
    from starlette.concurrency import run_in_threadpool

    from nightfuse.internal.server.access import AccessControl
    from nightfuse.internal.server.metrics import Metrics

log = logging.getLogger("nightfuse.serve")
_ERRORS: dict[int | str, dict[str, Any]] = {
    422: {"model": messages.Problem, "description": "The request is malformed, or past a limit."},
    503: {"model": messages.Problem, "description": "Nothing is published, or what is needed cannot be read."},
}


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content), status, media_type="application/json")


def _listed(hits: list[Hit], texts: bool) -> list[dict[str, Any]]:
    listed = [{"doc_id": hit.doc_id, "rank": hit.rank, "score": hit.score} for hit in hits]
    for name in ("chunk_id", "rerank_score", "text"):
        if hits and (texts if name == "text" else getattr(hits[0], name) is not None):
            for told, hit in zip(listed, hits, strict=True):
                told[name] = getattr(hit, name)
    return listed


@translate_storage_errors
def _top_k(release: ServedRelease, asked: messages.Lookup) -> Response:
    query_id = release.query_id_of(asked.question) if asked.question else str(asked.query_id)
    return _json({**release.metadata, "hits": _listed(release.top_k(query_id, asked.k, asked.texts), asked.texts)})


@translate_storage_errors
def _batch(release: ServedRelease, asked: messages.Batch) -> Response:
    ids = {query_id: query_id for query_id in asked.query_ids}
    for question in asked.questions:
        with suppress(UnknownQueryError):
            ids[question] = release.query_id_of(question)
    found = release.top_k_many(ids.values(), asked.k, asked.texts)
    results = {given: _listed(found[key], asked.texts) for given, key in ids.items() if key in found}
    unknown = [given for given in dict.fromkeys(asked.query_ids + asked.questions) if given not in results]
    return _json({**release.metadata, "results": results, "unknown": unknown})


@translate_storage_errors
def _fuse(release: ServedRelease, asked: messages.Live) -> Response:
    rankings = asked.model_dump()["rankings"]
    hits = release.fuse(rankings, asked.k)
    degraded = any(weighting.weight and name not in rankings for name, weighting in release.manifest.weightings.items())
    return _json({**release.metadata, "degraded": degraded, "hits": _listed(hits, False)})


async def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, TransientError | DamagedError):  # its text names the store, so it is for the log alone
        log.warning("%s", error)
        return _json({"detail": "Nothing is published, or it cannot be read. See the server's log."}, 503)
    status = 404 if isinstance(error, UnknownQueryError) else 413 if isinstance(error, messages.TooLargeError) else 422
    return _json({"detail": str(error)}, status)


def create_app(reader: Reader, token: str | None) -> FastAPI:
    metrics = Metrics(reader)
    app = FastAPI(title="nightfuse", version=__version__, redoc_url=None)
    app.add_middleware(AccessControl, token=token, observe=metrics.observe)
    app.add_exception_handler(NightfuseError, _refusal)

    # Requests are checked by our own messages: that takes a tenth of the time, and an error repeats no input.
    @app.get(
        "/v1/top_k",
        response_model=messages.Ranking,
        responses={404: {"model": messages.Problem, "description": "The night has no such query."}, **_ERRORS},
        openapi_extra=messages.as_parameters(messages.Lookup),
    )
    async def top_k(request: Request) -> Response:
        """One query's best hits, by its id or by its question."""
        asked, release = messages.Lookup.of_query(request.scope["query_string"]), reader.release
        if asked.texts or (asked.question and not release.manifest.questions):  # these may have to read a file
            return await run_in_threadpool(_top_k, release, asked)
        return _top_k(release, asked)

    @app.post(
        "/v1/top_k", response_model=messages.Rankings, responses=_ERRORS, openapi_extra=messages.as_body(messages.Batch)
    )
    async def top_k_many(request: Request) -> Response:
        """Several queries' best hits, all from one release."""
        return await run_in_threadpool(_batch, reader.release, await messages.Batch.of_body(request.stream()))

    @app.post(
        "/v1/fuse", response_model=messages.Ranking, responses=_ERRORS, openapi_extra=messages.as_body(messages.Live)
    )
    async def fuse(request: Request) -> Response:
        """Fuse live lists with the release's settings and blocks. It is degraded if it lacks one of the models."""
        return await run_in_threadpool(_fuse, reader.release, await messages.Live.of_body(request.stream()))

    @app.get("/health", response_model=messages.Health, responses={503: _ERRORS[503]})
    async def health() -> Response:
        """It is 200 for as long as a release is served, also while the store is away."""
        release = reader.release
        age = (now() - release.served.published_at).total_seconds()
        return _json({**release.metadata, "age_seconds": age, "following": reader.trouble is None})

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """In Prometheus's text format."""
        return Response(metrics.text(), media_type=metrics.media_type)

    if token:
        app.openapi()["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["security"] = [{"token": []}]
    return app
