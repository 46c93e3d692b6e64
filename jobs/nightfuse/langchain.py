"""A LangChain retriever on the published table."""

from contextlib import suppress

from nightfuse.errors import NightfuseError, UnknownQueryError, needs_extra
from nightfuse.serving.hit import Hit
from nightfuse.serving.live import fuse
from nightfuse.serving.reader import Reader

with needs_extra("langchain"):
    from langchain_core.callbacks import CallbackManagerForRetrieverRun
    from langchain_core.documents import Document
    from langchain_core.retrievers import BaseRetriever


class NightfuseRetriever(BaseRetriever):
    """Answers a question, or a query id, from the table. One that the table lacks goes to the live retrievers."""

    reader: Reader
    k: int = 10
    fallback: dict[str, BaseRetriever] = {}
    """By model name. They are fused by RRF, with the release's k and, where the names match, its weights."""
    id_key: str | None = None
    """The metadata field that holds a live document's id. Default: `Document.id`."""

    def _get_relevant_documents(self, query: str, *, run_manager: CallbackManagerForRetrieverRun) -> list[Document]:
        release = self.reader.manifest
        with suppress(*[UnknownQueryError] if self.fallback else []):
            about = {"night": str(release.night), "release_id": release.release_id, "degraded": release.degraded}
            hits = self.reader.top_k(self.reader.query_id_of(query), self.k, texts=True)
            # A hit without a text has left the corpus since that night.
            kept = [_document(hit, hit.text, {**about, "live": False}) for hit in hits if hit.text is not None]
            if hits and not (kept or self.fallback):
                raise NightfuseError(
                    f"The corpus has no text for any hit, such as {hits[0].doc_id!r}. Is it the right one?"
                )
            if len(kept) == len(hits) or not self.fallback:
                return kept

        rankings, documents = {}, dict[str, Document]()
        for name, retriever in self.fallback.items():
            found = retriever.invoke(query, {"callbacks": run_manager.get_child(name)})
            rankings[name] = [self._id_of(name, document) for document in found]
            documents = dict(zip(rankings[name], found, strict=True)) | documents
        votes = {name: member.vote for name, member in release.models.items() if name in rankings}
        hits = fuse(
            rankings,
            weights={name: vote.weight for name, vote in votes.items()},
            depth={name: vote.depth for name, vote in votes.items() if vote.depth},
            k=release.fusion.k,
            top_k=self.k,
        )
        return [
            _document(hit, (live := documents[hit.doc_id]).page_content, {**live.metadata, "live": True})
            for hit in hits
        ]

    def _id_of(self, name: str, document: Document) -> str:
        doc_id = document.metadata.get(self.id_key) if self.id_key else document.id
        if doc_id is None:
            raise NightfuseError(
                f"A document from {name} has no id. Name the metadata field that holds it as `id_key`."
            )
        return str(doc_id).strip()


def _document(hit: Hit, text: str, metadata: dict[str, object]) -> Document:
    return Document(text, id=hit.doc_id, metadata={**metadata, "rank": hit.rank, "score": hit.score})
