"""Answer a question from the table if it is there, and otherwise search live."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from nightfuse.errors import UnknownQueryError
from nightfuse.internal.config.base import MAX_RANK
from nightfuse.internal.config.endpoints import Rerank
from nightfuse.internal.search.calls import Calls
from nightfuse.internal.search.filters import take_best_hits
from nightfuse.internal.search.request import Retriever, SearchRequest, SearchResult
from nightfuse.internal.search.reranker import LiveReranker
from nightfuse.internal.search.rules import RankingRules
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.served_release import ServedRelease
from nightfuse.internal.serving.tracker import ReleaseTracker


class Searcher:
    """Searches the release that a tracker holds. Threads may share it.

    Args:
        tracker: The source of the release.
        rerank: The config's `rerank` section, if the caller has a config.
    """

    def __init__(self, tracker: ReleaseTracker, rerank: Rerank | None = None) -> None:
        self.tracker = tracker
        self.reranker = LiveReranker(rerank)
        self._calls = Calls()

    def search(self, request: SearchRequest, retrievers: Mapping[str, Retriever]) -> SearchResult:
        """Answer from the table, or else from the retrievers. `Reader.search` describes the errors."""
        try:
            result = self.read_table(request)
        except UnknownQueryError:
            if not retrievers:
                raise
        else:
            if not (retrievers and request.needs_texts and any(hit.text is None for hit in result.hits)):
                return result
        # This is outside the `except` block, or the traceback of any error would quote the question.
        return self.search_live(request, retrievers)

    def read_table(self, request: SearchRequest) -> SearchResult:
        """Answer from the table, or raise an `UnknownQueryError`."""
        return self.tracker.look_up(partial(_read_release, request))

    def search_live(
        self, request: SearchRequest, retrievers: Mapping[str, Retriever], rankings: Mapping[str, Any] | None = None
    ) -> SearchResult:
        """Rank the retrievers' lists as the release would, or in their place the lists in `rankings`."""
        # A process that only reads the table should not pay for importing the fusion code.
        from nightfuse.internal.search.live_search import LiveSearch

        release = self.tracker.get_release()
        manifest = release.manifest
        if request.where:
            request.where.require_fields_among(release.metadata_fields)
        search = LiveSearch(
            request,
            RankingRules.of_release(manifest, release.state.blocks),
            manifest.rerank,
            self.reranker,
            # A search can take longer than a block may take to apply, so the blocks are read again when needed.
            get_blocked=lambda: self.tracker.get_release().state.blocks.filter_for(manifest),
            add_stored_texts=self._add_stored_texts,
        )
        hits = search.rank(search.parse(rankings) if rankings else search.retrieve(retrievers, self._calls))
        method = search.rules.fusion.method
        return SearchResult(hits, "live", manifest.release_id, manifest.night, method, search.left_out)

    def _add_stored_texts(self, hits: list[Hit]) -> list[Hit]:
        return self.tracker.look_up(lambda release: release.add_texts(hits) if release.has_corpus else hits)


def _read_release(request: SearchRequest, release: ServedRelease) -> SearchResult:
    where = request.where
    if where:
        where.require_fields_among(release.metadata_fields)
    query_id = request.question if request.by_id else release.query_id_of(request.question, request.scope)
    id_scope = request.scope if request.by_id else None
    if where:
        hits = take_best_hits(release.top_k(query_id, MAX_RANK, True, id_scope), request.k, where)
    else:
        hits = release.top_k(query_id, request.k, release.has_corpus or request.needs_texts, id_scope)
    manifest = release.manifest
    left_out = dict.fromkeys(release.missing_models, "is missing from the release")
    return SearchResult(hits, "table", manifest.release_id, manifest.night, manifest.fusion.method, left_out)
