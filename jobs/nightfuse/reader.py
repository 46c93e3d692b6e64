"""Look up fused rankings in the published table, and search live for the questions that it does not have.

`open` returns a `Reader`, which is all that a search or RAG service needs. It works without a config file, Spark or
Java.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from nightfuse.errors import NightfuseError
from nightfuse.internal import files
from nightfuse.internal.config.loading import absolute_location
from nightfuse.internal.config.ranking import require_known_models
from nightfuse.internal.search.calls import run_in_thread
from nightfuse.internal.search.filters import MetadataFilter
from nightfuse.internal.search.request import DEFAULT_TIMEOUT, Retriever, SearchRequest, SearchResult
from nightfuse.internal.search.searcher import Searcher
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.tracker import ReleaseTracker
from nightfuse.internal.store.manifest import Manifest
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts.scopes import parse_scope

__all__ = ["Reader", "open"]


class Reader:
    """Looks up the rankings of one release. Get one from `nightfuse.open` or `Project.reader`.

    A release is one published version of a night's rankings. A reader stays on its release until `refresh` is called,
    unless it was opened with `follow=True`. Takedowns do not wait for that: every reader leaves out a blocked document
    within 5 seconds, as long as it can reach the store.

    Threads may share a reader. A server that forks its workers should open the reader after the fork.

    Any lookup can raise a `TransientError` if the store is unreachable or a refresh has found the night withdrawn, and
    a `DamagedError` if a file is missing or does not match its checksum. Both are kinds of `NightfuseError`.

    Example:
        >>> reader = nightfuse.open("warehouse")
        >>> print(reader.night)
        2026-12-29
        >>> query_id = reader.query_id_of("How do I reset my password?")
        >>> [hit.text for hit in reader.top_k(query_id, k=2, texts=True)]
        ['Resetting a password', 'Password rules']
    """

    def __init__(self, tracker: ReleaseTracker, retrievers: Mapping[str, Retriever]) -> None:
        self._tracker = tracker
        self._retrievers = retrievers
        self._searcher = Searcher(tracker)

    def search(
        self,
        question: str,
        k: int = 10,
        *,
        scope: str | int | None = None,
        where: Mapping[str, Any] | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> SearchResult:
        """Answer any question, from the table if it is there, and otherwise with the reader's `retrievers`.

        A live search calls the retrievers concurrently, and applies the release's depths, fusion, chunk rules, blocks
        and reranker. For the same lists, it gives the same hits as the table.

        Args:
            question: The question as it was typed. It is matched as in `query_id_of`.
            k: The greatest number of hits to return.
            scope: The question's scope, such as a tenant. The retrievers get it as the keyword `scope`.
            where: Keep only the hits that have this value, or one of this list of values, in each of these fields of
                their metadata. The filter applies to the finished ranking, before the cut at `k`.
            timeout: The seconds that a live search may take, or None for no limit. A retriever or a reranker that
                fails or is late is left out, and the result is then `degraded`.

        Returns:
            The hits with their texts and metadata, and where they came from.

        Raises:
            UnknownQueryError: The table does not have the question, and the reader has no retrievers.
            TransientError: Every retriever has failed or is late.
            NightfuseError: A retriever cannot take the scope, or `where` names a field that the release does not keep.

        Example:
            >>> def search_bm25(question, k):
            ...     return [{"doc_id": "d9", "score": 7.5, "text": "Closing your account"}]
            >>> reader = nightfuse.open("warehouse", retrievers={"bm25": search_bm25})
            >>> for question in ["Where is my invoice?", "How do I leave?"]:
            ...     result = reader.search(question, k=1)
            ...     print(result.source, result.hits[0].text, result.left_out)
            table Invoices {}
            live Closing your account {'e5': 'has no retriever'}
        """
        request = SearchRequest(question, k, parse_scope(scope), MetadataFilter.parse(where), timeout)
        return self._searcher.search(request, self._retrievers)

    async def asearch(
        self,
        question: str,
        k: int = 10,
        *,
        scope: str | int | None = None,
        where: Mapping[str, Any] | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> SearchResult:
        """Do the same as `search` without blocking the event loop. Async retrievers run on that loop.

        Example:
            >>> import asyncio
            >>> asyncio.run(nightfuse.open("warehouse").asearch("Where is my invoice?")).source
            'table'
        """
        loop = asyncio.get_running_loop()
        request = SearchRequest(question, k, parse_scope(scope), MetadataFilter.parse(where), timeout, loop=loop)
        # The loop's own pool has few threads, and a search would spend its time waiting for one.
        return await asyncio.wrap_future(run_in_thread(partial(self._searcher.search, request, self._retrievers)))

    def top_k(self, query_id: str | int, k: int = 10, texts: bool = False, scope: str | int | None = None) -> list[Hit]:
        """Return the best hits of one query.

        Args:
            query_id: The query's id, as the dumps had it. An integer is converted to a string.
            k: The greatest number of hits to return.
            texts: Whether to fill in each hit's `text` and `metadata`. This needs a corpus.
            scope: The scope that the query must have. Without it, any query is found, so give it whenever the id
                comes from a tenant.

        Returns:
            The hits, best first. The list is empty if the query was in the night's dumps but has no hits.

        Raises:
            UnknownQueryError: None of the night's dumps had this query, or it does not have this scope.

        Example:
            >>> for hit in nightfuse.open("warehouse").top_k("q1", k=2):
            ...     print(hit.rank, hit.doc_id, round(hit.score, 4))
            1 d2 0.0325
            2 d1 0.0323
        """
        if isinstance(query_id, list):
            raise NightfuseError("`query_id` must be one id. For several queries, call `top_k_many`.")
        return self._tracker.look_up(lambda release: release.top_k(query_id, k, texts, scope))

    def top_k_many(
        self, query_ids: Iterable[str | int], k: int = 10, texts: bool = False, scope: str | int | None = None
    ) -> dict[str | int, list[Hit]]:
        """Return the best hits of several queries, all from the same release.

        Args:
            query_ids: The queries' ids.
            k: The greatest number of hits to return for each query.
            texts: Whether to fill in each hit's `text` and `metadata`. This needs a corpus.
            scope: The scope that the queries must have, as in `top_k`. The others count as unknown.

        Returns:
            Each query's hits, best first, under its id as it was given. Unknown queries are left out.

        Example:
            >>> rankings = nightfuse.open("warehouse").top_k_many(["q1", "q2", "unknown"], k=1)
            >>> {query_id: hits[0].doc_id for query_id, hits in rankings.items()}
            {'q1': 'd2', 'q2': 'd4'}
        """
        if isinstance(query_ids, Iterator):  # A second attempt needs the ids again.
            query_ids = list(query_ids)
        return self._tracker.look_up(lambda release: release.top_k_many(query_ids, k, texts, scope))

    def query_id_of(self, question: str, scope: str | int | None = None) -> str:
        """Return the id of the query that has this question.

        The match ignores the case of ordinary words, spacing, closing punctuation, the kind of apostrophe and the width
        of characters. It respects the case of flags, units and identifiers, and does not find paraphrases.

        Args:
            question: The question as it was typed.
            scope: The scope that the question has, such as a tenant. An integer is converted to a string. A question
                with a scope is found only with that scope, and one without a scope only without.

        Raises:
            UnknownQueryError: The release does not have this question, or was published without `texts.queries`.
            AmbiguousQuestionError: Several queries have the question, and their hits differ. This is a kind of
                `UnknownQueryError`.

        Example:
            >>> nightfuse.open("warehouse").query_id_of("where is my  INVOICE")
            'q2'
        """
        return self._tracker.look_up(lambda release: release.query_id_of(question, scope))

    def fuse(self, rankings: Mapping[str, Any], k: int = 10) -> list[Hit]:
        """Fuse the lists of one live search with the release's weights, settings and blocks.

        The hits are not reranked and have no texts. `search` gives both.

        Args:
            rankings: Each model's list, by the model's name. A list holds ids, hits or `(id, score)` pairs, best first.
                It may also be a mapping from id to score.
            k: The greatest number of hits to return.

        Returns:
            The fused hits, best first.

        Raises:
            NightfuseError: The release has no model of that name, or a list is malformed.

        Example:
            >>> hits = nightfuse.open("warehouse").fuse({"bm25": ["d7", "d8"], "e5": ["d8", "d9"]})
            >>> [hit.doc_id for hit in hits]
            ['d8', 'd7', 'd9']
        """
        return self._tracker.get_release().fuse(rankings, k)

    def refresh(self) -> bool:
        """Move to the rankings that the table holds now.

        Call this regularly, because vacuum removes a superseded release after `keep_days`. A reader that was opened
        for a certain night or release keeps to that night or release.

        Returns:
            Whether the rankings may have changed.

        Raises:
            NightfuseError: The store cannot be read, in which case the reader stays on its release. This is also raised
                if the night has been withdrawn, or if the process has forked since the reader was opened.

        Example:
            >>> reader = nightfuse.open("warehouse")
            >>> nightfuse.Project("nightfuse.yaml").run("2026-12-30").published
            True
            >>> print(reader.night, reader.refresh(), reader.night)
            2026-12-29 True 2026-12-30
        """
        return self._tracker.refresh()

    @property
    def night(self) -> date:
        """The night that the release belongs to."""
        return self.manifest.night

    @property
    def release_id(self) -> str:
        """The id of the release, which `nightfuse.open` accepts in place of a night."""
        return self.manifest.release_id

    @property
    def degraded(self) -> bool:
        """Whether an optional model was left out of the release."""
        return self.manifest.degraded

    @property
    def age(self) -> timedelta:
        """The time since the release was first published."""
        return self._tracker.get_release().age

    @property
    def manifest(self) -> Manifest:
        """The record of the release's inputs, settings and checks."""
        return self._tracker.get_release().manifest

    @property
    def trouble(self) -> str | None:
        """Why the last refresh failed, or None if it succeeded.

        With `follow=True`, alert on this. A reader that cannot read the store learns of no new release or block.
        """
        return self._tracker.last_error


