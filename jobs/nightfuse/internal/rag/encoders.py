"""Offer the models' encoders as retrievers, for `nightfuse ask` and for the server's live search."""

import logging
from collections.abc import Collection
from contextlib import nullcontext
from datetime import date
from functools import partial
from threading import Lock
from typing import Any

from pydantic_core import from_json

from nightfuse.errors import NightfuseError
from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.config.schema import Config
from nightfuse.internal.config.texts import CorpusFiles
from nightfuse.internal.erasure.erasure_list import load_erasures
from nightfuse.internal.rag.search import CorpusIndex
from nightfuse.internal.rag.vector_cache import Progress
from nightfuse.internal.search.calls import LeftOutError
from nightfuse.internal.search.request import Retriever
from nightfuse.internal.serving.served_release import ServedRelease
from nightfuse.internal.store.store import Store
from nightfuse.internal.texts import text_files

log = logging.getLogger("nightfuse.search")


class CorpusSearch:
    """Searches one night's corpus in memory. Each encoder's index is built when it is first needed.

    An encoder searches the whole corpus, so these retrievers take no scope. Threads may share them.

    Args:
        config: The project's settings.
        night: The night whose corpus is searched.
        progress: A function that is told how many passages have been embedded, if any have to be.
    """

    def __init__(self, config: Config, night: date, progress: Progress = lambda _done, _total: None) -> None:
        self._config = config
        self._files = config.texts.for_night(night).corpus
        self._progress = progress
        self._corpus_lock = Lock()
        self._texts: dict[str, str] | None = None
        self._metadata: dict[str, bytes | None] = {}
        self._locks = {name: Lock() for name in config.models}
        self._indexes: dict[str, CorpusIndex] = {}

    def list_retrievers(self, models: Collection[str]) -> dict[str, Retriever]:
        """Return a retriever for each of these models that has an encoder."""
        return {
            name: partial(self._search, name, model.encoder, self._files)
            for name, model in self._config.models.items()
            if name in models and model.encoder and self._files
        }

    def _search(self, name: str, encoder: Encoder, files: CorpusFiles, question: str, k: int) -> list[dict[str, Any]]:
        try:
            texts = self._load_corpus(files)
            with self._locks[name]:
                if name not in self._indexes:
                    self._indexes[name] = CorpusIndex(Store(self._config.store), encoder, texts, self._progress)
            # A local model's tokenizer is not thread-safe.
            with nullcontext() if encoder.endpoint else self._locks[name]:
                [pairs] = self._indexes[name].search([question], k)
        except NightfuseError as error:
            # These messages never hold a key, but they name files and endpoints, which a client should not learn.
            log.warning("%s: %s", name, str(error).replace(question, "[the question]"))
            raise LeftOutError("could not search the corpus") from None
        return [
            {"doc_id": doc_id, "score": score, "text": texts[doc_id], "metadata": self._read_metadata(doc_id)}
            for doc_id, score in pairs
        ]

    def _read_metadata(self, doc_id: str) -> dict[str, Any]:
        return from_json(self._metadata.get(doc_id) or b"{}")

    def _load_corpus(self, files: CorpusFiles) -> dict[str, str]:
        with self._corpus_lock:
            if self._texts is None:
                erasures = load_erasures(Store(self._config.store))
                texts = erasures.remove_documents(text_files.read_texts_by_id(files), self._config.fusion.document)
                if not texts:
                    raise NightfuseError(f"{files.path} holds no text.")
                for file in text_files.find_text_files(files.path) if files.metadata else []:
                    for batch in text_files.read_file_batches(files, file, 0, 1, files.metadata):
                        self._metadata.update(zip(batch.ids, batch.metadata, strict=True))
                self._texts = texts
            return self._texts


class ReleaseEncoders:
    """Gives the retrievers for whichever release is served, and reads the corpus again for each new one."""

    def __init__(self, config: Config, progress: Progress = lambda _done, _total: None) -> None:
        self._config = config
        self._progress = progress
        self._lock = Lock()
        self._current: tuple[str, CorpusSearch] | None = None

    def list_retrievers(self, release: ServedRelease) -> dict[str, Retriever]:
        """Return a retriever for each model that the release fuses and that has an encoder."""
        manifest = release.manifest
        with self._lock:
            if self._current is None or self._current[0] != manifest.release_id:
                self._current = (manifest.release_id, CorpusSearch(self._config, manifest.night, self._progress))
            _, corpus_search = self._current
        fused_models = [name for name, model in manifest.models.items() if model.weighting.weight]
        retrievers = corpus_search.list_retrievers(fused_models)
        if retrievers and release.has_scopes:
            raise NightfuseError(
                "The release's questions have scopes, but an `encoder` searches the whole corpus, so it could return "
                "another tenant's documents. Search with your own retrievers."
            )
        return retrievers
