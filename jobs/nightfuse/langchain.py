"""A LangChain retriever that answers from the published table. It needs the extra `langchain`."""

import logging
from typing import Any

from pydantic import ConfigDict

from nightfuse.errors import NightfuseError, TransientError, UnknownQueryError, needs_extra
from nightfuse.internal.config.base import Count
from nightfuse.internal.config.ranking import require_known_models
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.served_release import ServedRelease
from nightfuse.reader import Reader

with needs_extra("langchain"):
    from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.runnables.config import ContextThreadPoolExecutor, run_in_executor

__all__ = ["NightfuseRetriever"]

log = logging.getLogger("nightfuse.langchain")


class NightfuseRetriever(BaseRetriever):
    """Retrieves a question's documents from the table, and can search live for a question that the table does not have.

    `invoke` takes a question and, optionally, `k`. It refuses any other option, such as `filter`, because the rankings
    were computed in advance. Without a `fallback`, an unknown question raises an `UnknownQueryError`, and a hit that
    has no text is dropped. With a `fallback`, both cases lead to a live search.

    Each document's metadata has `rank`, `score`, `live` and `degraded`. It has `chunk_id` if chunks are merged, and
    `fused_score` after reranking. A document from the table also has `night` and `release_id`. One from a live search
    keeps its own metadata, and gains the fusion's `method`.

    Attributes:
        reader: The table to read, from `nightfuse.open`.
        k: The greatest number of documents to return.
        by_id: Whether `invoke` is given a query id instead of a question. That is always so for a release that was
            published without `texts.queries`.
        fallback: Live retrievers, by the name of the model that each one replaces. They are called concurrently, and
            their lists are fused with the release's settings and blocks. One that fails is left out, and the documents
            are then marked as `degraded`.
        id_key: The metadata field that holds a live document's id. The default is to use `Document.id`.
        score_key: The metadata field that holds a live document's score, for a release that is fused by score. If any
            document does not have it, Reciprocal Rank Fusion is used instead.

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

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        """Answer from the table if possible, and otherwise from the live retrievers. LangChain calls this."""
        k = options.pop("k", self.k)
        options.pop("verbose", None)  # This option is meant for LangChain itself.
        if options:
            name = next(iter(options))
            raise NightfuseError(
                f"The option `{name}` cannot be applied, because the table's rankings were computed in advance. "
                "The only option is `k`."
            )
        # The release is taken once, so that a refresh in another thread cannot mix two releases in one answer.
        release = self.reader._tracker.get_release()
        require_known_models(self.fallback, release.manifest.models, "fallback")
        documents = self._read_from_table(release, query, k)
        if documents is not None:
            return documents
        return self._fuse_live_lists(release, self._search_live(query, run_manager), k)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        """Do the same in a thread. LangChain's default would not pass the options on."""
        return await run_in_executor(
            None, self._get_relevant_documents, query, run_manager=run_manager.get_sync(), **options
        )

    def _read_from_table(self, release: ServedRelease, query: str, k: int) -> list[Document] | None:
        """Return the table's documents for a query, or None if the fallback should answer instead."""
        is_query_id = self.by_id or not release.manifest.texts.queries
        try:
            query_id = query if is_query_id else release.query_id_of(query)
            hits = release.top_k(query_id, k, texts=True)
        except UnknownQueryError:
            if self.fallback:
                return None
            raise
        metadata = {**release.metadata, "live": False}
        documents = [_build_document(hit, hit.text, metadata) for hit in hits if hit.text is not None]
        if self.fallback and len(documents) < len(hits):
            return None
        if hits and not documents:
            raise NightfuseError(
                f"The corpus has no text for any hit, such as {hits[0].doc_id!r}. "
                "Check that it is the corpus that the models searched."
            )
        return documents

    def _search_live(self, query: str, run_manager: CallbackManagerForRetrieverRun) -> dict[str, list[Document]]:
        """Call all fallback retrievers concurrently, and return the documents of those that succeed, by model."""
        with ContextThreadPoolExecutor(len(self.fallback)) as pool:
            searches = {
                model: pool.submit(retriever.invoke, query, {"callbacks": run_manager.get_child(model)})
                for model, retriever in self.fallback.items()
            }
        lists = {}
        errors = []
        for model, search in searches.items():
            error = search.exception()
            if error is None:
                lists[model] = search.result()
            else:
                # Only the error's type is logged, because its message may hold a key or the user's question.
                log.warning("The live retriever %s failed with %s, and is left out.", model, type(error).__name__)
                errors.append(error)
        if not lists:
            raise TransientError(f"Every live retriever failed: {', '.join(searches)}.") from errors[0]
        return lists

    def _fuse_live_lists(self, release: ServedRelease, lists: dict[str, list[Document]], k: int) -> list[Document]:
        """Fuse the live retrievers' documents as the release's own lists were fused."""
        fusion = release.manifest.fusion.settings
        has_scores = all(self.score_key in document.metadata for documents in lists.values() for document in documents)
        uses_scores = fusion.method_info.needs_scores and has_scores
        changes = {}
        if fusion.method_info.needs_scores and not has_scores:
            log.warning("A live document has no %r in its metadata, so the lists are fused by RRF.", self.score_key)
            changes["method"] = "rrf"

        rankings = {}
        document_by_id: dict[str, Document] = {}
        for model, documents in lists.items():
            ids = [self._get_document_id(model, document) for document in documents]
            scores = [document.metadata[self.score_key] if uses_scores else None for document in documents]
            rankings[model] = list(zip(ids, scores, strict=True))
            # If several models return a document, the first model's text and metadata are used.
            document_by_id = dict(zip(ids, documents, strict=True)) | document_by_id

        metadata = {
            "live": True,
            "degraded": len(lists) < len(self.fallback),
            "method": changes.get("method", fusion.method),
        }
        fused = []
        for hit in release.fuse(rankings, k, **changes):
            original = document_by_id[hit.passage_id]
            fused.append(_build_document(hit, original.page_content, original.metadata | metadata))
        return fused

    def _get_document_id(self, model: str, document: Document) -> str:
        doc_id = document.metadata.get(self.id_key) if self.id_key else document.id
        if doc_id is None:
            raise NightfuseError(
                f"A document from the live retriever {model} has no id. "
                "Set `id_key` to the name of the metadata field that holds it."
            )
        return str(doc_id).strip()


def _build_document(hit: Hit, text: str, metadata: dict[str, Any]) -> Document:
    fields = {"chunk_id": hit.chunk_id, "fused_score": hit.fused_score, "rank": hit.rank, "score": hit.score}
    present_fields = {name: value for name, value in fields.items() if value is not None}
    return Document(text, id=hit.doc_id, metadata=metadata | present_fields)
