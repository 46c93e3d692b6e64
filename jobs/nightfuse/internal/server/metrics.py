"""Measure the HTTP server's requests, and report them and the served release to Prometheus.

`app` serves these figures at `/metrics`. The release is the version of a night's rankings that the server answers from,
and a block is a takedown of a document.
"""

import time
from collections.abc import Iterator
from functools import cache

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from starlette.status import HTTP_405_METHOD_NOT_ALLOWED, HTTP_500_INTERNAL_SERVER_ERROR
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nightfuse.errors import NightfuseError
from nightfuse.internal.serving.tracker import ReleaseTracker

# Prometheus's default buckets start at 5 milliseconds, which is far longer than a lookup takes.
_HISTOGRAM_SECONDS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1, 5)


class Metrics:
    """The figures that `/metrics` reports: the requests, the release that is served, and the process.

    Args:
        tracker: The source of the release that is served.

    Attributes:
        media_type: The content type of what `render` returns.
    """

    media_type = CONTENT_TYPE_LATEST

    def __init__(self, tracker: ReleaseTracker) -> None:
        self._tracker = tracker
        self._registry = CollectorRegistry()
        durations = Histogram(
            "nightfuse_request_seconds",
            "The time taken to answer a request",
            ["route", "status"],
            registry=self._registry,
            buckets=_HISTOGRAM_SECONDS,
        )
        # The cache saves validating the labels again for every request.
        self._get_histogram = cache(durations.labels)
        self._table_hits = Counter("nightfuse_table_hits", "Queries that the table had", registry=self._registry)
        self._table_misses = Counter("nightfuse_table_misses", "Queries that it did not have", registry=self._registry)
        self._degraded_searches = Counter(
            "nightfuse_degraded_searches", "Live searches that left something out", registry=self._registry
        )
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def record_request(self, route: str, status: int, seconds: float) -> None:
        """Count one request and its duration."""
        self._get_histogram(route, status).observe(seconds)

    def count_lookups(self, hits: int = 0, misses: int = 0) -> None:
        """Count queries that the table had, and queries that it did not have."""
        if hits:
            self._table_hits.inc(hits)
        if misses:
            self._table_misses.inc(misses)

    def count_degraded_search(self) -> None:
        """Count a live search that left something out."""
        self._degraded_searches.inc()

    def render(self) -> bytes:
        """Return all figures in Prometheus's text format."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Yield the figures about the served release. The registry calls this for each scrape."""
        is_following = self._tracker.last_error is None
        yield GaugeMetricFamily("nightfuse_following", "1 if the last check of the store succeeded", is_following)
        try:
            release = self._tracker.get_release()
        except NightfuseError:
            # The other figures matter most when there is nothing to serve, so the scrape must not fail.
            return
        manifest = release.manifest
        labels = {"night": str(manifest.night), "release_id": manifest.release_id}
        age = release.age.total_seconds()
        yield InfoMetricFamily("nightfuse_release", "The release that is served", labels)
        yield GaugeMetricFamily("nightfuse_release_age_seconds", "The time since the release was published", age)
        yield GaugeMetricFamily("nightfuse_release_degraded", "1 if an optional model was left out", manifest.degraded)
        yield GaugeMetricFamily("nightfuse_blocks", "The number of blocks in force", len(release.state.blocks.active))


class RequestTimer:
    """ASGI middleware that records each request's route, status and duration.

    Args:
        app: The application that answers the requests.
        metrics: Where the requests are recorded.
    """

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on to the application, and record it even if the application fails."""
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started_at = time.perf_counter()
        # This status remains if the application raises an error before it has sent a reply.
        status = HTTP_500_INTERNAL_SERVER_ERROR

        async def send_and_note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, send_and_note_status)
        finally:
            # Unknown paths and methods share one label, or a client could create any number of time series.
            route = scope.get("route")
            is_known = route is not None and status != HTTP_405_METHOD_NOT_ALLOWED
            label = f"{scope['method']} {scope['route'].path}" if is_known else "other"
            self._metrics.record_request(label, status, time.perf_counter() - started_at)
