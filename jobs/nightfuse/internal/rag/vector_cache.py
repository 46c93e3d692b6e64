"""Keeps the passages' vectors in the store, so that only new passages are embedded.

`rag.search` gets its passage embeddings here. An encoder's vectors are in one main file, keyed by a digest of each
passage's text. New vectors are saved in small extra files as they arrive, so an interrupted run loses none that it has
paid for. At the end the main file is rewritten with the vectors of the current corpus, and the extra files are deleted.
"""

import logging
from collections.abc import Callable, Iterable
from uuid import uuid4

import numpy as np
import pyarrow as pa

from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.models.embeddings import Embedder
from nightfuse.internal.store import model_caches
from nightfuse.internal.store.records import digest
from nightfuse.internal.store.store import Store

log = logging.getLogger("nightfuse.retrieve")

Progress = Callable[[int, int], None]
"""A function that is called with the number of passages embedded so far, and the total number to embed."""

_PASSAGES_PER_STEP = 32
_SPOT_CHECKS = 2
# One model's vectors vary a little with the batch, the processor and the precision. A difference of more than this
# share of a vector's length means another model.
_MAX_RELATIVE_DIFFERENCE = 0.02


def embed_passages(
    store: Store, encoder: Encoder, embedder: Embedder, texts: list[str], progress: Progress
) -> list[np.ndarray | None]:
    """Return each passage's vector, from the cache where possible, and add the new vectors to the cache.

    Args:
        store: The store that holds the cache.
        encoder: The encoder's settings. Each model, endpoint and passage prefix has a cache of its own.
        embedder: The encoder's open model.
        texts: The texts of all the passages in the corpus.
        progress: A function that is called after each batch of new passages.

    Returns:
        The vectors in the order of `texts`, with None for a passage that the model does not embed.
    """
    text_by_key = {digest(text): text for text in texts}
    cache = _VectorCache(store, encoder)
    if not _is_same_model(embedder, cache.vectors, text_by_key):
        log.warning("%s no longer gives the vectors that were cached for it, so all are computed again.", encoder.model)
        cache.clear()
    elif cache.vectors.keys().isdisjoint(text_by_key):
        # No cached vector could be checked against the model, so none may be mixed with the new ones.
        cache.clear()

    new_keys = _sort_by_text_length(text_by_key.keys() - cache.vectors.keys(), text_by_key)
    for start in range(0, len(new_keys), _PASSAGES_PER_STEP):
        keys = new_keys[start : start + _PASSAGES_PER_STEP]
        vectors = embedder.embed_texts([text_by_key[key] for key in keys], are_queries=False)
        cache.add({key: vector for key, vector in zip(keys, vectors, strict=True) if vector is not None})
        progress(start + len(keys), len(new_keys))
    if new_keys:
        cache.merge_files(text_by_key)
    return [cache.vectors.get(digest(text)) for text in texts]


class _VectorCache:
    """One encoder's files of vectors, which are all read into `vectors` by the key of their text."""

    def __init__(self, store: Store, encoder: Encoder) -> None:
        self._store = store
        self._main_stem = store.vector_cache(digest([encoder.identity, encoder.endpoint, encoder.passage_prefix]))
        self._files = [file for file in store.list_files(store.vector_cache()) if file.startswith(self._main_stem)]
        self.vectors: dict[str, np.ndarray] = {}
        for file in self._files:
            table = model_caches.find(store, file)
            if table:
                matrix = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
                self.vectors.update(zip(table["key"].to_pylist(), matrix, strict=True))

    def clear(self) -> None:
        """Forget all the vectors, and delete their files."""
        for file in self._files:
            self._store.delete(file)
        self._files = []
        self.vectors = {}

    def add(self, vectors: dict[str, np.ndarray]) -> None:
        """Add vectors, and save them in an extra file."""
        self.vectors |= vectors
        self._write_file(f"{self._main_stem}-{uuid4().hex[:8]}", list(vectors))

    def merge_files(self, keys_to_keep: Iterable[str]) -> None:
        """Write the vectors with these keys to the main file, and delete the other files."""
        self._write_file(self._main_stem, [key for key in keys_to_keep if key in self.vectors])
        main_file = self._main_stem + model_caches.CACHE_ENDING
        for file in set(self._files) - {main_file}:
            self._store.delete(file)

    def _write_file(self, stem: str, keys: list[str]) -> None:
        if not keys:
            return
        matrix = np.stack([self.vectors[key] for key in keys])
        vector_column = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
        model_caches.write(self._store, stem, pa.table({"key": keys, "vector": vector_column}))
        self._files.append(stem + model_caches.CACHE_ENDING)


def _is_same_model(embedder: Embedder, cached_vectors: dict[str, np.ndarray], text_by_key: dict[str, str]) -> bool:
    """Embed a few cached passages of medium length again, because a model's name can come to mean another model."""
    cached_keys = _sort_by_text_length(cached_vectors.keys() & text_by_key.keys(), text_by_key)
    if not cached_keys:
        return True
    middle = len(cached_keys) // 2
    sample_keys = cached_keys[middle : middle + _SPOT_CHECKS]
    vectors = embedder.embed_texts([text_by_key[key] for key in sample_keys], are_queries=False)
    return all(_is_close(vector, cached_vectors[key]) for key, vector in zip(sample_keys, vectors, strict=True))


def _is_close(vector: np.ndarray | None, cached_vector: np.ndarray) -> bool:
    if vector is None or vector.shape != cached_vector.shape:
        return False
    return bool(np.linalg.norm(vector - cached_vector) <= _MAX_RELATIVE_DIFFERENCE * np.linalg.norm(cached_vector))


def _sort_by_text_length(keys: Iterable[str], text_by_key: dict[str, str]) -> list[str]:
    """Sort keys by the length of their texts. A batch of texts of similar length needs little padding."""
    return sorted(keys, key=lambda key: (len(text_by_key[key]), key))
