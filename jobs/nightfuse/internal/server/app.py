"""Build the HTTP server's FastAPI application.

Each route takes the served release (one version of a night's rankings, see `serving.tracker`) once, so its whole reply
comes from one release even while the server moves to the next. The routes' docstrings are published as the HTTP
reference.

The routes parse requests with the models in `messages` instead of declaring FastAPI parameters. That takes a tenth of
the time, and the error messages do not repeat the input. It also means that FastAPI cannot see what a route takes, so
each route describes that in `openapi_extra`.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic_core import to_json

from nightfuse.errors import (
    AmbiguousQuestionError,
    DamagedError,
    NightfuseError,
    TransientError,
    UnknownQueryError,
    needs_extra,
)
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.search.filters import MetadataFilter
from nightfuse.internal.search.misses import MissRecorder
from nightfuse.internal.search.request import DEFAULT_TIMEOUT, Retriever, SearchRequest, SearchResult
from nightfuse.internal.search.retrievers import RetrieversFailedError
from nightfuse.internal.search.searcher import Searcher
from nightfuse.internal.server import messages
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.served_release import ServedRelease
from nightfuse.internal.serving.tracker import ReleaseTracker
from nightfuse.version import __version__

with needs_extra("serve"):
    from fastapi import FastAPI, Request, Response
    from fastapi.responses import PlainTextResponse
    from starlette.concurrency import run_in_threadpool

    from nightfuse.internal.server.access import AccessControl
    from nightfuse.internal.server.metrics import Metrics, RequestTimer
    from nightfuse.internal.server.workers import Workers

log = logging.getLogger("nightfuse.serve")

_ERROR_DESCRIPTIONS = {
    404: "The release does not have this query or question, or the question is ambiguous.",
    413: f"The body is larger than {messages.MAX_BODY_BYTES:,} bytes.",
    422: "The request is malformed or over a limit.",
    503: "Nothing is published, a file that the reply needs cannot be read, or every encoder has failed.",
}
_OPTIONAL_HIT_FIELDS = ("fused_score", "chunk_id", "rerank_score")


@dataclass(frozen=True)
class LiveSetup:
    """What the server needs for a live search.

    Attributes:
        list_retrievers: Returns the retrievers for a release, by model name.
        rerank: The config's `rerank` section.
        timeout: The seconds that a search may take.
    """

    list_retrievers: Callable[[ServedRelease], Mapping[str, Retriever]] = lambda _: {}
    rerank: Rerank | None = None
    timeout: float = DEFAULT_TIMEOUT


@dataclass(frozen=True)
class _Lookups:
    """Counts the table's hits and misses, and passes each missed question on to the recorder if there is one."""

    metrics: Metrics
    recorder: MissRecorder | None

    def count_hit(self) -> None:
        self.metrics.count_lookups(hits=1)

    def count_miss(self, error: UnknownQueryError | None, question: str | None, scope: str | None) -> None:
        self.metrics.count_lookups(misses=1)
        # The producers already search for an ambiguous question.
        if self.recorder and question and not isinstance(error, AmbiguousQuestionError):
            self.recorder.record(question, scope)


