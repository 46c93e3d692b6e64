"""Exact search over a corpus: the similarity of kept vectors, or BM25."""

import logging
from collections.abc import Callable, Iterator, Mapping
from uuid import uuid4

import numpy as np
import pyarrow as pa

from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.models.embeddings import Embedder, open_embedder
from nightfuse.internal.store import model_caches
from nightfuse.internal.store.records import digest
from nightfuse.internal.store.store import Store

Progress = Callable[[int, int], None]
log = logging.getLogger("nightfuse.retrieve")
_TEXTS_PER_STEP, _SCORES_AT_ONCE = 32, 1 << 24
_NOISE = 0.02  # one model's vectors differ a little with the batch, the processor and the precision


def search(
    store: Store, encoder: Encoder, corpus: Mapping[str, str], queries: list[str], k: int, progress: Progress
) -> Iterator[list[tuple[str, float]]]:
    """Each query's best documents. Equal scores are ordered by id."""
    doc_ids = sorted(corpus, key=str.encode)
    texts = [corpus[doc_id] for doc_id in doc_ids]
    rows = _bm25(texts, queries) if encoder.model == "bm25" else _dense(store, encoder, texts, queries, progress)
    for scores in rows:
        floor = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
        near = np.flatnonzero((scores >= floor) & (scores > -np.inf))
        yield [(doc_ids[at], float(scores[at])) for at in near[np.argsort(-scores[near], kind="stable")][:k]]


def _bm25(texts: list[str], queries: list[str]) -> Iterator[np.ndarray]:
    from nightfuse.internal.texts.tokenizer import tokenize

    with needs_extra("rag"):
        from bm25s import BM25
    index = BM25()
    index.index([[*filter(None, tokenize(text))] or [""] for text in texts], show_progress=False)
    for query in queries:
        known = [word for word in tokenize(query) if word and word in index.vocab_dict]
        scores = index.get_scores(known) if known else np.zeros(len(texts))
        yield np.where(scores > 0, scores, -np.inf)  # a document without any of the words is no hit


def _dense(
    store: Store, encoder: Encoder, texts: list[str], queries: list[str], progress: Progress
) -> Iterator[np.ndarray]:
    with open_embedder(encoder) as model:
        kept = _kept_vectors(store, encoder, model, texts, progress)
        places = [place for place, vector in enumerate(kept) if vector is not None]
        if not places:
            raise NightfuseError(f"The model {encoder.model!r} refused every text, or gave only zeros for it.")
        passages = np.array([kept[place] for place in places])
        step = max(1, min(_TEXTS_PER_STEP, _SCORES_AT_ONCE // len(texts)))
        for start in range(0, len(queries), step):
            asked = model.embed_texts(queries[start : start + step], are_queries=True)
            rows = [row for row, vector in enumerate(asked) if vector is not None]
            scores = np.full((len(asked), len(texts)), -np.inf, np.float32)
            if rows:
                scores[np.ix_(rows, places)] = model.compute_similarities(
                    np.array([asked[row] for row in rows]), passages
                )
            yield from scores


def _is_same_model(model: Embedder, known: dict[str, np.ndarray], texts: dict[str, str]) -> bool:
    """A name can come to mean another model, so two of the kept vectors are made again."""
    sample = sorted(known.keys() & texts.keys(), key=lambda key: (len(texts[key]), key))
    sample = sample[len(sample) // 2 :][:2]
    again = model.embed_texts([texts[key] for key in sample], are_queries=False) if sample else []
    return all(
        vector is not None
        and vector.shape == known[key].shape
        and np.linalg.norm(vector - known[key]) <= _NOISE * np.linalg.norm(known[key])
        for key, vector in zip(sample, again, strict=True)
    )


def _kept_vectors(
    store: Store, encoder: Encoder, model: Embedder, texts: list[str], progress: Progress
) -> list[np.ndarray | None]:
    """Only texts without a kept vector are embedded. What is bought is saved as it comes, and joined at the end."""
    name = store.vectors(digest([encoder.identity, encoder.endpoint, encoder.passage_prefix]))
    by_key, known = {digest(text): text for text in texts}, dict[str, np.ndarray]()
    files = [file for file in store.list_files(store.vectors()) if file.startswith(name)]
    for table in filter(None, (model_caches.find(store, file) for file in files)):
        vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        known |= zip(table["key"].to_pylist(), vectors, strict=True)
    if not _is_same_model(model, known, by_key):
        log.warning("%s no longer gives the vectors that were kept for it, so all are made again", encoder.model)
        known = {}
    for file in [] if known.keys() & by_key.keys() else files:
        store.delete(file)

    def save(stem: str, keys: list[str]) -> None:
        if keys := [key for key in keys if key in known]:
            matrix = np.stack([known[key] for key in keys])
            rows = pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])
            model_caches.write(store, stem, pa.table({"key": keys, "vector": rows}))
            files.append(stem + model_caches.SEALED)

    fresh = sorted(by_key.keys() - known.keys(), key=lambda key: (len(by_key[key]), key))
    for start in range(0, len(fresh), _TEXTS_PER_STEP):
        some = fresh[start : start + _TEXTS_PER_STEP]
        made = model.embed_texts([by_key[key] for key in some], are_queries=False)
        known |= {key: vector for key, vector in zip(some, made, strict=True) if vector is not None}
        save(f"{name}-{uuid4().hex[:8]}", some)
        progress(start + len(some), len(fresh))
    if fresh:
        save(name, list(by_key))
        for file in set(files) - {name + model_caches.SEALED}:
            store.delete(file)
    return [known.get(digest(text)) for text in texts]
