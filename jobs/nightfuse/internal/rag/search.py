"""Exact search over a corpus in memory, with BM25 or with an embedding model.

`nightfuse retrieve` and `encoders` use it. Each method gives one array of scores for each query, with a score for
every passage. A score of minus infinity means that the passage is not a hit at all.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import count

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

_ScoreQuestions = Callable[[list[str]], Iterator[np.ndarray]]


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
    yield from CorpusIndex(store, encoder, corpus, progress).search(questions, top_k)


class CorpusIndex:
    """A corpus that is ready to be searched with one encoder. `search_corpus` describes the arguments."""

    def __init__(self, store: Store, encoder: Encoder, corpus: Mapping[str, str], progress: Progress) -> None:
        self._doc_ids = sorted(corpus, key=str.encode)
        texts = [corpus[doc_id] for doc_id in self._doc_ids]
        if encoder.model == "bm25":
            self._score_questions = _index_words(texts)
        else:
            self._score_questions = _index_vectors(store, encoder, texts, progress)

    def search(self, questions: list[str], top_k: int) -> Iterator[list[tuple[str, float]]]:
        """Yield the ids and scores of each question's hits, best first."""
        for scores in self._score_questions(questions):
            positions = _find_top_positions(scores, top_k)
            top_ids = [self._doc_ids[position] for position in positions.tolist()]
            yield list(zip(top_ids, scores[positions].tolist(), strict=True))


def _find_top_positions(scores: np.ndarray, top_k: int) -> np.ndarray:
    """Return the positions of the best hits, best first, without sorting all the scores."""
    cutoff = np.partition(scores, -top_k)[-top_k] if top_k < len(scores) else _NOT_A_HIT
    # Every passage that ties with the cutoff is kept until after the stable sort, so that the lowest ids win.
    positions = np.flatnonzero((scores >= cutoff) & (scores > _NOT_A_HIT))
    return positions[np.argsort(-scores[positions], kind="stable")][:top_k]


def _index_words(texts: list[str]) -> _ScoreQuestions:
    from nightfuse.internal.texts.tokenizer import tokenize, tokenize_compounds

    with needs_extra("rag"):
        from bm25s import BM25

    # Numbering the words here saves bm25s two passes over the corpus. A new word gets the next number.
    id_by_word: defaultdict[str, int] = defaultdict(count().__next__)

    def list_word_ids(text: str) -> list[int]:
        # A passage without words is indexed under an empty word, which no question has.
        return [id_by_word[word] for word in tokenize(text) if word] or [id_by_word[""]]

    word_ids = [list_word_ids(text) for text in texts]
    index = BM25()
    index.index((word_ids, dict(id_by_word)), show_progress=False)

    def score_questions(questions: list[str]) -> Iterator[np.ndarray]:
        for question in questions:
            # A passage may spell a compound as one word, as when a PDF's line ended at its hyphen.
            words = tokenize(question) + tokenize_compounds(question)
            known_words = [word for word in words if word and word in id_by_word]
            scores = index.get_scores(known_words) if known_words else np.zeros(len(texts))
            # A passage with none of the question's words scores 0, and is not a hit.
            yield np.where(scores > 0, scores, _NOT_A_HIT)

    return score_questions


def _index_vectors(store: Store, encoder: Encoder, texts: list[str], progress: Progress) -> _ScoreQuestions:
    with open_embedder(encoder) as embedder:
        passage_columns, passage_matrix = _stack_vectors(embed_passages(store, encoder, embedder, texts, progress))
    if not passage_columns:
        raise NightfuseError(f"The model {encoder.model!r} refused every passage, or gave only zeros for it.")
    step = max(1, min(_MAX_QUERIES_PER_STEP, _MAX_SCORES_PER_STEP // len(texts)))

    def score_questions(questions: list[str]) -> Iterator[np.ndarray]:
        with open_embedder(encoder) as embedder:
            for start in range(0, len(questions), step):
                question_vectors = embedder.embed_texts(questions[start : start + step], are_queries=True)
                question_rows, question_matrix = _stack_vectors(question_vectors)
                scores = np.full((len(question_vectors), len(texts)), _NOT_A_HIT, np.float32)
                if question_rows:
                    cells = np.ix_(question_rows, passage_columns)
                    scores[cells] = embedder.compute_similarities(question_matrix, passage_matrix)
                yield from scores

    return score_questions


def _stack_vectors(vectors: list[np.ndarray | None]) -> tuple[list[int], np.ndarray]:
    """Return the positions of the vectors that are not None, and a matrix with those vectors as its rows."""
    positions = [position for position, vector in enumerate(vectors) if vector is not None]
    return positions, np.array([vectors[position] for position in positions])