def create_app(
    tracker: ReleaseTracker, token: str | None, live: LiveSetup | None = None, recorder: MissRecorder | None = None
) -> FastAPI:
    """Return the application with all its routes.

    Args:
        tracker: The source of the release to serve. While it has none, lookups are answered with 503.
        token: The bearer token that clients must send, or None to answer only requests that are addressed to loopback.
        live: How to search live. By default, only a request that brings its own lists is.
        recorder: What keeps the missed questions, if they are to be kept.
    """
    metrics = Metrics(tracker)
    app = FastAPI(title="nightfuse", version=__version__, redoc_url=None)
    app.add_middleware(AccessControl, token=token)
    # The middleware that is added last runs first, so refused requests are counted too.
    app.add_middleware(RequestTimer, metrics=metrics)
    app.add_exception_handler(NightfuseError, _answer_error)
    lookups = _Lookups(metrics, recorder)
    workers = Workers()
    _add_search_route(app, tracker, live or LiveSetup(), lookups, workers)
    _add_ranking_routes(app, tracker, lookups, workers)
    _add_monitoring_routes(app, tracker, metrics)
    if token:
        # FastAPI caches this document, so the changes appear in `/openapi.json`.
        openapi = app.openapi()
        openapi["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        openapi["security"] = [{"token": []}]
    return app


def _add_search_route(
    app: FastAPI, tracker: ReleaseTracker, live: LiveSetup, lookups: _Lookups, workers: Workers
) -> None:
    searcher = Searcher(tracker, live.rerank)

    def read_table(body: bytes) -> Response | Callable[[], Response]:
        """Return the table's answer, or else the function that searches live."""
        sent = messages.SearchRequest.parse_body(body)
        request = SearchRequest(sent.question, sent.k, sent.scope, MetadataFilter.parse(sent.where), live.timeout)
        try:
            result = searcher.read_table(request)
        except UnknownQueryError as error:
            lookups.count_miss(error, sent.question, sent.scope)
            retrievers = {} if sent.rankings else live.list_retrievers(tracker.get_release())
            if not (sent.rankings or retrievers):
                raise
            return partial(search_live, request, retrievers, messages.to_dicts(sent.rankings))
        lookups.count_hit()
        return _answer_search(result)

    def search_live(request: SearchRequest, retrievers: Mapping[str, Retriever], rankings: dict[str, Any]) -> Response:
        result = searcher.search_live(request, retrievers, rankings)
        if result.degraded:
            lookups.metrics.count_degraded_search()
        return _answer_search(result)

    @app.post(
        "/v1/search",
        summary="Answer any question",
        response_model=messages.SearchResult,
        responses=_describe_errors(404, 413, 422, 503),
        openapi_extra=messages.SearchRequest.describe_as_body(),
    )
    async def search(request: Request) -> Response:
        """Return a question's best hits with their texts, from the table if it is there, and otherwise live.

        A live search takes the lists in `rankings`, or else searches the corpus with each model's `encoder`. It applies
        the release's depths, fusion, chunk rules, blocks and reranker. With neither lists nor encoders, a question that
        the table does not have gives 404. Encoders cannot keep to a `scope`, so such a search needs `rankings`.
        """
        body = await _receive_body(request)
        answer = await workers.compute(body, partial(read_table, body))
        return answer if isinstance(answer, Response) else await workers.search_live(body, answer)


def _add_ranking_routes(app: FastAPI, tracker: ReleaseTracker, lookups: _Lookups, workers: Workers) -> None:
    @app.get(
        "/v1/top_k",
        summary="Look up one query",
        response_model=messages.Ranking,
        responses=_describe_errors(404, 422, 503),
        openapi_extra=messages.LookupRequest.describe_as_parameters(),
    )
    async def top_k(request: Request) -> Response:
        """Return the best hits of one query, which is named by its id or by its question.

        A query that was in the night's dumps but has no hits gives an empty list. Any other query gives 404.
        """
        lookup = messages.LookupRequest.parse_query_string(request.scope["query_string"])
        release = tracker.get_release()
        may_read_file = lookup.texts or ((lookup.question or lookup.scope) and not release.manifest.questions)
        if may_read_file:
            return await run_in_threadpool(_answer_lookup, release, lookup, lookups)
        # A lookup in memory takes less time than handing it to a thread would.
        return _answer_lookup(release, lookup, lookups)

    @app.post(
        "/v1/top_k",
        summary="Look up several queries",
        response_model=messages.Rankings,
        responses=_describe_errors(413, 422, 503),
        openapi_extra=messages.BatchRequest.describe_as_body(),
    )
    async def top_k_many(request: Request) -> Response:
        """Return the best hits of several queries, all from the same release.

        Queries that the release does not have are listed in `unknown`, and do not make the request fail.
        """
        body = await _receive_body(request)
        return await workers.compute(body, lambda: _answer_batch(tracker.get_release(), body, lookups))

    @app.post(
        "/v1/fuse",
        summary="Fuse live lists",
        response_model=messages.Ranking,
        responses=_describe_errors(413, 422, 503),
        openapi_extra=messages.FuseRequest.describe_as_body(),
    )
    async def fuse(request: Request) -> Response:
        """Fuse the lists of one live search with the release's weights, settings and blocks.

        The hits are not reranked and have no texts, which `/v1/search` gives. A model that the release does not have is
        refused. If one of the release's models is left out, the reply is marked as `degraded`.
        """
        body = await _receive_body(request)
        return await workers.compute(body, lambda: _answer_fusion(tracker.get_release(), body))


async def _receive_body(request: Request) -> bytes:
    """Return a POST request's body. To ignore an option in its URL, such as `scope`, could leak a tenant's hits."""
    if request.scope["query_string"]:
        raise NightfuseError("A POST request takes its options in the body, and none in the URL.")
    return await messages.receive_body(request.stream())


def _add_monitoring_routes(app: FastAPI, tracker: ReleaseTracker, metrics: Metrics) -> None:
    @app.get("/health", summary="Check the server", response_model=messages.Health, responses=_describe_errors(503))
    async def health() -> Response:
        """Report which release is served, how old it is, and whether the server can follow the store.

        The status is 200 as long as there is a release to serve, even while the store is unreachable. No token is
        needed.
        """
        release = tracker.get_release()
        is_following = tracker.last_error is None
        return _json_response(
            {**release.metadata, "age_seconds": release.age.total_seconds(), "following": is_following}
        )

    @app.get("/metrics", summary="Get metrics for Prometheus", response_class=PlainTextResponse)
    async def prometheus() -> Response:
        """Return the server's metrics in Prometheus's text format.

        They cover the requests by route and status, the table's hits and misses, degraded searches, the release and its
        age, and the number of blocks. Alert when `nightfuse_following` is 0, because the server may then miss new
        releases and blocks.
        """
        return Response(metrics.render(), media_type=metrics.media_type)


def _describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": messages.Problem, "description": _ERROR_DESCRIPTIONS[status]} for status in statuses}


def _answer_search(result: SearchResult) -> Response:
    return _json_response(
        {
            "night": result.night,
            "release_id": result.release_id,
            "degraded": result.degraded,
            "source": result.source,
            "left_out": result.left_out,
            "hits": _hits_to_dicts(result.hits, with_texts=True),
        }
    )


def _answer_lookup(release: ServedRelease, lookup: messages.LookupRequest, lookups: _Lookups) -> Response:
    try:
        query_id = release.query_id_of(lookup.question, lookup.scope) if lookup.question else str(lookup.query_id)
        hits = release.top_k(query_id, lookup.k, lookup.texts, scope=None if lookup.question else lookup.scope)
    except UnknownQueryError as error:
        lookups.count_miss(error, lookup.question, lookup.scope)
        raise
    lookups.count_hit()
    return _json_response({**release.metadata, "hits": _hits_to_dicts(hits, lookup.texts)})


def _answer_batch(release: ServedRelease, body: bytes, lookups: _Lookups) -> Response:
    batch = messages.BatchRequest.parse_body(body)
    # A key is an id or a question as the client sent it, and is what the reply lists the hits under.
    query_id_by_key = {query_id: query_id for query_id in batch.query_ids}
    errors = {}
    for question in batch.questions:
        try:
            query_id_by_key[question] = release.query_id_of(question, batch.scope)
        except UnknownQueryError as error:
            errors[question] = error
    hits_by_id = release.top_k_many(query_id_by_key.values(), batch.k, batch.texts, batch.scope)
    results = {
        key: _hits_to_dicts(hits_by_id[query_id], batch.texts)
        for key, query_id in query_id_by_key.items()
        if query_id in hits_by_id
    }
    unknown = [key for key in dict.fromkeys(batch.query_ids + batch.questions) if key not in results]
    lookups.metrics.count_lookups(hits=len(results))
    for key in unknown:
        lookups.count_miss(errors.get(key), key if batch.questions else None, batch.scope)
    return _json_response({**release.metadata, "results": results, "unknown": unknown})


def _answer_fusion(release: ServedRelease, body: bytes) -> Response:
    live_search = messages.FuseRequest.parse_body(body)
    rankings = messages.to_dicts(live_search.rankings)
    hits = release.fuse(rankings, live_search.k)
    fused_models = [model for model, weighting in release.manifest.weightings.items() if weighting.weight]
    is_degraded = any(model not in rankings for model in fused_models)
    return _json_response({**release.metadata, "degraded": is_degraded, "hits": _hits_to_dicts(hits, with_texts=False)})


async def _answer_error(_: Request, error: Exception) -> Response:
    """Turn a `NightfuseError` into a reply with the fitting status."""
    if isinstance(error, RetrieversFailedError):
        return _json_response({"detail": str(error)}, status=503)
    if isinstance(error, TransientError | DamagedError):
        # The message names the store's location, which clients should not learn.
        log.warning("%s", error)
        detail = "Nothing is published, or the release cannot be read. See the server's log."
        return _json_response({"detail": detail}, status=503)
    if isinstance(error, UnknownQueryError):
        status = 404
    elif isinstance(error, messages.BodyTooLargeError):
        status = 413
    else:
        status = 422
    return _json_response({"detail": str(error)}, status)


def _hits_to_dicts(hits: list[Hit], with_texts: bool) -> list[dict[str, Any]]:
    """Convert one ranking's hits for a reply. Either all of them get an optional field, or none does."""
    optional_fields = [field for field in _OPTIONAL_HIT_FIELDS if hits and getattr(hits[0], field) is not None]
    if with_texts:
        optional_fields.append("text")
        if any(hit.metadata for hit in hits):
            optional_fields.append("metadata")
    dicts = [{"doc_id": hit.doc_id, "rank": hit.rank, "score": hit.score} for hit in hits]
    for field in optional_fields:
        for hit, values in zip(hits, dicts, strict=True):
            values[field] = getattr(hit, field)
    return dicts


def _json_response(content: object, status: int = 200) -> Response:
    """Encode a reply with pydantic's JSON encoder, which is faster than the one that FastAPI would use."""
    return Response(to_json(content), status, media_type="application/json")
