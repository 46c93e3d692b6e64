"""The HTTP service's figures for Prometheus."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric

from nightfuse.errors import NightfuseError
from nightfuse.internal.store.records import now
from nightfuse.reader import Reader

_SECONDS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1, 5)


class Metrics:
    media_type = CONTENT_TYPE_LATEST

    def __init__(self, reader: Reader) -> None:
        self._reader, self._registry = reader, CollectorRegistry()
        times = Histogram(
            "nightfuse_request_seconds", "Requests", ["route", "status"], registry=self._registry, buckets=_SECONDS
        )
        self._times = cache(times.labels)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._times(route, status).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("nightfuse_following", "1 if the store can be followed", self._reader.trouble is None)
        with suppress(NightfuseError):
            served = self._reader.release.served
            release, age = served.manifest, (now() - served.published_at).total_seconds()
            about = {"night": str(release.night), "release_id": release.release_id}
            yield InfoMetricFamily("nightfuse_release", "The release that is served", about)
            yield GaugeMetricFamily("nightfuse_release_age_seconds", "The time since it was published", age)
            yield GaugeMetricFamily("nightfuse_release_degraded", "1 if it lacks a model", release.degraded)
            yield GaugeMetricFamily("nightfuse_blocks", "The blocks in force", len(served.blocks.active))
