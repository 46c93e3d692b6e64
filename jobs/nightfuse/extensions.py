"""The protocols for your own audit check, reranker or sink, and the values that they receive and return.

Write a class that has the methods of `Check`, `Reranker` or `Sink`, and name it in the config as
`use: package.module:ClassName`. It need not inherit from the protocol. nightfuse creates an instance whenever it needs
one, and passes the config's `options` as keyword arguments. docs/guides/extend.md has an example of each.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Protocol

import pyarrow as pa

__all__ = ["Check", "CheckOutcome", "FilteredRelease", "Reranker", "Sink", "UnpublishedRelease"]


@dataclass(frozen=True)
class UnpublishedRelease:
    """The rankings that a run is about to publish, after any reranking and without blocked documents.

    Attributes:
        night: The release's night.
        release_id: The release's id.
        degraded: Whether an optional model was left out of the release.
        queries: The number of queries that the fusion gave at least one hit.
        rows: The number of hits that the run has written, in all rankings together.
        read_hits: Yields all hits in Arrow batches, with the same columns as `FilteredRelease.read_hits`.
        read_ranking: Takes a query id, and returns the `doc_id` of each of its hits, best first. The list is empty if
            the release has no hits for the query.
    """

    night: date
    release_id: str
    degraded: bool
    queries: int
    rows: int
    read_hits: Callable[[], Iterable[pa.RecordBatch]]
    read_ranking: Callable[[str], list[str]]


@dataclass(frozen=True)
class CheckOutcome:
    """What a check has found.

    Attributes:
        passed: Whether the release may be published.
        finding: A sentence for the person on call. It appears in the manifest, the report and any alert.
    """

    passed: bool
    finding: str


class Check(Protocol):
    """An audit check, which the config names under `audit.custom`."""

    @abstractmethod
    def check(self, release: UnpublishedRelease) -> CheckOutcome:
        """Decide whether a release may be published. If this method raises an exception, the release is held."""


class Reranker(Protocol):
    """A reranker, which the config names as `rerank.custom`."""

    @abstractmethod
    def score(self, question: str, texts: list[str]) -> Sequence[float]:
        """Return one finite number for each text, in the same order. A higher score means a better match.

        Scores are cached, so `texts` may be only some of a query's hits. A text's score must therefore not depend on
        the other texts in the list.
        """


@dataclass(frozen=True)
class FilteredRelease:
    """All of a release that may be copied to another system. It offers no way to reach a blocked id or its text.

    Each of the functions starts from the beginning whenever it is called, and reads one Arrow batch at a time.

    Attributes:
        night: The release's night. If every night was withdrawn, it is None, and so are `release_id` and `degraded`.
        release_id: The release's id.
        degraded: Whether an optional model was left out of the release.
        read_hits: Yields whole rankings with `query_id`, `doc_id`, `rank` and `score`. Depending on the release's
            settings, they also have `chunk_id`, `details`, `fused_rank`, `rerank_score` and `fused_score`.
        read_texts: Yields `id` and `text`. The id is a hit's `chunk_id` if it has one, and otherwise its `doc_id`.
            With `texts.corpus.metadata`, there is also `metadata`, which is a JSON object as text.
        read_questions: Yields `id`, which is the `query_id`, and `question`. Each question appears once. One that
            several queries with different hits have is left out. So is every question that has a scope.
        read_scoped_questions: Yields `id`, `scope` and `question` for each query that has a scope. A question appears
            once in each scope, and is null where it would be repeated or ambiguous.
    """

    night: date | None
    release_id: str | None
    degraded: bool | None
    read_hits: Callable[[], Iterable[pa.RecordBatch]]
    read_texts: Callable[[], Iterable[pa.RecordBatch]]
    read_questions: Callable[[], Iterable[pa.RecordBatch]]
    read_scoped_questions: Callable[[], Iterable[pa.RecordBatch]] = list


class Sink(Protocol):
    """A copy of the live release in another system, which the config names under `sinks.custom`."""

    @abstractmethod
    def replace(self, release: FilteredRelease, state: str) -> None:
        """Replace the whole copy with this release, and store the string `state` with it.

        Nothing of the old copy may remain, because that is how a blocked document leaves the sink. Switch to the new
        rows and the new state in one step, such as a transaction or a rename, since two syncs can run at the same time.
        If every night was withdrawn, the release has no rows.
        """

    @abstractmethod
    def read_state(self) -> str | None:
        """Return the state that `replace` stored last, or None if there is no copy yet."""

    @abstractmethod
    def read_ids(self) -> Iterable[tuple[str, str | None]]:
        """Yield the `doc_id` and the `chunk_id` of every hit in the copy, so that `nightfuse verify` can check them.

        The `chunk_id` is None if the hits have no such column. Yield nothing if there is no copy yet.
        """
