"""Exact search over a corpus: cosine similarity of kept vectors, or BM25."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from nightfuse.config.models import Encoder
from nightfuse.errors import NightfuseError, TransientError, needs_extra
from nightfuse.store import caches
from nightfuse.store.records import digest
from nightfuse.store.store import Store

Progress = Callable[[int, int], None]
_TEXTS_PER_CALL, _SCORES_AT_ONCE = 64, 1 << 24


def search(
    store: Store, encoder: Encoder, corpus: Mapping[str, str], queries: list[str], k: int, progress: Progress
) -> Iterator[list[tuple[str, float]]]:
    """Each query's best documents. Equal scores are ordered by id."""
    doc_ids = sorted(corpus, key=str.encode)
    texts = [corpus[doc_id] for doc_id in doc_ids]
    rows = _bm25(texts, queries) if encoder.model == "bm25" else _cosines(store, encoder, texts, queries, progress)
    for scores in rows:
        floor = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
        near = np.flatnonzero((scores >= floor) & (scores > -np.inf))
        yield [(doc_ids[at], float(scores[at])) for at in near[np.argsort(-scores[near], kind="stable")][:k]]


def _bm25(texts: list[str], queries: list[str]) -> Iterator[np.ndarray]:
    from nightfuse.texts.words import words

    with needs_extra("rag"):
        from bm25s import BM25
    index = BM25()
    index.index([[*filter(None, words(text))] or [""] for text in texts], show_progress=False)
    for query in queries:
        known = [word for word in words(query) if word and word in index.vocab_dict]
        scores = index.get_scores(known) if known else np.zeros(len(texts))
        yield np.where(scores > 0, scores, -np.inf)  # a document without any of the words is no hit


def _cosines(
    store: Store, encoder: Encoder, texts: list[str], queries: list[str], progress: Progress
) -> Iterator[np.ndarray]:
    vectors = _kept_vectors(store, encoder, texts, progress)
    step = max(1, min(_TEXTS_PER_CALL, _SCORES_AT_ONCE // len(texts)))
    for start in range(0, len(queries), step):
        yield from (
            embed(encoder, [encoder.query_prefix + query for query in queries[start : start + step]]) @ vectors.T
        )


def _kept_vectors(store: Store, encoder: Encoder, texts: list[str], progress: Progress) -> np.ndarray:
    """Only texts without a kept vector are embedded. What was embedded is kept even if a later call fails."""
    name = store.vectors(digest([encoder.identity, encoder.endpoint, encoder.passage_prefix]))
    keys, known = [digest(text) for text in texts], {}
    if kept := caches.find(store, name + caches.SEALED) or caches.find(store, name + caches.UNSEALED):
        vectors = kept["vector"].combine_chunks().flatten().to_numpy().reshape(len(kept), -1)
        known = dict(zip(kept["key"].to_pylist(), vectors, strict=True))
    fresh = sorted(
        {key: text for key, text in zip(keys, texts, strict=True) if key not in known}.items(),
        key=lambda item: len(item[1]),
    )
    try:
        for start in range(0, len(fresh), _TEXTS_PER_CALL):
            some = dict(fresh[start : start + _TEXTS_PER_CALL])
            known |= zip(some, embed(encoder, [encoder.passage_prefix + text for text in some.values()]), strict=True)
            progress(start + len(some), len(fresh))
    finally:
        if fresh and (current := [key for key in dict.fromkeys(keys) if key in known]):
            matrix = np.stack([known[key] for key in current])
            rows = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
            caches.write(store, name, pa.table({"key": current, "vector": rows}))
            store.delete(name + caches.UNSEALED)
    return np.stack([known[key] for key in keys])


def embed(encoder: Encoder, texts: list[str]) -> np.ndarray:
    """Vectors of length 1."""
    if encoder.endpoint:
        vectors = _from_endpoint(encoder, texts)
    else:
        from nightfuse.models.local import load

        vectors = load("SentenceTransformer", str(encoder.model)).encode(texts, show_progress_bar=False)
    if not np.isfinite(vectors).all():
        raise NightfuseError(f"The model {encoder.model!r} gave a vector that is not finite.")
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)).astype(np.float32)


def _from_endpoint(encoder: Encoder, texts: list[str]) -> np.ndarray:
    from nightfuse.models.endpoint import Endpoint

    with Endpoint(encoder) as endpoint:
        reply = endpoint.post("/embeddings", {"input": [text or " " for text in texts], "encoding_format": "float"})
    try:
        by_index = {item["index"]: item["embedding"] for item in reply["data"]}
        return np.array([by_index[index] for index in range(len(texts))], np.float32).reshape(len(texts), -1)
    except (LookupError, TypeError, ValueError):
        raise TransientError(f"{encoder.endpoint} did not answer with one embedding for each text.") from None