def open(
    store: str | Path,
    night: date | str | None = None,
    corpus: str | Path | None = None,
    cache: str | Path | None = None,
    follow: bool = False,
    *,
    retrievers: Mapping[str, Callable[..., Any]] | None = None,
) -> Reader:
    """Open a published release for lookups.

    Args:
        store: The folder or object-store address that the config names as `store`.
        night: A night, to read its current release, or the id of a release. The default is the live release, which is
            the current release of the newest night.
        corpus: A file to take the hits' texts from, in place of the release's own texts.
        cache: A folder on this machine for a local copy of the release. Lookups then read the copy, so they keep
            working while the store is unreachable, even after a restart. Processes may share the folder.
        follow: Whether to check the store twice a second in a background thread, and refresh when it has changed.
        retrievers: The functions that `search` calls for a question that the table does not have, by the name of their
            model. Each takes `(question, k)`, and the keyword `scope` if searches have one. It returns its hits best
            first, as `nightfuse.fuse` takes them or as dicts with `doc_id`, `score`, `text` and `metadata`.

    Returns:
        A reader, which threads may share.

    Raises:
        NightfuseError: The release is not published or cannot be read, and `cache` holds no copy to use instead. This
            is also raised if the release has no model with the name of a retriever.

    Example:
        >>> reader = nightfuse.open("warehouse")
        >>> [hit.doc_id for hit in reader.top_k("q1")]
        ['d2', 'd1', 'd3']

        A service that must outlast an outage of the store also passes `cache`, usually along with `follow=True`.

        >>> reader = nightfuse.open("warehouse", cache="local-copy")
        >>> reader.top_k("q2")[0].doc_id
        'd4'
    """
    if cache and files.is_remote(str(cache)):
        raise NightfuseError("`cache` must be a folder on this machine, not an address in an object store.")
    tracker = ReleaseTracker(
        Store(absolute_location(store)),
        night_or_id=str(night).strip() if night else None,
        corpus=absolute_location(corpus) if corpus else None,
        cache=absolute_location(cache) if cache else None,
    )
    tracker.start()
    retrievers = {} if retrievers is None else retrievers
    require_known_models(retrievers, tracker.get_release().manifest.models, "retrievers")
    for model, retriever in retrievers.items():
        if not callable(retriever):
            raise NightfuseError(f"retrievers: {model} must be a function (question, k).")
    if retrievers:
        # Otherwise the first live search would spend its time on importing the fusion code.
        import_module("nightfuse.internal.search.live_search")
    if follow:
        tracker.follow()
    return Reader(tracker, dict(retrievers))
