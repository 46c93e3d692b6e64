"""Exact search over a corpus in memory, with BM25 or with an embedding model.

`nightfuse retrieve` and `nightfuse ask` use it. Each method gives one array of scores for each query, with a score for
every passage. A score of minus infinity means that the passage is not a hit at all.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from nightfuse.errors import NightfuseError, needs_extra
from nightfuse.internal.config.endpoints import Encoder
from nightfuse.internal.models.embeddings import open_embedder
from nightfuse.internal.rag.vector_cache import Progress, embed_passages
from nightfuse.internal.store.store import Store

_NOT_A_HIT = -np.inf
_MAX_QUERIES_PER_STEP = 32
# A step takes at most 32 queries, and fewer if that would be more than 2**24 scores (64 MiB of float32).
_MAX_SCORES_PER_STEP = 1 << 24


def search_corpus(
    store: Store, encoder: Encoder, corpus: Mapping[str, str], questions: list[str], top_k: int, progress: Progress
) -> Iterator[list[tuple[str, float]]]:
    """Find the best passages for each question.

    Args:
        store: The store that caches the passages' vectors.
        encoder: The embedding model, or `bm25`.
        corpus: The passages' texts by id.
        questions: The questions to search for.
        top_k: The most hits for each question.
        progress: A function that is told how many passages have been embedded.

    Yields:
        For each question in turn, the ids and scores of its hits, best first. Equal scores are ordered by id.

    Raises:
        NightfuseError: The model cannot be used, or gives no vector for any passage.
    """
    doc_ids = sorted(corpus, key=str.encode)
    texts = [corpus[doc_id] for doc_id in doc_ids]
    if encoder.model == "bm25":
        scores_of_questions = _score_with_bm25(texts, questions)
    else:
        scores_of_questions = _score_with_embeddings(store, encoder, texts, questions, progress)
    for scores in scores_of_questions:
        yield [(doc_ids[position], float(scores[position])) for position in _find_top_positions(scores, top_k)]


def _find_top_positions(scores: np.ndarray, top_k: int) -> np.ndarray:
    """Return the positions of the best hits, best first, without sorting all the scores."""
    cutoff = np.partition(scores, -top_k)[-top_k] if top_k < len(scores) else _NOT_A_HIT
    # Every passage that ties with the cutoff is kept until after the stable sort, so that the lowest ids win.
    positions = np.flatnonzero((scores >= cutoff) & (scores > _NOT_A_HIT))
    return positions[np.argsort(-scores[positions], kind="stable")][:top_k]


def _score_with_bm25(texts: list[str], questions: list[str]) -> Iterator[np.ndarray]:
    from nightfuse.internal.texts.tokenizer import tokenize

    with needs_extra("rag"):
        from bm25s import BM25

    def list_index_words(text: str) -> list[str]:
        # A passage without words is indexed under an empty word, which no question has.
        return [word for word in tokenize(text) if word] or [""]

    index = BM25()
    index.index([list_index_words(text) for text in texts], show_progress=False)
    for question in questions:
        known_words = [word for word in tokenize(question) if word and word in index.vocab_dict]
        scores = index.get_scores(known_words) if known_words else np.zeros(len(texts))
        # A passage with none of the question's words scores 0, and is not a hit.
        yield np.where(scores > 0, scores, _NOT_A_HIT)


def _score_with_embeddings(
    store: Store, encoder: Encoder, texts: list[str], questions: list[str], progress: Progress
) -> Iterator[np.ndarray]:
    with open_embedder(encoder) as embedder:
        passage_columns, passage_matrix = _stack_vectors(embed_passages(store, encoder, embedder, texts, progress))
        if not passage_columns:
            raise NightfuseError(f"The model {encoder.model!r} refused every passage, or gave only zeros for it.")

        step = max(1, min(_MAX_QUERIES_PER_STEP, _MAX_SCORES_PER_STEP // len(texts)))
        for start in range(0, len(questions), step):
            question_vectors = embedder.embed_texts(questions[start : start + step], are_queries=True)
            question_rows, question_matrix = _stack_vectors(question_vectors)
            scores = np.full((len(question_vectors), len(texts)), _NOT_A_HIT, np.float32)
            if question_rows:
                cells = np.ix_(question_rows, passage_columns)
                scores[cells] = embedder.compute_similarities(question_matrix, passage_matrix)
            yield from scores


def _stack_vectors(vectors: list[np.ndarray | None]) -> tuple[list[int], np.ndarray]:
    """Return the positions of the vectors that are not None, and a matrix with those vectors as its rows."""
    positions = [position for position, vector in enumerate(vectors) if vector is not None]
    return positions, np.array([vectors[position] for position in positions])
