"""A LangChain retriever on the published table."""

import logging
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict

from nightfuse.errors import NightfuseError, TransientError, UnknownQueryError, needs_extra
from nightfuse.internal.config.base import Count
from nightfuse.internal.config.ranking import require_known_models
from nightfuse.internal.serving.hit import Hit
from nightfuse.internal.serving.served_release import ServedRelease
from nightfuse.reader import Reader, translate_storage_errors

with needs_extra("langchain"):
    from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever
    from langchain_core.runnables.config import ContextThreadPoolExecutor, run_in_executor

log = logging.getLogger("nightfuse.langchain")


class NightfuseRetriever(BaseRetriever):
    """Answers a question from the table. One that the table lacks goes to the live retrievers."""

    model_config = ConfigDict(extra="forbid")

    reader: Reader
    k: Count = 10
    by_id: bool = False
    """It is given query ids. So it is, too, by a release that has no questions."""
    fallback: dict[str, BaseRetriever] = {}
    """By model name. They are fused with the release's settings and blocks."""
    id_key: str | None = None
    """The metadata field that holds a live document's id. Default: `Document.id`."""
    score_key: str = "score"
    """The one that holds its score, for a release that is fused by score."""

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        k = options.pop("k", self.k)
        options.pop("verbose", None)  # LangChain's own
        for name in options:
            raise NightfuseError(f"The table's rankings are fixed, so `{name}` cannot be honoured. Only `k` can.")
        release = self.reader.release
        require_known_models(self.fallback, release.manifest.models, "fallback")
        with suppress(*[UnknownQueryError] if self.fallback else []):
            hits = self._from_table(release, query, k)
            kept = [
                _document(hit, hit.text, {**release.metadata, "live": False}) for hit in hits if hit.text is not None
            ]
            if hits and not (kept or self.fallback):
                raise NightfuseError(
                    f"The corpus has no text for any hit, such as {hits[0].doc_id!r}. Is it the right one?"
                )
            if len(kept) == len(hits) or not self.fallback:
                return kept
        return self._fused(release, self._ask_all(query, run_manager), k)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **options: Any
    ) -> list[Document]:
        return await run_in_executor(
            None, self._get_relevant_documents, query, run_manager=run_manager.get_sync(), **options
        )

    @translate_storage_errors
    def _from_table(self, release: ServedRelease, query: str, k: int) -> list[Hit]:
        is_id = self.by_id or not release.manifest.texts.queries
        return release.top_k(query if is_id else release.query_id_of(query), k, texts=True)

    def _ask_all(self, query: str, run_manager: CallbackManagerForRetrieverRun) -> dict[str, list[Document]]:
        with ContextThreadPoolExecutor(len(self.fallback)) as pool:
            asked = {
                name: pool.submit(retriever.invoke, query, {"callbacks": run_manager.get_child(name)})
                for name, retriever in self.fallback.items()
            }
        failed = {name: error for name, answer in asked.items() if (error := answer.exception())}
        for name, error in failed.items():
            log.warning("the live retriever %s failed with %s", name, type(error).__name__)
        if len(failed) == len(asked):
            raise TransientError(f"Every live retriever failed: {', '.join(failed)}.") from next(iter(failed.values()))
        return {name: answer.result() for name, answer in asked.items() if name not in failed}

    def _fused(self, release: ServedRelease, found: dict[str, list[Document]], k: int) -> list[Document]:
        fusion, instead = release.manifest.fusion.settings, dict[str, Any]()
        has_scores = all(self.score_key in one.metadata for documents in found.values() for one in documents)
        if fusion.method_info.needs_scores and not has_scores:
            log.warning("a live document has no %r in its metadata, so RRF is used", self.score_key)
            instead = {"method": "rrf"}
        rankings, documents = {}, dict[str, Document]()
        for name, listed in found.items():
            ids = [self._id_of(name, one) for one in listed]
            uses_scores = fusion.method_info.needs_scores and has_scores
            scores = [one.metadata[self.score_key] if uses_scores else None for one in listed]
            rankings[name] = list(zip(ids, scores, strict=True))
            documents = dict(zip(ids, listed, strict=True)) | documents
        about = {
            "live": True,
            "degraded": len(found) < len(self.fallback),
            "method": instead.get("method", fusion.method),
        }
        return [
            _document(hit, (live := documents[hit.passage_id]).page_content, live.metadata | about)
            for hit in release.fuse(rankings, k, **instead)
        ]

    def _id_of(self, name: str, document: Document) -> str:
        doc_id = document.metadata.get(self.id_key) if self.id_key else document.id
        if doc_id is None:
            raise NightfuseError(
                f"A document from {name} has no id. Name the metadata field that holds it as `id_key`."
            )
        return str(doc_id).strip()


def _document(hit: Hit, text: str, metadata: dict[str, Any]) -> Document:
    chunk = {"chunk_id": hit.chunk_id} if hit.chunk_id else {}
    return Document(text, id=hit.doc_id, metadata={**metadata, **chunk, "rank": hit.rank, "score": hit.score})
