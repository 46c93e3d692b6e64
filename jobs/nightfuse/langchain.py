"""A LangChain retriever on top of `Reader.search`. It needs the extra `langchain`."""

import asyncio
import inspect
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

from pydantic import ConfigDict

from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.internal.config.base import Count
from nightfuse.internal.config.ranking import require_known_models
from nightfuse.internal.search.calls import run_in_thread
from nightfuse.internal.search.filters import MetadataFilter
from nightfuse.internal.search.request import DEFAULT_TIMEOUT, NO_RETRIEVER, Retriever, SearchRequest, SearchResult
from nightfuse.internal.search.retrievers import RetrieverSetupError
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.texts.scopes import parse_scope
from nightfuse.reader import Reader

with needs_extra("langchain"):
    from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever

__all__ = ["NightfuseRetriever"]

# `verbose` is meant for LangChain itself.
_OPTIONS = {"k", "filter", "scope", "verbose"}


class NightfuseRetriever(BaseRetriever):
    """Retrieves a question's documents from the table, and can search live for a question that the table does not have.

    `invoke` takes a question, and the options `k`, `scope` and `filter`, which is the `where` of `Reader.search`. It
    refuses any other option. A live search uses the reader's `retrievers` and this object's `fallback`. With neither,
    an unknown question raises an `UnknownQueryError`, and a hit that has no text is dropped. With either, both cases
    lead to a live search.

    Each document's metadata has the hit's own, and `rank`, `score`, `live`, `degraded`, `night` and `release_id`. It
    has `chunk_id` if chunks are merged, `fused_score` after reranking, and the fusion's `method` after a live search.

    Attributes:
        reader: The table to read, from `nightfuse.open`.
        k: The greatest number of documents to return.
        by_id: Whether `invoke` is given a query id instead of a question. That is always so for a release that was
            published without `texts.queries`.
        fallback: Live LangChain retrievers, by the name of the model that each one replaces. For a search with a
            scope, each one's `_get_relevant_documents` must have a parameter named `scope`.
        id_key: The metadata field that holds a live document's id. The default is to use `Document.id`.
        score_key: The metadata field that holds a live document's score, for a release that is fused by score. If any
            document does not have it, Reciprocal Rank Fusion is used instead.
        timeout: The seconds that a live search may take, or None for no limit. A retriever or a reranker that fails or
            is late is left out, and the documents are then marked as `degraded`.

    Example:
        >>> retriever = NightfuseRetriever(reader=nightfuse.open("warehouse"), k=2)
        >>> for document in retriever.invoke("How do I reset my password?"):
        ...     print(document.metadata["rank"], document.id, document.page_content)
        1 d2 Resetting a password
        2 d1 Password rules
    """

    model_config = ConfigDict(extra="forbid")

    reader: Reader
    k: Count = 10
    by_id: bool = False
    fallback: dict[str, BaseRetriever] = {}
    id_key: str | None = None
    score_key: str = "score"
    timeout: float | None = DEFAULT_TIMEOUT

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        """Answer from the table if possible, and otherwise from the live retrievers. LangChain calls this."""
        return self._search(query, run_manager, options, loop=None)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        """Do the same in a thread. LangChain's default would not pass the options on."""
        search = partial(self._search, query, run_manager.get_sync(), options, asyncio.get_running_loop())
        return await asyncio.wrap_future(run_in_thread(search))

    def _search(
        self,
        query: str,
        run_manager: CallbackManagerForRetrieverRun,
        options: Mapping[str, Any],
        loop: asyncio.AbstractEventLoop | None,
    ) -> list[Document]:
        for name in options:
            if name not in _OPTIONS:
                raise NightfuseError(
                    f"The option `{name}` cannot be applied. The options are `k`, `scope` and `filter`."
                )
        manifest = self.reader.manifest
        require_known_models(self.fallback, manifest.models, "fallback")
        request = SearchRequest(
            query,
            options.get("k", self.k),
            parse_scope(options.get("scope")),
            MetadataFilter.parse(options.get("filter")),
            self.timeout,
            by_id=self.by_id or not manifest.texts.queries,
            needs_texts=True,
            may_use_rrf=True,
            loop=loop,
        )
        fallback = {model: self._adapt_fallback(model, run_manager) for model in self.fallback}
        result = self.reader._searcher.search(request, {**self.reader._retrievers, **fallback})

        documents = [_build_document(hit, hit.text, result) for hit in result.hits if hit.text is not None]
        if result.hits and not documents:
            raise NightfuseError(
                f"The corpus has no text for any hit, such as {result.hits[0].doc_id!r}. "
                "Check that it is the corpus that the models searched."
            )
        return documents

    def _adapt_fallback(self, model: str, run_manager: CallbackManagerForRetrieverRun) -> Retriever:
        """Return a LangChain retriever as the kind of function that `Reader.search` calls."""
        retriever = self.fallback[model]

        # LangChain has no common way to ask for `k` hits, so the retriever returns as many as it was set up to.
        def retrieve(question: str, _k: int, /, **scope: str) -> list[dict[str, Any]]:
            documents = retriever.invoke(question, {"callbacks": run_manager.get_child(model)}, **scope)
            return [self._describe_document(model, document) for document in documents]

        def retrieve_without_scope(question: str, k: int) -> list[dict[str, Any]]:
            return retrieve(question, k)

        # LangChain, and many of its vector stores, silently drop a keyword that they do not know.
        takes_scope = "scope" in inspect.signature(retriever._get_relevant_documents).parameters
        return retrieve if takes_scope else retrieve_without_scope

    def _describe_document(self, model: str, document: Document) -> dict[str, Any]:
        doc_id = document.metadata.get(self.id_key) if self.id_key else document.id
        if doc_id is None:
            raise RetrieverSetupError(
                f"A document from the live retriever {model} has no id. "
                "Set `id_key` to the name of the metadata field that holds it."
            )
        score = document.metadata.get(self.score_key)
        return {
            "doc_id": str(doc_id),
            "score": score if isinstance(score, Real) else None,
            "text": document.page_content,
            "metadata": document.metadata,
        }


def _build_document(hit: Hit, text: str, result: SearchResult) -> Document:
    is_live = result.source == "live"
    fields = {
        "night": str(result.night),
        "release_id": result.release_id,
        "live": is_live,
        # `fallback` need not cover every model.
        "degraded": any(reason != NO_RETRIEVER for reason in result.left_out.values()),
        "method": result.method if is_live else None,
        "chunk_id": hit.chunk_id,
        "fused_score": hit.fused_score,
        "rank": hit.rank,
        "score": hit.score,
    }
    present_fields = {name: value for name, value in fields.items() if value is not None}
    return Document(text, id=hit.doc_id, metadata=hit.metadata | present_fields)
